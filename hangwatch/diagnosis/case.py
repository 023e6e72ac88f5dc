"""The evidence, with what every rule wants to know about it worked out once."""

from functools import cached_property

from hangwatch.diagnosis import graph, locate
from hangwatch.diagnosis.needs import Needs
from hangwatch.diagnosis.waits import Wait, wait_of
from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts


class Case:
    def __init__(self, evidence: Evidence, is_stall: bool = False) -> None:
        self.evidence = evidence
        self.is_stall = is_stall  # asks whom the job waits for, and not whether it will go on
        self.ranks = evidence.ranks
        self.timeouts = evidence.timeouts
        self._still = evidence.timeouts.still.seconds
        self.needs = Needs(evidence)

    def awake(self, seconds: float) -> float:
        """Returns the part of `seconds` since the whole job was last suspended."""
        limit = self.evidence.awake_for
        return seconds if limit is None else min(seconds, limit)

    def quiet(self, state: RankState) -> float:
        return self.awake(state.quiet_for)

    @cached_property
    def heard(self) -> dict[int, RankState]:
        silent = self.evidence.silent
        return {rank: state for rank, state in self.ranks.items() if rank not in silent}

    @cached_property
    def living(self) -> dict[int, RankState]:
        return {rank: state for rank, state in self.heard.items() if state.life != "gone"}

    @cached_property
    def group_timeout(self) -> float:
        return max((state.group_timeout for state in self.ranks.values()), default=0.0)

    @cached_property
    def is_anyone_needed(self) -> bool:
        """Whether a rank waits for others in the midst of its program, and not at its end."""
        return any(not self.ranks[rank].has_left for rank in self.waits)

    @cached_property
    def has_stalled_rank(self) -> bool:
        living = self.living.values()
        suspended = len(living) > 1 and all(state.life == "stopped" for state in living)
        return not suspended and any(self.quiet(state) >= self._still for state in living)

    def stood_still(self, state: RankState) -> bool:
        """Tells whether a rank is the same in both rounds, and so at one moment with all such."""
        return self.evidence.earlier.get(state.rank) == state.marker and state.rank in self.heard

    def has_just_moved(self, rank: int) -> bool:
        state = self.heard.get(rank)
        return state is not None and (
            self.evidence.earlier.get(rank, state.marker) != state.marker
            or self.quiet(state) < self._still
        )

    @cached_property
    def waits(self) -> dict[int, Wait]:
        """The wait of each rank that has been in one for a while. A stopped rank has none."""
        found = {}
        for rank, state in self.living.items():
            if state.life != "stopped" and self.quiet(state) >= self._still:
                wait = wait_of(state, self.needs)
                if wait:
                    found[rank] = wait
        return found

    @cached_property
    def left(self) -> frozenset[int]:
        """Ranks that will certainly do nothing more."""
        return frozenset(
            rank
            for rank, state in self.heard.items()
            if state.has_left
            and state.probed
            and self.stood_still(state)
            and _is_settled(state, self.timeouts)
            and not locate.in_callback(state, self.evidence.dumps.get(rank))
        )

    @cached_property
    def deadlocked(self) -> set[int]:
        """Ranks that are proven never to move again."""
        helpless = {
            rank: wait
            for rank, wait in self.waits.items()
            if wait.blocking
            and not (state := self.ranks[rank]).has_left
            and state.complete
            and not state.free_threads
            and self.stood_still(state)
        }
        return graph.deadlocked(helpless, self.left)


def _is_settled(state: RankState, timeouts: Timeouts) -> bool:
    still = timeouts.still.seconds
    if state.life != "gone" and state.quiet_for < still:  # its heartbeats are still brief
        return False
    if state.exit and state.life == "gone" and state.has_failed and state.exit.age < still:
        return False  # it is a crash, once the other ranks' ends have been heard of
    return not is_leaving(state, timeouts)


def is_leaving(state: RankState, timeouts: Timeouts) -> bool:
    """Tells whether a rank's program has ended too lately to say what comes of it.

    One that is on its way out will soon be a crash. One that never joined may have been a helper
    script, with the real program still to come.
    """
    if state.exit is None or any(operation.kind == "finalize" for operation in state.pending):
        return False
    return state.exit.age < timeouts.leaving.seconds and not (state.life == "gone" and state.joined)
