"""The history as one HTML page. Positions are percentages, so its plots fit any width."""

from collections import Counter
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from hangwatch.history.highlights import MOST_ROWS, costliest, headline, rank_hours, worst
from hangwatch.history.suspects import standings
from hangwatch.history.tally import Tally
from hangwatch.report.html.page import render

_FEWEST_COLUMNS, _MOST_COLUMNS = 14, 90
_KINDS = ("hang", "crash", "slowdown")


class Block(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    kind: str
    title: str


class Calendar(NamedTuple):
    blocks: list[Block]
    first: date
    last: date
    days_each: int
    most: int


def _calendar(tally: Tally) -> Calendar | None:
    by_day: Counter[tuple[int, str]] = Counter()
    for (day, kind), count in tally.days.items():
        with suppress(ValueError):
            by_day[date.fromisoformat(day).toordinal(), kind] += count
    if not by_day:
        return None
    first, last = min(by_day)[0], max(by_day)[0]
    first = max(1, min(first, last - _FEWEST_COLUMNS + 1))
    each = (last - first) // _MOST_COLUMNS + 1
    counts: Counter[tuple[int, str]] = Counter()
    totals: Counter[int] = Counter()
    for (ordinal, kind), count in by_day.items():
        counts[(ordinal - first) // each, kind] += count
        totals[(ordinal - first) // each] += count
    width, most = 100 / (max(totals) + 1), max(totals.values())
    blocks, stacked = [], Counter[int]()
    for (column, kind), count in sorted(counts.items()):
        stacked[column] += count
        box = (column + 0.1) * width, 100 - 100 * stacked[column] / most, 0.8 * width
        title = f"{date.fromordinal(first + column * each)}: {count:,} {kind}"
        blocks.append(Block(*box, 100 * count / most, kind if kind in _KINDS else "", title))
    return Calendar(blocks, date.fromordinal(first), date.fromordinal(last), each, most)


def history_html(tally: Tally) -> str:
    return _history("history.html", tally)


def history_body(tally: Tally) -> str:
    """Returns the history for another page to hold."""
    return _history("tally.html", tally)


def _history(template: str, tally: Tally) -> str:
    hosts, gpus = map(worst, standings(tally))
    causes = [(f"{cause} ({kind})", cost) for (kind, cause), cost in costliest(tally.causes)]
    places = [("{}:{} in {}".format(*place), cost) for place, cost in costliest(tally.places)]
    return render(
        template,
        title=headline(tally),
        calendar=_calendar(tally),
        kinds=_KINDS,
        rank_hours=rank_hours,
        costs={"Causes": causes[:MOST_ROWS], "Lines": places[:MOST_ROWS]},
        machines={"Hosts": hosts, "GPUs": gpus},
    )
