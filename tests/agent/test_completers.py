"""Which thread can end which wait, read from real interpreters that have no probe."""

import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hangwatch.agent.collect import collect
from hangwatch.agent.rank import RankAgent
from hangwatch.agent.stacks import pyspy
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.taker import StackTaker
from hangwatch.deadline import Deadline
from hangwatch.model.stack import Dump, Thread
from hangwatch.model.timeouts import Timeouts
from hangwatch.probe.launchers import Seat
from tests.harness import PYTHONS, python_in, wait_until

PROGRAM = Path(__file__).with_name("programs") / "waiting.py"
IN_PROCESSES = {"executor", "pool", "process", "shared_queue", "shared_event", "shared_lock"}
IN_THREADS = set(re.findall(r"def waits_(\w+)", PROGRAM.read_text())) - IN_PROCESSES
EXACT = {"future", "nested", "any", "completed", "map", "join", "thread_pool"}
EXACT |= {"executor", "pool", "process"}


def part(thread, prefix):
    names = (frame.function for frame in thread.frames)
    return next((name.removeprefix(prefix) for name in names if name.startswith(prefix)), None)


def answers(dump):
    """For each wait, what each of its waiters was given: the part that it plays, and if exactly."""
    threads = {(thread.pid, thread.tid): thread for thread in dump.threads}
    found = {}
    for thread in dump.threads:
        if (name := part(thread, "waits_")) and thread.completers is not None:
            given = [(part(threads[c.pid, c.tid], "ends_"), c.exact) for c in thread.completers]
            found.setdefault(name, set()).add(tuple(given))
    return found


def settled(job, names):
    """Returns the rank's agent once every wait has begun, and nothing moves any more."""
    agent, seen = RankAgent(job.process.pid, "host", Seat("world", 0, 1)), []

    def is_still():
        assert job.process.poll() is None, job.stderr
        threads = agent.stacks.take(time.monotonic() + 60).threads
        seen.append([thread.frames for thread in threads if part(thread, "waits_")])
        ends = {part(thread, "ends_") for thread in threads} | {"nobody"}
        waits = {part(thread, "waits_") for thread in threads}
        return names <= ends & waits and seen[-2:-1] == seen[-1:]

    wait_until(is_still, "the waits to begin")
    return agent


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("hangwatch.agent.stacks.taker._SEARCH_S", 120)


@pytest.mark.parametrize("environment", ["", "tensorflow", *PYTHONS])
@pytest.mark.parametrize(
    ("where", "names"), [("in_threads", IN_THREADS), ("in_processes", IN_PROCESSES)], ids=["t", "p"]
)
def test_each_wait_leads_to_the_one_thread_that_can_end_it(jobs, environment, where, names):
    python = python_in(environment) if environment else sys.executable
    agent = settled(jobs.bare(python, PROGRAM, where), names)
    expected = {name: {((name, name in EXACT),)} for name in names}
    if "nobody" in names:
        expected["nobody"] = {()}
    assert answers(agent.dump(time.monotonic() + 120, interrupt=False)) == expected


def test_samples_and_unknown_versions_have_no_completers(jobs, monkeypatch):
    agent = settled(jobs.bare(sys.executable, PROGRAM, "in_threads"), IN_THREADS)
    assert answers(agent.dump(time.monotonic() + 120, interrupt=False))
    agent.sample()
    assert answers(agent.stacks.last) == {}
    monkeypatch.setattr("hangwatch.agent.stacks.variables.VERSIONS", ())
    dump = agent.dump(time.monotonic() + 120, interrupt=False)
    assert dump.source == "py-spy"
    assert answers(dump) == {}


def test_a_hurried_round_gives_up_the_search_and_keeps_the_stacks(jobs):
    agent = settled(jobs.bare(sys.executable, PROGRAM, "in_threads"), IN_THREADS)
    timeouts = Timeouts(stacks=120, hurried_stacks=0)
    assert answers(collect([agent], timeouts)[agent])
    dump = collect([agent], timeouts, hurried=True)[agent]
    assert (dump.source, answers(dump)) == ("py-spy", {})


def test_the_idle_threads_of_libraries_cost_no_second_look(jobs, monkeypatch):
    source = """
    import multiprocessing, threading, time
    pool = multiprocessing.Pool(1)
    threading.Thread(target=threading.Event().wait).start()
    print("ready", flush=True)
    time.sleep(600)
    """
    job = jobs.bare(sys.executable, jobs.script(source))
    job.await_output("ready")
    looks = []
    monkeypatch.setattr(pyspy, "variables", lambda *args: looks.append(args) or [])
    dump = RankAgent(job.process.pid, "host", Seat("world", 0, 1)).dump(
        time.monotonic() + 60, False
    )
    assert len(dump.threads) > 2
    assert looks == []


def test_two_jobs_that_ask_at_once_share_one_search(monkeypatch):
    searches = []

    def search(dump, _sources, _due):
        searches.append(dump)
        wait_until(lambda: len(asked) >= 2)
        return dump

    def run(self, work, original=Deadline.run):
        asked.append(work)
        return original(self, work)

    asked = []
    monkeypatch.setattr("hangwatch.agent.stacks.taker.with_waits", search)
    monkeypatch.setattr(Deadline, "run", run)
    taker = StackTaker(os.getpid(), Sources(os.getpid()))
    dump, deadline = Dump("py-spy", (Thread(1, "MainThread", tid=1),)), time.monotonic() + 120
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(taker.with_waits, dump, deadline)
        wait_until(lambda: searches)
        second = pool.submit(taker.with_waits, dump, deadline)
    assert (first.result(), second.result(), len(searches)) == (dump, dump, 1)
    taker.with_waits(dump, deadline)
    assert len(searches) == 2
