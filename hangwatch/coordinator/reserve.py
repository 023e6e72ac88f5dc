"""Stacks taken early in a stall, for when a scheduler ends the ranks and their agents at once."""

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.stack import Dump

_FIRST_S = 5.0  # of the whole job standing still; again at four times as long, and so on


class Reserve:
    def __init__(self) -> None:
        self._due = _FIRST_S
        self._kept: tuple[Evidence, float] | None = None

    def is_due(self, evidence: Evidence) -> bool:
        still = min((s.quiet_for for s in evidence.ranks.values() if s.life != "gone"), default=0)
        if still < _FIRST_S:
            self._due = _FIRST_S
        if not evidence.many_hosts or still < max(self._due, 3 * evidence.habits.step):
            return False
        self._due = 4 * still
        return True

    def keep(self, evidence: Evidence, now: float) -> None:
        self._kept = evidence, now

    def dumps_for(self, evidence: Evidence, now: float) -> dict[int, Dump]:
        """Its own, and kept ones for ranks that gave none and had not moved since."""
        dumps = dict(evidence.dumps)
        if self._kept:
            then, taken = self._kept
            for rank, dump in then.dumps.items():
                old, new = then.ranks.get(rank), evidence.ranks.get(rank)
                unmoved = old and new and (old.pid, old.marker) == (new.pid, new.marker)
                if unmoved and not (rank in dumps and dumps[rank].threads):
                    dumps[rank] = replace(dump, age=now - taken)
        return dumps
