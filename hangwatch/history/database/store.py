"""Writes runs into the database, from many jobs at once and more than once, and counts them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from hangwatch.errors import UserError
from hangwatch.history.database.listing import read_runs
from hangwatch.history.database.tables import REVISION, blames, incidents, run_hosts, runs
from hangwatch.history.database.url import passwords_in, sqlite_file
from hangwatch.history.rows import BlameRow, Rows, RunRow
from hangwatch.history.tally import Tally
from hangwatch.redact import HIDDEN

_BATCH = 500  # runs
_CONNECT_S, _LOCKED_S = 4, 30
_MIGRATION_LOCK = int.from_bytes(b"hangwatc", "big")
_REVISIONS = [str(number) for number in range(1, int(REVISION) + 1)]
_FOREIGN = (
    "the database was made by a later hangwatch, or by another program; upgrade hangwatch, "
    "or give it a database of its own"
)


class Store:
    def __init__(self, url: str) -> None:
        """Takes a URL that `checked` has returned. It connects only when it is used."""
        self._url, self._file = url, sqlite_file(url)

    @cached_property
    def _engine(self) -> sa.Engine:
        # A file's name may have a ? in it.
        url = sa.URL.create("sqlite", database=self._file) if self._file else self._url
        options = {"timeout": _LOCKED_S} if self._file else {"connect_timeout": _CONNECT_S}
        # No pool: a cluster's jobs would hold all of a server's connections between them.
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)

    def _connect(self) -> sa.Connection:
        try:
            return self._engine.connect()
        except Exception as error:  # a URL's parameters reach the driver, which may raise anything
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> UserError:
        reason = str(getattr(error, "orig", error)).partition("\n")[0]
        for password in passwords_in(self._url):
            reason = reason.replace(password, HIDDEN)
        return UserError(f"cannot use the database {self._file}".rstrip() + f": {reason}")

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[sa.Connection]:
        if self._file and not writes and not os.path.isfile(self._file):
            raise UserError(
                f"there is no {self._file}; `run --history` or `history --into` makes it"
            )
        try:
            with self._connect() as connection, connection.begin():
                if self._file and writes:  # or Python's driver would leave CREATE TABLE outside
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                if writes:
                    _bring_up_to_date(connection)
                else:
                    _check_readable(connection)
                yield connection
        except (sa.exc.SQLAlchemyError, OverflowError) as error:
            raise self._unusable(error) from None

    def write(self, all_rows: Sequence[Rows]) -> None:
        """Adds these runs, or replaces an earlier state of each."""
        ordered = sorted(all_rows, key=lambda rows: rows.run.id)  # so that no two writers deadlock
        for at in range(0, len(ordered) or 1, _BATCH):
            with self._transaction(writes=True) as connection:
                if batch := ordered[at : at + _BATCH]:
                    self._write(connection, batch)

    def _write(self, connection: sa.Connection, batch: Sequence[Rows]) -> None:
        insert: Any = (sqlite if self._file else postgresql).insert(runs)
        upsert = insert.on_conflict_do_update(
            index_elements=["id"],
            set_={name: insert.excluded[name] for name in RunRow._fields},
            where=insert.excluded.seconds >= runs.c.seconds,
        )
        connection.execute(upsert, [rows.run._asdict() for rows in batch])
        # RHEL 9's SQLite has no RETURNING. The upsert has locked each row, even one that it left.
        held = _seconds_of(connection, [rows.run.id for rows in batch])
        kept = [rows for rows in batch if rows.run.seconds >= held[rows.run.id]]
        newer = [rows.run.id for rows in kept]
        hosts = [
            {"run_id": rows.run.id, "host": host, "started": rows.run.started}
            for rows in kept
            for host in rows.hosts
        ]
        for table, values in (
            (run_hosts, hosts),
            (incidents, [row._asdict() for rows in kept for row in rows.incidents]),
            (blames, [row._asdict() for rows in kept for row in rows.blames]),
        ):
            connection.execute(table.delete().where(table.c.run_id.in_(newer)))
            if values:
                connection.execute(table.insert(), values)

    def check(self) -> None:
        """Raises UserError unless there is a history to read."""
        with self._transaction(writes=False):
            pass

    def read(self, known: Mapping[str, Rows]) -> dict[str, Rows]:
        """Returns every run by its id. Given its last answer, it reads only what has changed."""
        with self._transaction(writes=False) as connection:
            return read_runs(connection, known)

    def count(self, since: str, others: Sequence[Rows] = ()) -> Tally:
        """Counts the runs since then, with those of `others` that it lacks, or has older."""
        tally, count, lost = Tally(), sa.func.count(), sa.func.sum(incidents.c.lost_rank_hours)
        with self._transaction(writes=False) as connection:
            held = _seconds_of(connection, [rows.run.id for rows in others])
            newer = [rows for rows in others if rows.run.seconds > held.get(rows.run.id, -1)]
            stale = [rows.run.id for rows in newer if rows.run.id in held]

            def grouped(table: sa.Table, names: str, *sums: Any) -> Sequence[Any]:
                keys = [table.c[name] for name in names.split()]
                query = sa.select(*keys, *sums).select_from(table).where(table.c.started >= since)
                if stale:
                    query = query.where(table.c["id" if table is runs else "run_id"].not_in(stale))
                return connection.execute(query.group_by(*keys) if sums else query).all()

            ((tally.runs,),) = grouped(runs, "", count)
            tally.host_runs.update(dict(grouped(run_hosts, "host", count)))
            for day, kind, cause, *cost in grouped(incidents, "day kind cause", count, lost):
                tally.causes[kind, cause].add(*cost)
                tally.days[day, kind] += cost[0]
            for file, line, function, *cost in grouped(
                incidents, "file line function", count, lost
            ):
                if file:
                    tally.places[file, line, function].add(*cost)
            tally.blames = list(map(BlameRow._make, grouped(blames, " ".join(BlameRow._fields))))
        for rows in newer:
            tally.add(rows)
        return tally


def _seconds_of(connection: sa.Connection, run_ids: Sequence[str]) -> dict[str, float]:
    query = sa.select(runs.c.id, runs.c.seconds)
    return {
        run_id: seconds
        for at in range(0, len(run_ids), _BATCH)
        for run_id, seconds in connection.execute(
            query.where(runs.c.id.in_(run_ids[at : at + _BATCH]))
        )
    }


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _check_readable(connection: sa.Connection) -> None:
    """A reader may have no right to migrate, and would lock out the jobs of an earlier release."""
    revision = _revision(connection)
    if revision is None:
        raise UserError(
            "the database holds no history; `run --history` or `history --into` adds it"
        )
    if revision not in _REVISIONS:
        raise UserError(_FOREIGN)


def _bring_up_to_date(connection: sa.Connection) -> None:
    if _revision(connection) == REVISION:
        return
    from alembic import command, config, util

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    settings = config.Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise UserError(_FOREIGN) from None
