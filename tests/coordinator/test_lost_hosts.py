import asyncio
from itertools import product

import pytest
from msgspec.structs import replace

from hangwatch.lifecycle.machine import Event, State, step
from hangwatch.model.rank import Exit
from tests.coordinator.rig import Rig, blocked
from tests.diagnosis.ranks import blame, call, evidence_of, rank


def judged(interval, lived_on, news_age):
    """Host b's last heartbeat was a minute ago, and the job stopped `lived_on` seconds later."""
    waiter = rank(0, 2, 60 - lived_on - news_age, call("Barrier"), host="a")
    return blame(waiter, rank(1, 2, 0.1, host="b"), silent={1: 60.0}, interval=interval)


@pytest.mark.parametrize("interval", [0.5, 1, 2, 4, 8])
def test_a_lost_host_is_blamed_wherever_between_two_heartbeats_it_was_lost(interval):
    for lived_on, news_age in product([0, interval / 2, interval], repeat=2):
        assert judged(interval, lived_on, news_age) == ("host-unreachable", [1])


@pytest.mark.parametrize("interval", [0.5, 8])
def test_a_silent_host_is_not_blamed_if_the_job_went_on_without_its_heartbeats(interval):
    assert judged(interval, 3 * interval + 3, 0) is None


def test_a_steady_host_may_have_lived_on_until_its_next_look():
    waiter, steady = rank(0, 2, 55, call("Barrier"), host="a"), rank(1, 2, 0.1, host="b")
    steady.is_steady = True
    assert blame(waiter, steady, silent={1: 60.0}) == ("host-unreachable", [1])


@pytest.mark.parametrize(
    ("interval", "quiet", "asks"),
    [(10, 1.2, True), (8, 1.2, True), (4, 1.2, True), (10, 0.1, False), (2, 1.2, False)],
)
def test_hosts_that_seldom_speak_are_asked_if_they_stopped_with_a_silent_one(interval, quiet, asks):
    ranks = rank(0, 2, quiet, call("Barrier"), host="a"), rank(1, 2, 0.1, host="b")
    look = Event("look", evidence_of(*ranks, silent={1: 17.0}, interval=interval))
    assert [action.kind for action in step(State(), look, 0.0)[1]] == ["confirm"] * asks


def test_the_interval_in_force_reaches_the_diagnosis(tmp_path):
    rig = Rig(tmp_path)
    rig.hosts.interval = 8.0
    rig.beat(blocked(32)[0], rank(1, 2, 0.1, host="b"))
    rig.lose("b", 40)
    incidents = rig.coordinator.incident_log.incidents
    asyncio.run(rig.until(lambda: incidents))
    assert incidents[0].verdict.cause == "host-unreachable"


def test_a_job_is_over_once_only_a_lost_host_is_left_of_it(tmp_path):
    async def scene():
        await rig.until(lambda: incidents)
        rig.lose("b", 60)
        (job,) = rig.coordinator.jobs.all
        await rig.coordinator.watchers[job].tell("look")
        assert job.is_alive
        rig.beat(replace(waiter, life="gone", exit=Exit(1.0, signal="SIGTERM")))
        await rig.until(lambda: not job.is_alive)

    rig, waiter = Rig(tmp_path), blocked(30)[0]
    incidents = rig.coordinator.incident_log.incidents
    rig.beat(waiter, rank(1, 2, 0.1, host="b"))
    rig.lose("b", 30)
    asyncio.run(scene())
    assert [(each.verdict.cause, len(each.aftermath)) for each in incidents] == [
        ("host-unreachable", 1)
    ]


def test_when_all_hosts_fall_silent_the_job_is_kept_for_minutes_and_may_come_back(tmp_path):
    async def after(seconds):
        for host in "ab":
            rig.lose(host, seconds)
        rig.coordinator.tick()
        await rig.coordinator.watchers[jobs[0]].tell("look")
        return jobs[0].is_alive

    async def scene():
        return [await after(300), await after(301)]

    rig = Rig(tmp_path)
    rig.beat(*blocked(0.1))
    jobs = rig.coordinator.jobs.all
    assert asyncio.run(scene()) == [True, False]
    assert not rig.hosts.has_joined_runs and rig.coordinator.incident_log.incidents == []
    rig.beat(*blocked(0.1))
    assert [job.is_alive for job in jobs] == [False, True]
