"""asyncio's tasks and what they wait for, read from real interpreters."""

import re
import sys
import time
from pathlib import Path

import pytest

from hangwatch.agent.rank import RankAgent
from hangwatch.probe.launchers import Seat
from tests.agent.test_completers import part
from tests.harness import PYTHONS, python_in

PROGRAM = Path(__file__).parents[1] / "agent" / "programs" / "awaiting.py"
WAITS = set(re.findall(r"def waits_(\w+)", PROGRAM.read_text()))
UVLOOP = pytest.param("systems", marks=pytest.mark.extra)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("hangwatch.agent.stacks.taker._SEARCH_S", 120)


def dump_of(jobs, environment, program):
    python = python_in(environment) if environment else sys.executable
    job = jobs.bare(python, program, *["uvloop"] * (environment == "systems"))
    job.await_output("ready")
    agent = RankAgent(job.process.pid, "host", Seat("world", 0, 1))
    return agent.dump(time.monotonic() + 120, interrupt=False)


def completers(dump, thread):
    threads = {(each.pid, each.tid): each for each in dump.threads}
    return [threads[each.pid, each.tid] for each in thread.completers or ()]


@pytest.mark.parametrize("environment", ["", "tensorflow", *PYTHONS, UVLOOP])
def test_each_await_leads_to_the_one_that_can_end_it(jobs, environment):
    dump = dump_of(jobs, environment, PROGRAM)
    waiters = {part(thread, "waits_"): thread for thread in dump.threads}
    found = {name: [part(t, "ends_") for t in completers(dump, waiters[name])] for name in WAITS}
    assert found == {name: [name] for name in WAITS}
    for name in ("task", "gather", "wait", "shield", "as_completed"):
        assert waiters[name].task.awaits == name

    (deep,) = (t for t in dump.threads if t.frames and t.frames[-1].function == "deep")
    assert [f.function for f in deep.frames] == ["sleep", "stuck", "__await__", "stream", "deep"]
    assert all(frame.source.endswith(f"# in {frame.function}") for frame in deep.frames[1:])
    assert (deep.task.awaits, deep.task.loop_tid) == ("sleep", dump.threads[0].tid)
    assert re.fullmatch(r"Task-[1-9]\d*", deep.name)
