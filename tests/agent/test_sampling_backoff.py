"""When the agent looks at its ranks, on a virtual clock."""

from hangwatch.agent.heartbeat_timer import LOOK_S
from hangwatch.agent.sampling_backoff import SamplingBackoff
from hangwatch.model.rank import Progress, RankState


def looks(steps_at, moves=lambda now: now):
    """Returns the times of the looks at two ranks, of which the second may stop moving."""
    backoff, found = SamplingBackoff(), []
    for now in (turn * LOOK_S for turn in range(240)):
        if not backoff.may_skip([now, moves(now)], now):
            progress = Progress(steps=int(steps_at(now)))
            backoff.note_look(
                [RankState("w", n, 2, "h", n, progress=progress) for n in (0, 1)], now
            )
            found.append(now)
    return found


def between(found, first, last):
    return sum(first <= now < last for now in found)


def test_a_steady_job_is_looked_at_seldom_once_its_speed_is_known():
    found = looks(lambda now: 4 * now)
    assert (between(found, 0, 30), between(found, 60, 90)) == (60, 10)


def test_the_first_glance_that_finds_a_rank_still_is_a_look():
    found = looks(lambda now: 4 * min(now, 70.5), lambda now: min(now, 70.5))
    assert between(found, 71, 81) == 20


def test_steps_too_long_to_be_timed_that_way_keep_every_look():
    assert len(looks(lambda now: now)) == 240
    assert between(looks(lambda now: min(4 * now, 210 + now / 2)), 70, 80) == 20
