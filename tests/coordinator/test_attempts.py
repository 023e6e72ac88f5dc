"""A launcher starts its ranks again, and word of the two attempts comes in any order."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from hangwatch.coordinator import job as job_module
from hangwatch.model.rank import Exit, Failure
from tests.coordinator.rig import Rig
from tests.diagnosis.ranks import rank

RAISED = Exit(0.06, orderly=True, status=1, failure=Failure("ValueError", "bad"), restarted=True)
ENDED = Exit(0.01, signal="SIGTERM", restarted=True)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Stands still, since a job compares the age of an end with the time since it was first met."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(job_module, "time", clock)
    return clock


def attempts(hosts):
    """The first attempt's ranks alive, the same dead, and the second attempt's."""
    alive = [rank(number, 2, 0.1, host=host) for number, host in enumerate(hosts)]
    ends = zip(alive, (ENDED, RAISED), strict=True)
    dead = [replace(state, life="gone", exit=end) for state, end in ends]
    return alive, dead, [replace(state, pid=state.pid + 100) for state in alive]


def crashes(rig):
    verdicts = [incident.verdict for incident in rig.coordinator.incident_log.incidents]
    return [(each.cause, [culprit.pid for culprit in each.culprits]) for each in verdicts]


def pids_by_job(rig):
    return [sorted(s.pid for s in job.states.values()) for job in rig.coordinator.jobs.all]


@pytest.mark.parametrize("hosts", ["aa", "ab"])
@pytest.mark.parametrize("seen_alive", [[], [0], [1], [0, 1]])
def test_a_crash_is_reported_though_the_next_attempt_succeeds_at_once(
    tmp_path, clock, hosts, seen_alive
):
    rig, (alive, dead, successors) = Rig(tmp_path), attempts(hosts)
    rig.hosts.collect = lambda *_: asyncio.sleep(0)  # no host has more to say
    rig.beat(*(alive[number] for number in seen_alive))
    clock.now += 2 * RAISED.age  # they were seen before they ended
    rig.beat(*dead, *successors)
    assert pids_by_job(rig) == [[100, 101], [200, 201]]
    asyncio.run(rig.coordinator.finish(0))
    assert crashes(rig) == [("exception", [101])]


def test_a_crash_is_reported_while_the_next_attempt_runs(tmp_path):
    rig, (alive, dead, successors) = Rig(tmp_path), attempts("aa")
    rig.beat(*alive)
    rig.beat(*(replace(s, exit=replace(s.exit, age=s.exit.age + 0.5)) for s in dead), *successors)
    asyncio.run(rig.until(lambda: crashes(rig)))
    assert crashes(rig) == [("exception", [101])]


def test_a_late_agents_dead_rank_joins_its_own_attempt(tmp_path):
    rig, (_, dead, successors) = Rig(tmp_path), attempts("ab")
    rig.beat(dead[0], successors[0])
    rig.beat(replace(dead[1], exit=replace(RAISED, age=3600.0)), successors[1])
    assert pids_by_job(rig) == [[100, 101], [200, 201]]


def test_a_rank_that_finished_early_does_not_draw_its_successor_into_the_old_attempt(tmp_path):
    rig, (_, dead, successors) = Rig(tmp_path), attempts("ab")
    finished = replace(dead[0], joined=False, exit=Exit(1.0, orderly=True, status=0))
    rig.beat(finished, dead[1])
    rig.beat(*successors)
    assert pids_by_job(rig) == [[100, 101], [200, 201]]
