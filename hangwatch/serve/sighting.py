"""What a source knows of one run, and when the run was last heard from."""

from datetime import datetime
from typing import NamedTuple

from hangwatch.history.rows import Rows

_YEARS_S = 1e9
_MOST = 1 << 62


class Location(NamedTuple):
    """A run's folder, and which summary it had."""

    root: str  # as it was given to `serve`, made absolute
    below: tuple[str, ...]
    stamp: tuple[int, ...]


class Sighting(NamedTuple):
    rows: Rows
    state: str  # when it was last heard from
    began: float  # these three are in seconds since the epoch
    heard: float
    expires: float  # by when a live run will have been heard from again
    location: Location | None = None

    def state_at(self, now: float) -> str:
        if self.state == "ended":
            return "ended"
        # A last word that lies far ahead, by a wrong clock, would count for ever.
        if not self.state or abs(now - self.heard) > self.expires - self.heard:
            return "lost"
        return self.state


class Survey(NamedTuple):
    sightings: list[Sighting]
    problems: list[str]


def start_of(rows: Rows) -> float:
    """Returns it in seconds since the epoch. Raises ValueError if the run cannot be real."""
    run = rows.run
    began = datetime.fromisoformat(run.started.replace("Z", "+00:00")).timestamp()
    has_times = 0 <= began < 10 * _YEARS_S and 0 <= run.seconds < _YEARS_S
    has_counts = all(0 <= n < _MOST for n in (run.attempt, run.ranks, abs(run.status or 0)))
    has_shares = 0 <= (run.goodput or 0) < 2 and 0 <= (run.stuck_at or 0) < _YEARS_S
    has_costs = all(0 <= each.lost_rank_hours < _MOST for each in rows.incidents)
    if not (run.id and has_times and has_counts and has_shares and has_costs):
        raise ValueError("its numbers are out of range")
    return began
