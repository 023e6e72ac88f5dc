"""What every format of the history shows first, and how it words the totals."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from hangwatch.history.suspects import Standing
from hangwatch.history.tally import Cost, Tally

MOST_ROWS = 10

Key = TypeVar("Key")


def costliest(costs: Mapping[Key, Cost]) -> list[tuple[Key, Cost]]:
    return sorted(costs.items(), key=lambda item: (-item[1].rank_hours, -item[1].count, item[0]))


def worst(found: Sequence[Standing]) -> list[Standing]:
    """Returns all that are suspect, and after them a few that were blamed."""
    suspects = [each for each in found if each.suspect]
    others = [each for each in found if each.blamed and not each.suspect]
    return suspects + others[: max(0, MOST_ROWS - len(suspects))]


def rank_hours(hours: float) -> str:
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.3f}"


def headline(tally: Tally) -> str:
    runs, incidents = (
        f"{count:,} {noun}{'s' * (count != 1)}"
        for count, noun in ((tally.runs, "run"), (tally.incidents, "incident"))
    )
    return f"{runs}, {incidents}, {rank_hours(tally.lost_rank_hours)} rank-hours lost"
