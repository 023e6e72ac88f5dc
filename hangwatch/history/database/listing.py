"""Reads whole runs back from the database. It writes nothing, and takes every revision."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hangwatch.history.database.tables import blames, incidents, run_hosts, runs
from hangwatch.history.rows import BlameRow, IncidentRow, Rows, RunRow

_MOST_NAMED = 500  # runs in one query; for more, whole tables are read


def read_runs(connection: sa.Connection, known: Mapping[str, Rows]) -> dict[str, Rows]:
    """Returns every run by its id. One that has not changed is taken from `known`."""
    found: dict[str, Rows] = {}
    changed: dict[str, Rows] = {}
    for values in _select(connection, runs, RunRow._fields):
        run = RunRow(*values)
        rows = known.get(run.id)
        if rows is None or rows.run != run:
            rows = changed[run.id] = Rows(run, [], [], [])
        found[run.id] = rows

    def parts(table: sa.Table, names: Sequence[str]) -> Iterator[tuple[Rows, Any]]:
        conditions = []
        if len(changed) <= _MOST_NAMED:
            conditions.append(table.c.run_id.in_(changed))
        for values in _select(connection, table, names, *conditions):
            if rows := changed.get(values[0]):
                yield rows, values

    for rows, values in parts(run_hosts, ("run_id", "host")):
        rows.hosts.append(values[1])
    for rows, values in parts(incidents, IncidentRow._fields):
        rows.incidents.append(IncidentRow(*values))
    for rows, values in parts(blames, BlameRow._fields):
        rows.blames.append(BlameRow(*values))
    for rows in changed.values():
        rows.hosts.sort()
        rows.incidents.sort()
    return found


def _select(
    connection: sa.Connection, table: sa.Table, names: Sequence[str], *conditions: Any
) -> Sequence[Any]:
    """Leaves out the columns of later revisions. A row has them last, and with defaults."""
    present = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
    columns = [table.c[name] for name in names if name in present]
    return connection.execute(sa.select(*columns).where(*conditions)).all()
