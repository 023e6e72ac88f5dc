"""asyncio's tasks and what they wait for, read from real interpreters."""

import re
import sys
import time
from pathlib import Path

import pytest

from hangwatch.agent.rank import RankAgent
from hangwatch.probe.launchers import Seat
from tests.agent.test_completers import part
from tests.frameworks.running import assert_unharmed
from tests.harness import PYTHONS, mpirun, python_in, wait_until
from tests.limits import SHORT_STALL

PROGRAM = Path(__file__).parents[1] / "agent" / "programs" / "awaiting.py"
WAITS = set(re.findall(r"def waits_(\w+)", PROGRAM.read_text()))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("hangwatch.agent.stacks.taker._SEARCH_S", 120)


def dump_of(jobs, environment, program):
    python = python_in(environment) if environment else sys.executable
    job = jobs.bare(python, program, *["uvloop"] * (environment == "systems"))
    job.await_output("ready")
    agent = RankAgent(job.process.pid, "host", Seat("world", 0, 1))
    seen = []

    def when_still():
        dump = agent.dump(time.monotonic() + 120, interrupt=False)
        seen.append([thread.frames for thread in dump.threads])
        runs = any(thread.blocker and thread.blocker.kind == "running" for thread in dump.threads)
        return seen[-2:-1] == seen[-1:] and not runs and dump

    return wait_until(when_still, "the waits to begin")


def completers(dump, thread):
    threads = {(each.pid, each.tid): each for each in dump.threads}
    return [threads[each.pid, each.tid] for each in thread.completers or ()]


@pytest.mark.parametrize("environment", ["", "tensorflow", *PYTHONS, "systems"])
def test_each_await_leads_to_the_one_that_can_end_it(jobs, environment):
    dump = dump_of(jobs, environment, PROGRAM)
    waiters = {part(thread, "waits_"): thread for thread in dump.threads}
    found = {name: [part(t, "ends_") for t in completers(dump, waiters[name])] for name in WAITS}
    assert found == {name: [name] for name in WAITS} | {"nobody": []}
    guessed = {name for name in WAITS if any(each.is_guess for each in waiters[name].completers)}
    assert guessed == {"polled"}
    for name in ("task", "gather", "wait", "shield", "as_completed"):
        assert waiters[name].task.awaits == name

    (dead,) = completers(dump, waiters["dead"])
    assert dead.task.error.startswith("OSError: 5, token=")
    assert dead.task.error.endswith(" is no good")
    assert "hunter2" not in repr(dump)
    assert [frame.function for frame in dead.frames] == ["fail", "ends_dead"]
    assert dead.frames[0].source.endswith("# in fail")

    (deep,) = (t for t in dump.threads if t.frames and t.frames[-1].function == "deep")
    assert [f.function for f in deep.frames] == ["sleep", "stuck", "__await__", "stream", "deep"]
    assert all(frame.source.endswith(f"# in {frame.function}") for frame in deep.frames[1:])
    assert (deep.task.awaits, deep.task.loop_tid) == ("sleep", dump.threads[0].tid)
    assert re.fullmatch(r"Task-[1-9]\d*", deep.name)


def test_a_crowd_of_tasks_is_cut_down_to_a_few_of_each_kind(jobs):
    source = """
        import asyncio
        async def odd():
            await asyncio.Event().wait()
        async def one(number):
            await asyncio.create_task(odd() if number == 2345 else asyncio.sleep(600))
        async def main():
            asyncio.get_running_loop().call_later(0.1, lambda: print("ready", flush=True))
            await asyncio.gather(*map(one, range(5000)))
        asyncio.run(main())
    """
    dump = dump_of(jobs, "", jobs.script(source))
    assert len(dump.threads) < 20
    (main,) = completers(dump, dump.threads[0])
    ends = [end for each in completers(dump, main) for end in completers(dump, each)]
    assert {end.frames[-1].function for end in ends} == {"odd", "sleep"}


def test_a_task_that_waits_for_a_child_process_leads_to_it(jobs):
    source = """
        import asyncio
        async def main():
            await asyncio.create_subprocess_exec("sleep", "500")
            child = await asyncio.create_subprocess_exec("cat", stdin=None, stdout=-1)
            asyncio.get_running_loop().call_later(0.1, lambda: print("ready", flush=True))
            await asyncio.wait_for(child.communicate(), 600)
        asyncio.run(main())
    """
    dump = dump_of(jobs, "", jobs.script(source))
    (main,) = completers(dump, dump.threads[0])
    assert [each.name for each in completers(dump, main)] == ["cat"]


COLLECTED = """
    import asyncio, gc, sys, weakref
    from mpi4py import MPI
    class Producer:
        def __init__(self, queue):
            self.queue = queue
        async def produce(self, error):
            await self.queue.put(await ask(error))
    async def ask(error):
        raise ConnectionError(error)
    async def train():
        queue, other = asyncio.Queue(), asyncio.Queue()
        first = Producer(queue)
        was_there = weakref.ref(first)
        asyncio.create_task(first.produce("the engine is gone"))
        asyncio.create_task(Producer(other).produce("of no concern"))
        asyncio.create_task(Producer(asyncio.Queue()).produce("nor this"))
        del first
        await asyncio.sleep(0.01)
        gc.collect()
        assert was_there() is None
        await queue.get()
    MPI.COMM_WORLD.Barrier()
    asyncio.run(train())
"""


@pytest.mark.parametrize("environment", [PYTHONS[0], PYTHONS[-1]])
def test_a_task_that_died_and_was_collected_is_named(jobs, environment):
    job = jobs.run(*mpirun(1, environment), jobs.script(COLLECTED), limits=SHORT_STALL)
    stall = job.stall()
    assert "ConnectionError: the engine is gone" in stall["summary"]
    chain = [(link["kind"], link["function"]) for link in stall["chain"]]
    assert chain == [("ranks", "<module>"), ("task", "train"), ("task", "ask")]
    assert "perhaps" not in stall["summary"]
    assert job.report()["incidents"] == []


@pytest.mark.parametrize("environment", [PYTHONS[0], PYTHONS[-1], "systems"])
def test_the_job_hears_of_a_lost_task_as_it_would_unwatched(jobs, environment):
    source = """
        import asyncio, gc, sys, weakref
        async def fail(thing):
            raise KeyError(1)
        async def main():
            loop, thing = asyncio.get_running_loop(), asyncio.Event()
            loop.set_exception_handler(lambda _, told: print("result", sorted(told)))
            asyncio.create_task(fail(thing))
            was_there = weakref.ref(thing)
            del thing
            await asyncio.sleep(0.01)
            gc.collect()
            loop.call_exception_handler(context={"message": "Task exception was never retrieved"})
            print("result", was_there())
        if sys.argv[1] == "systems":
            import uvloop
            asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
        asyncio.run(main())
    """
    assert_unharmed(jobs, python_in(environment), jobs.script(source), environment)
