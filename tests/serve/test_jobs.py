"""What the list says of jobs, from folders and from a database."""

import os
import shutil
import threading
import time
from types import SimpleNamespace

import pytest

from hangwatch.bundle.folder import PLAN, SUMMARY
from hangwatch.coordinator.outputs.history_writer import HistoryWriter
from hangwatch.history.rows import rows_of
from hangwatch.serve.app import JOBS_A_PAGE
from hangwatch.serve.database import DatabaseSource
from hangwatch.serve.document import time_text
from hangwatch.serve.folders import FolderSource
from hangwatch.serve.pages import nth_attempt
from tests.harness import ROOT, wait_until
from tests.history import runs
from tests.serve.site import client_of, database, put, states, summary_of

RELEASED = ROOT / "tests/postmortem/released"
HOUR, DAY = 3600, 86400


@pytest.fixture(params=["folders", "database"])
def site_of(request, tmp_path):
    """Takes the name, state, age and fields of each run."""

    def make(*made):
        if request.param == "database":
            return client_of(database(tmp_path, *(summary_of(*m[:3], **m[3]) for m in made)))
        for name, state, ago, fields in made:
            put(tmp_path, name, state, ago, **fields)
        return client_of(tmp_path)

    return make


def test_the_stuck_come_first_and_a_silent_run_is_neither_stuck_nor_running(site_of):
    site = site_of(
        ("done", "ended", 0, {}),
        ("well-again", "recovered", 0, {}),
        ("slow", "stalled", 0, {}),
        ("killed-in-a-hang", "hung", HOUR, {}),
        ("killed", "running", 2 * HOUR, {}),
        ("failed", "crashed", DAY, {}),
        ("stuck", "hung", 10, {}),
    )
    assert states(site) == [
        ("stuck", "hung"),
        ("slow", "stalled"),
        ("well-again", "running"),
        ("done", "ended"),
        ("killed-in-a-hang", "lost"),
        ("killed", "lost"),
        ("failed", "ended"),
    ]
    jobs = site.get("/api/jobs").json["jobs"]
    hang = ["rank-blocked"]
    assert [j["causes"] for j in jobs] == [
        hang,
        ["rank-working"],
        hang,
        [],
        hang,
        [],
        ["exception"],
    ]
    assert [bool(job["stuck_since"]) for job in jobs] == [True] * 2 + [False] * 5
    assert "2 jobs are stuck now" in site.get("/").text


def test_a_run_is_lost_by_the_time_that_it_set_itself_though_nothing_changes(tmp_path, monkeypatch):
    put(tmp_path, "small", "hung", summary_every=5.0)
    put(tmp_path, "large", "hung", summary_every=640.0)
    site, written = client_of(tmp_path), (tmp_path / "small" / SUMMARY).stat().st_mtime
    for seconds, state in ((59, "hung"), (61, "lost"), (-DAY, "lost")):
        clock = SimpleNamespace(time=lambda seconds=seconds: written + seconds)
        monkeypatch.setattr("hangwatch.serve.app.time", clock)
        assert dict(states(site)) == {"small": state, "large": "hung" if seconds > 0 else "lost"}


def test_a_copy_of_an_old_run_is_not_live_and_nor_is_one_whose_plan_is_gone(tmp_path):
    os.utime(put(tmp_path, "copied", "hung", DAY) / SUMMARY)
    plan, site = put(tmp_path, "closed", "hung") / PLAN, client_of(tmp_path)
    assert states(site) == [("closed", "hung"), ("copied", "lost")]
    plan.unlink()
    assert states(site) == [("closed", "ended"), ("copied", "lost")]


def test_a_hang_that_ended_between_two_coordinators_is_not_open():
    summary = summary_of("a", "hung")
    for stored, state in (("running", "running"), ("", "hung")):  # empty in earlier releases
        summary.run.state = stored
        assert rows_of(summary).run.state == state


def test_a_job_is_all_its_attempts(site_of):
    site = site_of(
        ("first", "crashed", 900, {"goodput": 0.5, "hosts": ("node-7",)}),
        ("second", "running", 0, {"attempt": 1, "first_attempt": "first", "job_id": "first"}),
    )
    (job,) = site.get("/api/jobs").json["jobs"]
    assert (job["id"], job["state"], job["url"]) == ("first", "running", "/runs/second")
    assert [(each["run"], each["status"]) for each in job["attempts"]] == [
        ("first", 1),
        ("second", None),
    ]
    assert (job["owner"], job["command"]) == ("alice", "mpirun python train.py")
    assert job["goodput"] == pytest.approx(0.7, abs=0.1)
    assert job["hosts"] == ["login-1", "node-0", "node-7"]
    assert [(each["run"], each["cause"]) for each in job["incidents"]] == [("first", "exception")]
    assert "ValueError" in job["verdict"]
    listed = site.get("/").text
    assert "for 30 min" in listed and "in the 1st attempt" in listed
    assert "<b>2nd attempt</b>" in site.get("/runs/second").text


def test_attempts_are_named_by_their_places():
    names = [nth_attempt(attempt).split()[0] for attempt in (2, 3, 10, 20, 111)]
    assert names == ["3rd", "4th", "11th", "21st", "112th"]


def test_filters_take_what_people_type(site_of):
    site = site_of(
        ("a", "hung", 0, {"hosts": ("node-1.example.org",)}),
        ("b", "crashed", 3 * DAY, {"owner": "Bob Ray", "nodes": {"node-0": "gpu-9"}}),
        ("c", "ended", 30 * DAY, {"hosts": ("node-10",)}),
    )
    then = time_text(time.time() - 3 * DAY - 400)
    for query, names in [
        ({"user": "  bob   RAY "}, "b"),
        ({"user": "ali"}, ""),
        ({"user": "' OR 1=1 --"}, ""),
        ({"user": "", "since": " "}, "abc"),
        ({"host": "NODE-1"}, "a"),
        ({"host": "node-10.example.org"}, "c"),
        ({"host": "gpu-9"}, "b"),
        ({"cause": "Rank Blocked"}, "a"),
        ({"cause": "hang"}, "a"),
        ({"cause": "CRASH"}, "b"),
        ({"since": "1 minute"}, "a"),
        ({"since": "7 Days ago"}, "ab"),
        ({"since": "7d", "user": "alice"}, "a"),
        ({"until": "2d"}, "bc"),
        ({"since": then[:10], "until": then[:10]}, "b"),
        ({"since": then, "until": then[:16].replace("T", " ") + " UTC"}, "b"),
    ]:
        assert "".join(name for name, _ in states(site, **query)) == names, query


@pytest.mark.parametrize("since", ["soon", "2027-13-01", "9" * 400, "<b>"])
def test_a_time_that_cannot_be_read_is_refused_with_examples(tmp_path, since):
    site = client_of(tmp_path)
    for path in ("/", "/history", "/api/jobs"):
        answer = site.get(path, query_string={"since": since})
        assert answer.status_code == 400 and "12h or 7d" in answer.text
    assert "<b>" not in site.get("/", query_string={"since": since}).text


def test_a_long_list_has_pages_that_keep_the_filter(tmp_path):
    made = [summary_of(f"job{at}", "ended", 60 * at) for at in range(JOBS_A_PAGE + 1)]
    site, last = client_of(database(tmp_path, *made)), f'href="runs/job{JOBS_A_PAGE}"'
    first = site.get("/?user=alice&page=nonsense").text
    assert 'href="?user=alice&amp;page=2"' in first and last not in first
    assert last in site.get("/?page=999").text
    assert len(states(site)) == len(made)


def test_a_run_in_several_sources_is_listed_once_as_the_latest_has_it(tmp_path):
    put(tmp_path / "out", "a", "running", seconds=890.0)  # as when its file server hangs
    put(tmp_path / "out", "b", "ended")
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    recorded = database(tmp_path, summary_of("a", "hung"), summary_of("b", "hung", seconds=5.0))
    site = client_of(tmp_path / "out", recorded, tmp_path / "copy")
    assert states(site) == [("a", "hung"), ("b", "ended")]
    assert "find who has that lock" in site.get("/runs/a").text
    put(tmp_path / "out", "a", "hung", seconds=895.0)
    assert "Stacks of 4/4 ranks" in site.get("/runs/a").text


def test_what_earlier_releases_stored_is_listed_and_left_as_it_is(tmp_path):
    copy = tmp_path / "history.db"
    shutil.copy(RELEASED / "history-1.db", copy)
    for source in (DatabaseSource(f"sqlite:///{copy}"), RELEASED / "format-2"):
        site = client_of(source)
        (job,) = site.get("/api/jobs").json["jobs"]
        assert (job["state"], job["status"], job["causes"]) == ("ended", 124, ["rank-blocked"])
        assert "load_batch" in site.get(job["url"]).text
        assert site.get("/").status_code == 200
    assert copy.read_bytes() == (RELEASED / "history-1.db").read_bytes()


def test_a_stall_and_its_end_reach_the_database_at_once(tmp_path):
    site = client_of(database(tmp_path))
    writer = HistoryWriter(f"sqlite:///{tmp_path}/history.db")
    for state in ("running", "stalled", "running"):
        writer.offer(summary_of("a", state))
        wait_until(lambda state=state: states(site) == [("a", state)])


def test_the_history_has_its_plot_and_its_suspects(tmp_path):
    made = [*(runs.run() for _ in range(20)), *(runs.run("node-2") for _ in range(4))]
    site = client_of(runs.write(tmp_path, made))
    page = site.get("/history").text
    assert "24 runs, 4 incidents" in page and "Incidents over time" in page
    assert 'node-2  <span class="chip blamed">suspect' in page
    assert "0 runs" in site.get("/history?since=2026-12-21").text


def test_a_database_that_goes_down_is_named_and_its_runs_stay(tmp_path):
    site = client_of(database(tmp_path, summary_of("a", "ended")))
    assert states(site) == [("a", "ended")]
    (tmp_path / "history.db").write_text("no longer a database")
    answer = site.get("/api/jobs").json
    assert len(answer["jobs"]) == 1 and "cannot use the database" in answer["problems"][0]


def test_a_file_server_that_hangs_does_not_hang_the_page(tmp_path, monkeypatch):
    class Hung(FolderSource):
        def survey(self):
            back.wait()
            return super().survey()

    back = threading.Event()
    monkeypatch.setattr("hangwatch.serve.catalogue._PATIENCE_S", 0.05)
    site = client_of(Hung(str(put(tmp_path, "a", "ended"))), put(tmp_path, "b", "ended", 60))
    wait_until(lambda: states(site) == [("b", "ended")])
    assert f"{tmp_path}/a is slow to answer" in site.get("/").text
    back.set()
    wait_until(lambda: len(states(site)) == 2)
