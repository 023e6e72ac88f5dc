"""Ranks whose seats are taken again before their agent has looked."""

import sys

import pytest

from tests.harness import blamed
from tests.verdicts import assert_mentions

# Runs each argument as both ranks of one attempt. It holds up the agent until all are over.
LAUNCHER = """
    import os, psutil, subprocess, sys
    def find():
        siblings = psutil.Process().parent().children()
        return next((each for each in siblings if "agent" in each.cmdline()), None)
    while not (agent := find()):
        pass
    agent.suspend()
    for command in sys.argv[1:]:
        seats = [{"RANK": rank, "WORLD_SIZE": "2", "MASTER_PORT": "1"} for rank in "01"]
        ranks = [subprocess.Popen(command, shell=True, env=os.environ | seat) for seat in seats]
        status = max(rank.wait() for rank in ranks)
    agent.resume()
    os._exit(status)
"""
RANK = """
    import os, sys
    def trouble():
        raise KeyError(sys.argv[1])
    if os.environ["RANK"] == "1" and sys.argv[1] != "well":
        trouble()
"""


@pytest.fixture
def attempts(jobs):
    def run(*commands):
        rank = f"{sys.executable} {jobs.script(RANK)}"
        launcher = sys.executable, "-E", jobs.script(LAUNCHER, "launcher.py")
        return jobs.run(*launcher, *(command.format(rank=rank) for command in commands))

    return run


def test_each_failed_attempt_has_a_verdict_and_a_bundle(attempts):
    job = attempts("exec {rank} first", "{rank} second; exit $?", "exec {rank} well")
    assert job.wait() == 0
    incidents = job.report()["incidents"]
    assert list(map(blamed, incidents)) == [("exception", [1], {"trouble"})] * 2, job.stderr
    assert_mentions(incidents[0], "'first'")
    assert_mentions(incidents[1], "'second'")
    assert len(job.bundles()) == 2


def test_a_check_that_a_ranks_script_expects_to_fail_is_no_attempt(attempts):
    attempts("{rank} check || {rank} well").assert_healthy()
