"""When a host of a large job speaks, on a virtual clock."""

from hangwatch.agent.heartbeat_timer import LOOK_S, HeartbeatTimer
from hangwatch.model.profile import Cores, Profile
from hangwatch.model.timeouts import Timeouts
from tests.diagnosis.ranks import call, idle, rank


def beats(states_at, interval, seconds):
    timer = HeartbeatTimer(Timeouts(), 0.0)
    timer.interval = interval
    looks = (LOOK_S * number for number in range(1, int(seconds / LOOK_S) + 1))
    return [now for now in looks if timer.is_due(states_at(now), now)]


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


def play(states_at, interval, seconds, is_up=lambda _now: True):
    """What is sent and when, as the agent's loop has it. A pulse is None."""
    timer, sent = HeartbeatTimer(Timeouts(), 0.0), []
    timer.interval = interval
    for now in (LOOK_S * number for number in range(1, int(seconds / LOOK_S) + 1)):

        def send(states, now=now):
            sent.extend([(now, states and [s.profile for s in states])] * is_up(now))
            return is_up(now)

        if timer.is_due(states := states_at(now), now):
            timer.send(send, states, now)
        elif timer.is_pulse_due(now):
            timer.send(send, None, now)
    return sent


def test_pulses_fill_the_gaps_between_heartbeats_that_are_far_apart():
    sent = play(lambda _: [rank(0, 2, 0.1)], 32, 45)
    assert sent == [(10, None), (20, None), (30, None), (32, [None]), (42, None)]


def test_a_profile_waits_for_the_next_heartbeat_unless_it_was_asked_for():
    passing, asked = Profile(1, False, Cores()), Profile(2, True, Cores())

    def states(now):  # as a rank's agent has each, for four looks
        return [rank(0, 2, 0.1, profile={1: passing, 5: asked}.get(now // 2))]

    assert play(states, 8, 17) == [(8, [passing]), (10, [asked]), (16, [None])]
    assert play(states, 8, 17, is_up=lambda now: now > 12) == [(12.5, None), (16, [asked])]
