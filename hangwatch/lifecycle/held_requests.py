"""Tells when a lone server has answered the request that held it, which moves no marker."""

from collections.abc import Iterable

from hangwatch.model.rank import RankState


def age_of_request(states: Iterable[RankState]) -> float:
    """Returns for how long a lone server has had the oldest, or 0 for any other job."""
    state = next(iter(states), None)
    if state is None or not state.is_lone or state.activity is None:
        return 0.0
    return state.activity.held_for or state.activity.needed_for or 0.0


def has_answered(states: Iterable[RankState], age: float) -> bool:
    """`age` is what the request's was at an earlier time."""
    state = next(iter(states), None)
    if not age or state is None or (now := state.activity) is None:
        return False
    return now.awaits_request or (now.held_for is not None and now.held_for < age)
