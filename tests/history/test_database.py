"""The history in SQLite, and in a real PostgreSQL."""

import json
import multiprocessing
import re
import socket
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.command import upgrade
from alembic.config import Config
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import event

from hangwatch.errors import UserError
from hangwatch.history.database.store import Store
from hangwatch.history.database.tables import REVISION, metadata
from hangwatch.history.database.url import checked
from hangwatch.history.formats import FORMATS
from hangwatch.history.rows import rows_of
from tests.harness import hangwatch
from tests.history.conftest import PASSWORD
from tests.history.runs import run, tally_of, write

pytestmark = pytest.mark.real
RUNS = [*(run() for _ in range(20)), *(run("node-2") for _ in range(4)), run("'); DROP\0 --")]


def store_at(url):
    return Store(checked(url, "--history"))


def test_the_migrations_make_the_tables_that_the_code_uses(url):
    with store_at(url)._transaction(writes=True) as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, metadata)) == (
            REVISION,
            [],
        )


def test_a_database_answers_as_the_folders_do_and_loading_twice_adds_nothing(url, tmp_path):
    folder = write(tmp_path / "out", RUNS)
    for _ in range(2):
        assert hangwatch("history", folder, "--into", url).returncode == 0
    expected = FORMATS["json"](tally_of(RUNS))
    assert hangwatch("history", url, "--format=json").stdout == expected
    write(folder, [run()])
    assert json.loads(hangwatch("history", url, folder, "--format=json").stdout)["runs"] == 26
    assert store_at(url).count("2026-12-21").runs == 0


def test_a_folder_counts_in_place_of_what_the_database_got_before_it_went_down(url):
    whole, store = run("node-2"), store_at(url)
    store.write([rows_of(replace(whole, run=replace(whole.run, seconds=5), incidents=()))])
    assert store.count("", [rows_of(whole)]) == tally_of([whole])


def test_an_earlier_state_of_a_run_does_not_replace_a_later_one(url):
    whole, store = run("node-2"), store_at(url)
    early = replace(whole, run=replace(whole.run, seconds=5), incidents=())
    for summary in (early, whole, early):
        store.write([rows_of(summary)])
    assert store.count("") == tally_of([whole])


def test_runs_are_read_back_whole_and_again_only_if_they_have_changed(url):
    store, written = store_at(url), {each.run.id: rows_of(each) for each in RUNS}
    store.write(list(written.values()))
    first = store.read({})
    assert first == written
    later = rows_of(run("node-3", id=RUNS[0].run.id, owner="bob", status=1))
    store.write([later])
    second = store.read(first)
    assert second == written | {later.run.id: later}
    assert second[RUNS[1].run.id] is first[RUNS[1].run.id]


def test_the_runs_of_revision_1_survive_the_migration(url):
    store = store_at(url)
    with store._connect() as connection, connection.begin():
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "hangwatch.history.database:migrations")
        upgrade(settings, "1")
        connection.exec_driver_sql("INSERT INTO runs VALUES ('a', 'b', '2026', 9, 4, 0, 0, 0.5)")
    before = store.read({})
    store.write([rows_of(RUNS[0])])
    assert before["a"].run.goodput == 0.5
    assert store.read({}) == before | {RUNS[0].run.id: rows_of(RUNS[0])}


def write_at_once(url, turns):
    """Starts a process for each turn, which is a list of batches to write."""
    fork = multiprocessing.get_context("fork")
    together = fork.Barrier(len(turns))

    def record(batches):
        together.wait()
        for summaries in batches:
            store_at(url).write(list(map(rows_of, summaries)))

    writers = [fork.Process(target=record, args=(batches,)) for batches in turns]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * len(turns)


def test_many_jobs_write_at_once_into_a_database_that_has_no_tables_yet(url):
    own = [run("node-1") for _ in range(16)]
    write_at_once(url, [([each], RUNS, [each]) for each in own])
    assert FORMATS["json"](store_at(url).count("")) == FORMATS["json"](tally_of(RUNS + own))


def test_of_many_states_of_a_run_that_are_written_at_once_the_latest_stays_whole(url):
    states = [run(f"node-{at}", id="one") for at in range(6)]
    for at, state in enumerate(states):
        state.run.seconds -= at / 10
    write_at_once(url, [[[state]] for state in states])
    assert store_at(url).count("") == tally_of(states[:1])


def test_a_later_hangwatchs_database_is_left_alone(url):
    with store_at(url)._transaction(writes=True) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(UserError, match="upgrade hangwatch"):
        store_at(url).write([rows_of(run())])
    with pytest.raises(UserError, match="upgrade hangwatch"):
        store_at(url).count("")


def test_a_job_records_its_crash_and_keeps_the_password_to_itself(url, jobs):
    script = jobs.script("import os; print(os.environ); raise KeyError")
    job = jobs.run(sys.executable, script, env={"HANGWATCH_HISTORY": url})
    assert job.wait() == 1
    assert list(store_at(url).count("").causes) == [("crash", "exception")]
    assert "TEST_JOB_TAG" not in str(store_at(url).read({}))  # which the job has printed
    stored = (path.read_bytes() for path in job.folder.rglob("*") if path.is_file())
    assert not any(PASSWORD.encode() in data for data in stored)


def test_a_database_that_never_answers_costs_the_job_nothing_and_the_run_is_loaded_later(
    jobs, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        down = f"postgresql://me:{PASSWORD}@127.0.0.1:{silent.getsockname()[1]}/history"
        job = jobs.run(sys.executable, "-c", "pass", options=["--history", down])
        job.assert_healthy()
    assert "nothing is lost" in job.stderr and PASSWORD not in job.stderr
    later = f"sqlite:///{tmp_path}/later.db"
    assert hangwatch("history", job.out, "--into", later).returncode == 0
    assert store_at(later).count("").runs == 1


def test_it_asks_no_more_of_sqlite_than_rhel_9_has(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.dbapi2.sqlite_version_info", (3, 34, 1))
    store, statements = store_at(f"sqlite:///{tmp_path}/history.db"), []
    event.listen(store._engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    store.write(list(map(rows_of, RUNS)))
    assert store.count("", [rows_of(RUNS[0])]).runs == len(RUNS)
    said = "\n".join(statements)
    assert "CREATE TABLE blames" in said
    assert not re.search(r"RETURNING|DROP COLUMN|MATERIALIZED|STRICT|(RIGHT|FULL).* JOIN|->", said)
