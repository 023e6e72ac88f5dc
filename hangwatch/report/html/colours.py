"""The state of each rank, which gives it its colour everywhere on the page."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from hangwatch.diagnosis.view import JobView
from hangwatch.model.ranges import name_ranks, parse_ranges
from hangwatch.model.verdict import Verdict

Colour = Literal["blamed", "silent", "stopped", "ended", "waiting", "running", "unseen"]

# The most telling first.
MEANINGS: dict[Colour, str] = {
    "blamed": "to blame",
    "silent": "not heard from",
    "stopped": "stopped",
    "ended": "ended",
    "waiting": "waiting for others",
    "running": "running",
    "unseen": "never seen",
}


class Chip(NamedTuple):
    """Some ranks, by name and in their colour."""

    text: str
    colour: Colour | Literal["mixed"]


class Colours:
    def __init__(self, view: JobView, verdict: Verdict | None) -> None:
        self._view = view
        self.culprits = {culprit.rank: culprit for culprit in verdict.culprits} if verdict else {}
        self.blamed = set(self.culprits)
        self._askers = _askers(view, verdict)
        self._seen = {rank: self._judge(rank) for rank in view.ranks}

    def _judge(self, rank: int) -> Colour:
        state = self._view.ranks[rank]
        if rank in self._view.evidence.silent:
            return "silent"
        if state.life == "stopped":
            return "stopped"
        if state.life in ("exiting", "gone"):
            return "ended"
        # After a crash there is no time for a wait to grow long enough to count as one.
        in_call = any(o.mode == "blocking" and o.kind != "local" for o in state.pending)
        if in_call or rank in self._view.waits or rank in self._askers:
            return "waiting"
        return "running"

    def of(self, rank: int) -> Colour:
        return "blamed" if rank in self.blamed else self._seen.get(rank, "unseen")

    def chip(self, ranks: Collection[int]) -> Chip:
        colours = set(map(self.of, ranks))
        if not self._seen:
            colours.discard("unseen")  # the bundle is gone, and with it the ranks' states
        return Chip(name_ranks(ranks), colours.pop() if len(colours) == 1 else "mixed")


def _askers(view: JobView, verdict: Verdict | None) -> set[int]:
    """Returns the ranks that wait for an answer from another process."""
    dumps = view.evidence.dumps
    found = {rank for rank, dump in dumps.items() if dump.threads and dump.threads[0].requests}
    worlds = {state.world for state in view.ranks.values()}
    for link in verdict.chain[:-1] if verdict else ():
        if link.world in worlds:
            found |= parse_ranges(link.ranks)
    return found
