"""Judges samples that were recorded from real processes."""

import pytest
from msgspec.structs import replace

from hangwatch.diagnosis import busy_trail, stacks
from hangwatch.diagnosis.liveness.quiet_period import classify
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Blocker
from tests.activity.judging import EXPECTED, judged
from tests.activity.programs import SURELY_IDLE
from tests.activity.record import recorded

SAMPLES = recorded()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_rank_that(name):
    assert judged(SAMPLES[name]) == EXPECTED[name]


@pytest.mark.parametrize("name", SURELY_IDLE)
def test_one_look_is_no_evidence_of_idleness(name):
    assert classify(SAMPLES[name][:2], began=0).may_wake


def test_a_process_that_could_not_be_read_may_end_the_wait():
    samples = SAMPLES["waits for a pool whose worker is stuck"]
    alone = [replace(s, processes={s.pid: s.processes[s.pid]}) for s in samples]
    assert judged(alone) == "unsure"


def test_the_resource_tracker_is_not_taken_for_a_spawned_worker():
    first = SAMPLES["waits for a spawned worker that sleeps"][0]
    assert any("resource_tracker" in f.file for t in first.dump.threads for f in t.frames)
    trail = busy_trail(RankState("", 0, 1, "", first.pid), first.dump)
    assert not any("resource_tracker" in f.file for thread in trail for f in thread.frames)
    assert stacks.frame_of(trail).file.endswith("train.py")


@pytest.mark.parametrize(("cores", "may_wake"), [(0, False), (0.5, True)])
def test_a_thread_that_wants_the_gil_may_be_caught_waiting_for_a_core(cores, may_wake):
    samples = recorded()["keeps the GIL from a thread that polls"]
    for sample in samples:
        *_, poller = sample.processes[sample.pid].threads.values()
        poller.blocker, poller.wakers = Blocker("running"), None
        poller.ran += cores * sample.at
    assert classify(samples, began=0).may_wake is may_wake


def test_a_download_has_its_rate():
    activity = classify(SAMPLES["downloads"], began=0)
    assert activity.read_rate == pytest.approx(40_000, rel=0.5)


def test_polling_is_told_from_one_long_sleep():
    assert classify(SAMPLES["polls for a file"], began=0).polls
    assert not classify(SAMPLES["sleeps"], began=0).polls


def test_polling_is_seen_although_every_other_look_catches_it_awake():
    samples = recorded()["polls for a file"][:4]
    for sample in samples[1::2]:
        sample.main.blocker = Blocker("running")
    assert classify(samples, began=0).polls
