"""A process that is no rank may have secrets that no rank has."""

import sys
import time

from hangwatch.agent.rank import RankAgent
from hangwatch.bundle.read import read_bundle
from hangwatch.probe.launchers import Seat
from tests.harness import wait_until
from tests.limits import SHORT

SECRET = "Qz7wvkd81mmx"
WAITS = """
import asyncio, os
async def main():
    asyncio.current_task().set_name("calls " + os.environ["JUDGE_API_KEY"])
    print("ready", flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""
MAKES_SECRET = f"''.join({list(SECRET)})"


def test_one_that_only_a_child_was_given_is_hidden_in_its_parents_dump(jobs, monkeypatch):
    monkeypatch.setattr("hangwatch.agent.stacks.taker._SEARCH_S", 120)
    env = f"dict(os.environ, JUDGE_API_KEY={MAKES_SECRET})"
    source = f"import os, subprocess; subprocess.run({[sys.executable, '-c', WAITS]}, env={env})"
    job = jobs.bare(sys.executable, "-c", source)
    job.await_output("ready")
    agent = RankAgent(job.process.pid, "host", Seat("world", 0, 1))

    def tasks():
        return [t for t in agent.dump(time.monotonic() + 120, interrupt=False).threads if t.task]

    assert_hidden(wait_until(tasks))


def test_one_that_a_launching_script_has_loaded_is_hidden(jobs):
    rank = "import hangwatch, time; hangwatch.step(); print('trains', flush=True); time.sleep(600)"
    source = f"""
import os, subprocess
subprocess.Popen({[sys.executable, "-c", rank]}, env=os.environ | dict(RANK="0", WORLD_SIZE="2"))
os.environ["JUDGE_API_KEY"] = {MAKES_SECRET}
{WAITS}"""
    job = jobs.run(sys.executable, "-c", source, options=["--timeout", "5s"], limits=SHORT)
    job.await_output("ready")
    job.await_output("trains")
    job.incident()
    (launcher,) = read_bundle(job.bundles()[0]).evidence.others
    assert_hidden([thread for thread in launcher.dumps[0].threads if thread.task])


def assert_hidden(tasks):
    (task,) = tasks
    assert task.name.startswith("calls ")
    assert SECRET not in task.name
