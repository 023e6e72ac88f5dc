"""When a host of a large job speaks, on a virtual clock."""

from hangwatch.agent.pacer import LOOK_S, Pacer
from tests.diagnosis.ranks import call, idle, rank


def beats(states_at, interval, seconds):
    pacer = Pacer(0.0)
    pacer.interval = interval
    looks = (LOOK_S * number for number in range(1, int(seconds / LOOK_S) + 1))
    return [now for now in looks if pacer.is_due(states_at(now), now)]


def test_a_moving_host_keeps_the_coordinators_pace():
    def moving(_now):
        return [rank(0, 2, 0.1)]

    assert beats(moving, 8, 30) == [8, 16, 24]
    assert beats(moving, LOOK_S, 2) == [0.5, 1, 1.5, 2]


def test_a_stall_and_then_an_idle_rank_are_told_at_once():
    def stalled(now):
        return [rank(0, 2, now, call("Barrier")), rank(1, 2, now, activity=idle(now - 1))]

    assert beats(stalled, 8, 30) == [1, 8, 10, 16, 24]


def test_ranks_that_only_wait_are_told_of_once():
    assert beats(lambda now: [rank(0, 2, now, call("Barrier"))], 8, 20) == [1, 8, 16]


def test_a_job_that_stalls_in_every_step_adds_one_beat_a_minute():
    assert len(beats(lambda now: [rank(0, 2, now % 3)], 8, 600)) <= 600 / 8 + 10
