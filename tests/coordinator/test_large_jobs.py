"""What matters once heartbeats are seconds apart, and a round of stacks takes seconds."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hangwatch.coordinator.evidence_collector import EvidenceCollector
from hangwatch.coordinator.job import Job
from hangwatch.coordinator.look_timer import LookTimer
from hangwatch.coordinator.throughput import Throughput
from hangwatch.lifecycle.machine import State
from hangwatch.lifecycle.standstill import Standstill
from hangwatch.model.profile import Cores, Profile
from hangwatch.model.rank import Progress
from hangwatch.model.timeouts import Timeouts
from tests.coordinator.rig import Rig
from tests.diagnosis.ranks import call, idle, rank


def test_a_profile_counts_although_a_later_heartbeat_comes_before_the_tick(tmp_path):
    rig, state = Rig(tmp_path), rank(0, 1, 0.1)
    profile = Profile(1, True, Cores(1.0, 0.0, 1.0, 0.0, 1, "0", 1))
    rig.beat(replace(state, profile=profile))
    rig.beat(state)
    throughput = Throughput(rig.coordinator.jobs.all[0], rig.hosts, None)
    throughput.look(is_held_up=False)
    assert throughput.answers == {0: profile}


@pytest.mark.parametrize(
    ("interval", "quiet", "wanted"), [(0.5, 6, True), (8, 10, False), (8, 17, True)]
)
def test_early_stacks_leave_a_large_job_the_time_for_a_verdict(tmp_path, interval, quiet, wanted):
    rig = Rig(tmp_path)
    rig.hosts.interval = interval
    rig.beat(*(rank(n, 2, quiet, call("Barrier"), host=f"host{n}") for n in range(2)))
    collector = EvidenceCollector(rig.coordinator.jobs.all[0], rig.hosts, rig.coordinator.plan)
    assert collector.wants_stacks(collector.evidence()) == wanted


class Unread(dict):
    """Ranks that may be looked up, and a few of them sampled, but not gone through."""

    def _some(self, found):
        for count, each in enumerate(found):
            assert count < 32, "a tick went through the ranks"
            yield each

    def values(self):
        return self._some(super().values())

    def items(self):
        return self._some(super().items())


def test_a_tick_goes_through_no_ranks_while_all_move(tmp_path, caplog):
    async def play():
        rig = Rig(tmp_path)
        for tick in range(3):
            states = [rank(n, 100, 0.1, call("Barrier"), host=f"host{n}") for n in range(100)]
            rig.beat(*(replace(s, marker=tick, progress=Progress(steps=1)) for s in states))
            rig.coordinator.tick()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
            job = rig.coordinator.jobs.all[0]
            job.states = Unread(job.states)

    asyncio.run(play())
    assert not caplog.records


MOVING = State()
CHANGES = st.tuples(
    st.integers(0, 3),
    st.sampled_from(["running", "stopped", "gone", None]),
    st.sampled_from([0.1, 5.0]),
)


@given(st.lists(CHANGES))
def test_the_census_is_what_going_through_the_ranks_would_find(changes):
    job = Job("job", Timeouts())
    for number, life, quiet in changes:
        if life:
            job.update(replace(rank(number, 4, quiet), life=life))
        elif number in job.states:
            job.remove(number)
    living = {number for number, state in job.states.items() if state.life != "gone"}
    assert job.census.living == living
    assert job.census.still == {number for number in living if job.states[number].quiet_for > 1}
    assert job.census.stopped == {n for n in living if job.states[n].life == "stopped"}
    assert job.census.leaving == job.states.keys() - living


def looks(size, news, life=MOVING, beat=64):
    """The ticks, half a second apart, that get a diagnosis. `news` has the heartbeats by time."""
    job, timer, found = Job("job", Timeouts()), LookTimer(Timeouts()), []
    moving = rank(0, size, 0.1)
    for number in range(size):
        job.update(replace(moving, rank=number, pid=100 + number))
    for now in (tick / 2 for tick in range(24)):
        for state in news.get(now, ()):
            job.update(state)
        found += [now] * timer.is_due(job.census, (), life, beat, now)
    return found


def test_a_small_job_is_diagnosed_at_every_tick():
    assert len(looks(1000, {})) == 24


def test_a_large_job_is_diagnosed_once_its_stall_is_known_and_at_once_for_an_idle_rank():
    size = 12_000
    waiting = [rank(number, size, 1.0, call("Barrier")) for number in range(size)]
    news = {1.0: waiting[:5000], 1.5: waiting[5000:10_000], 2.0: waiting[10_000:]}
    news[10.0] = [rank(7, size, 10.0, activity=idle(9.0))]
    assert looks(size, news) == [0.0, 2.0, 8.0, 10.0]


def test_a_lull_in_the_word_of_a_stall_sets_off_no_diagnosis_of_the_ranks_still_to_be_heard():
    size = 12_000
    waiting = [rank(number, size, 1.0, call("Barrier")) for number in range(size)]
    early = {1.0: waiting[:5000], 1.5: [rank(7, size, 10.0, activity=idle(9.0))]}
    assert looks(size, early | {2.5: waiting[5000:]})[:2] == [0.0, 2.5]
    assert looks(size, early)[:2] == [0.0, 3.0]  # the others do keep moving


def test_a_large_job_is_diagnosed_once_a_heartbeat_and_when_a_pause_becomes_a_stall():
    assert looks(20_000, {}, beat=4) == [0.0, 4.0, 8.0]
    assert looks(30_000, {3.0: [rank(7, 30_000, 15.0)]}) == [0.0, 3.0]


def test_the_end_of_a_large_jobs_hang_and_its_kill_do_not_wait():
    hang = Standstill(None, frozenset({7}), {}, frozenset(), began=-20.0)
    hung = State(kill_after=6.2, phase="hung", hang=hang)
    news = {0.0: [rank(7, 30_000, 5.0)], 2.0: [rank(7, 30_000, 0.1)]}
    assert looks(30_000, news, hung) == [0.0, 2.0, 6.5]
    clearing = State(phase="hung", hang=replace(hang, clear_since=0.0))
    assert looks(30_000, {}, clearing) == [0.0, 1.0, 5.0]


def test_the_warning_of_a_process_that_was_no_rank_after_all_is_not_told():
    job = Job("job", Timeouts())
    for number in (0, 1):
        job.update(replace(rank(number, 2, 0.1), warnings=(f"of {number}",)))
    job.remove(0)
    assert job.census.take_warnings() == ["of 1"]
