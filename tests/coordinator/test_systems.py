"""One fault is told once, however many of a command's jobs wait because of it."""

import asyncio
from itertools import count

import pytest
from msgspec.structs import replace

from hangwatch.bundle.read import read_bundle
from hangwatch.coordinator import control
from hangwatch.model.rank import Progress
from hangwatch.model.stack import Dump
from tests.coordinator.rig import Rig
from tests.diagnosis.programs import blocked, listening, to_server, trainers, workers
from tests.diagnosis.ranks import evidence_of, idle, rank


def show(rig, *jobs):
    rig.dumps = {job.ranks[0].world: job.dumps for job in jobs}
    rig.beat(*(state for job in jobs for state in job.ranks.values()))


def linked(seconds):
    return trainers(seconds, requests=[to_server("queue")]), workers(seconds)


def apart(seconds):
    return trainers(seconds, requests=[to_server("elsewhere")]), workers(seconds)


def all_are(rig, phase):
    watchers = rig.coordinator.watchers.values()
    return bool(watchers) and all(w.state.phase == phase and not w.busy.locked() for w in watchers)


def settled(rig, jobs, phase):
    async def play():
        show(rig, *jobs)
        await rig.until(lambda: all_are(rig, phase))

    asyncio.run(play())
    return rig.coordinator.incident_log


def test_jobs_that_wait_for_one_rank_give_one_stall(tmp_path):
    (stall,) = settled(Rig(tmp_path), linked(20), "stalled").stall_log.stalls
    roles = [link.role for link in stall.incident.verdict.chain]
    assert roles == ["train.py", "train.py", "Worker", "Worker"]


def test_they_give_one_hang_whose_bundle_has_the_stacks_of_both(tmp_path):
    (incident,) = settled(Rig(tmp_path), linked(400), "hung").incidents
    evidence = read_bundle(tmp_path / incident.bundle).evidence
    dumps = [dump for job in (evidence, *evidence.others) for dump in job.dumps.values()]
    assert sorted(dump.threads[0].pid for dump in dumps) == [100, 101, 300, 301]


def test_jobs_that_hang_apart_give_one_each(tmp_path):
    assert len(settled(Rig(tmp_path), apart(400), "hung").incidents) == 2


def test_a_job_that_stays_stuck_after_the_one_that_told_has_gone_on_is_told_of(tmp_path):
    async def play():
        rig, markers = Rig(tmp_path), count(2)
        log = rig.coordinator.incident_log
        show(rig, workers(400))
        await rig.until(lambda: log.incidents)
        show(rig, *linked(400))
        await rig.until(lambda: len(rig.coordinator.watchers) == 2 and all_are(rig, "hung"))
        assert len(log.incidents) == 1

        def is_told_again():
            moving = workers(0)
            for state in moving.ranks.values():
                state.marker, state.pending, state.activity = next(markers), (), None
            show(rig, apart(400)[0], moving)
            return len(log.incidents) == 2

        await rig.until(is_told_again)
        assert [each.resolved for each in log.incidents] == [True, False]

    asyncio.run(play())


def killing(rig, *company):
    async def play():
        show(rig, *linked(400), *company)
        watchers = rig.coordinator.watchers.values()
        await rig.until(lambda: any(watcher.state.phase == "ending" for watcher in watchers))
        await rig.until(lambda: not any(watcher.busy.locked() for watcher in watchers))

    asyncio.run(play())
    return control.KILL in rig.told


def third_job(**fields):
    state = replace(rank(0, 1, 0, **fields), world="third", pid=500, progress=Progress(steps=9))
    return replace(workers(0), size=1, ranks={0: state}, dumps={})


def test_a_kill_ends_the_whole_command_if_all_else_in_it_is_idle(tmp_path):
    server = third_job(activity=replace(idle(400, "socket", may_wake=True), needed_for=0))
    assert killing(Rig(tmp_path, kill_after=0), server)


def test_a_kill_spares_the_command_while_another_job_in_it_works(tmp_path):
    assert not killing(Rig(tmp_path, kill_after=0), third_job(activity=None))


@pytest.mark.parametrize("seconds, phase", [(20, "stalled"), (400, "hung")])
@pytest.mark.parametrize(
    "later",
    [{"awaits_request": True, "needed_for": 0}, {"held_for": 1, "needed_for": 1}],
    ids=["idle", "with the next request"],
)
def test_a_lone_servers_trouble_is_over_once_it_has_answered(tmp_path, seconds, phase, later):
    def server(**fields):
        activity = replace(idle(900, "socket", may_wake=True), **fields)
        state = replace(rank(0, 1, 900, activity=activity), world="solo:200", pid=200)
        handler = blocked(200, "score", "rewards.py", 201, serves=("connection",))
        return evidence_of(state, dumps={0: Dump("py-spy", (listening(200, "app.py"), handler))})

    async def play():
        rig = Rig(tmp_path)
        show(rig, server(held_for=seconds, needed_for=seconds))
        await rig.until(lambda: all_are(rig, phase))
        show(rig, server(**later))
        await rig.until(lambda: all_are(rig, "moving"))
        log = rig.coordinator.incident_log
        (told,) = log.incidents or [stall.incident for stall in log.stall_log.stalls]
        assert told.resolved
        assert seconds <= told.lasted < 900

    asyncio.run(play())
