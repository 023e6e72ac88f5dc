"""Ranks that their own launcher ends, and the crashes that look most like that."""

import subprocess
import sys

import psutil
import pytest

from tests.harness import blamed, wait_until
from tests.postmortem.support import pids_of
from tests.verdicts import assert_mentions, state_of

# Starts two ranks, does what the test says at its first line of input, and exits at the second.
LAUNCHER = """
    import os, signal, subprocess, sys
    RANK = '''
    import os, signal, sys, time, hangwatch
    def stop(*_):
        {on_sigterm}
    signal.signal(signal.SIGTERM, stop)
    os.write(1, b"ready %s %d\\\\n" % (os.environ["RANK"].encode(), os.getpid()))
    while True:
        hangwatch.step()
        time.sleep(0.05)
    '''
    seats = [dict(os.environ, RANK=rank, WORLD_SIZE="2", MASTER_PORT="1") for rank in "01"]
    command = [sys.executable, "-c", RANK]
    ranks = [subprocess.Popen(command, env=seat, start_new_session=True) for seat in seats]
    input()
    for rank in ranks:
        {ending}
    for rank in ranks:
        rank.wait()
    print("ended", flush=True)
    sys.exit(int(input()))
"""
DIES = "signal.signal(signal.SIGTERM, signal.SIG_DFL); signal.raise_signal(signal.SIGTERM)"


def launch(jobs, ending, on_sigterm=DIES):
    source = LAUNCHER.format(ending=ending, on_sigterm=on_sigterm)
    job = jobs.run(sys.executable, jobs.script(source))
    job.await_output("watching 2/2")
    return job, pids_of(job, 2)


def say(job, line=""):
    job.process.stdin.write(f"{line}\n".encode())
    job.process.stdin.flush()


def linger(job, status=0):
    """Lets the launcher exit once a crash would have been reported."""
    job.await_output("ended")
    with pytest.raises(subprocess.TimeoutExpired):
        job.process.wait(1.5)
    say(job, status)


@pytest.mark.parametrize(
    ("ending", "on_sigterm"),
    [
        ("rank.kill()", DIES),
        ("rank.terminate(); rank.wait()", "time.sleep(0.3); os._exit(1)"),
        ("os.killpg(rank.pid, signal.SIGTERM); rank.wait()", f"time.sleep(0.3); {DIES}"),
    ],
)
def test_a_launcher_that_is_done_may_end_its_ranks(jobs, ending, on_sigterm):
    job, _ = launch(jobs, ending, on_sigterm)
    say(job)
    linger(job)
    job.assert_healthy()


def test_a_launcher_that_ends_its_ranks_and_then_fails_is_named(jobs):
    job, _ = launch(jobs, "rank.kill()")
    say(job, "\n3")
    assert job.wait() == 3
    incident = job.incident()
    assert incident["cause"] in ("killed", "unknown")  # by whether the two ended at once
    assert state_of(incident, 0).exit.dismissed is not None
    assert_mentions(incident, "launcher", 3)


@pytest.mark.parametrize("agent_is_late", [False, True])
def test_a_kill_from_outside_is_a_crash_before_the_launcher_exits_with_0(jobs, agent_is_late):
    job, pids = launch(jobs, "os.kill(rank.pid, signal.SIGKILL)")  # which reaches the zombie too
    agent, victim = job.helper("agent"), psutil.Process(pids[1])
    if agent_is_late:  # so that it learns of both ends at once
        agent.suspend()
    victim.kill()
    wait_until(lambda: victim.status() == psutil.STATUS_ZOMBIE)
    say(job)
    job.await_output("ended")
    agent.resume()
    assert blamed(job.incident())[:2] == ("killed", [1])
    say(job, 0)
    assert job.wait() == 0


def test_an_exception_in_a_ranks_last_save_is_a_crash(jobs):
    job, _ = launch(jobs, "rank.terminate()", "raise OSError('no space left')")
    say(job)
    assert blamed(job.incident())[::2] == ("exception", {"stop"})


def test_a_shell_script_may_stop_its_server(jobs):
    server = "import hangwatch, time\nwhile True: hangwatch.step(); time.sleep(0.05)"
    script = '"$@" & read line; kill $!; wait; echo ended; read status'
    job = jobs.run("sh", "-c", script, "sh", sys.executable, "-c", server)
    job.await_output("watching 1/1")
    say(job)
    linger(job)
    job.assert_healthy()
