"""Watches a simulated history with the coordinator's life cycle, on the virtual clock."""

from bisect import bisect_right
from random import Random

from hangwatch.lifecycle.machine import Event, State, step
from hangwatch.model.evidence import Evidence
from hangwatch.model.verdict import Verdict
from tests.generated.heartbeats import Heartbeats
from tests.generated.simulator import History

_BEATS_S = (0.5, 0.5, 2.0, 4.0)  # larger jobs beat more slowly
_GIVE_UP_S = 4000.0


def watch(history: History, rng: Random) -> tuple[Verdict | None, float]:
    """Returns the first verdict and its time. No pauses are learned, so limits are shortest."""
    size, beat = history.program.size, rng.choice(_BEATS_S)
    agents = [Heartbeats(history, rank) for rank in range(size)]
    moves = sorted({time for agent in agents for time in agent.moves})
    now, end = beat, history.ended + _GIVE_UP_S * history.hangs
    state = State()
    while now < end:
        first = {r: agents[r].at(now - rng.uniform(0, beat), asked=False) for r in range(size)}
        state, actions = step(state, Event("look", Evidence(size, first)), now)
        if state.phase == "confirming":
            second = {r: agents[r].at(now + rng.uniform(0, beat), asked=True) for r in range(size)}
            markers = {rank: each.marker for rank, each in first.items()}
            state, actions = step(state, Event("answer", Evidence(size, second, markers)), now)
        for action in actions:
            if action.kind == "report":
                return action.verdict, now
        now = _next_look(now, moves)
    return None, now


def _next_look(now: float, moves: list[float]) -> float:
    """A long silence is looked at ever more rarely, but always just before it ends."""
    at = bisect_right(moves, now)
    stride = max(0.5, (now - moves[at - 1]) / 2)
    last_moment = moves[at] - 0.01 if at < len(moves) else now + stride
    return max(now + 0.5, min(now + stride, last_moment))
