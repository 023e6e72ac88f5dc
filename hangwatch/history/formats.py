"""The formats of `hangwatch history`. Scripts depend on the JSON's names."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from hangwatch.history.highlights import MOST_ROWS, Key, costliest, headline, rank_hours, worst
from hangwatch.history.page import history_html
from hangwatch.history.suspects import Standing, standings
from hangwatch.history.tally import Cost, Tally

SCHEMA = 1


def _commonest(costs: Mapping[Key, Cost]) -> list[tuple[Key, dict[str, float]]]:
    return [
        (key, {"count": cost.count, "lost_rank_hours": round(cost.rank_hours, 3)})
        for key, cost in sorted(costliest(costs), key=lambda item: -item[1].count)
    ]


def _json(tally: Tally) -> str:
    def standing(each: Standing) -> dict[str, object]:
        fields = each._asdict() | {"expected": round(each.expected, 2)}
        return {name: value for name, value in fields.items() if value != ""}

    hosts, gpus = standings(tally)
    document = {
        "schema": SCHEMA,
        "runs": tally.runs,
        "incidents": tally.incidents,
        "lost_rank_hours": round(tally.lost_rank_hours, 3),
        "causes": [
            {"kind": kind, "cause": cause, **cost}
            for (kind, cause), cost in _commonest(tally.causes)
        ],
        "places": [
            {"file": file, "line": line, "function": function, **cost}
            for (file, line, function), cost in _commonest(tally.places)
        ],
        "hosts": list(map(standing, hosts)),
        "gpus": list(map(standing, gpus)),
    }
    return json.dumps(document) + "\n"


def _hosts(tally: Tally) -> str:
    names = (each.host for found in standings(tally) for each in found if each.suspect)
    # A shell reads this, and a run folder may have come from anywhere.
    return ",".join(sorted({n for n in names if re.fullmatch(r"\w[\w.-]*", n, re.ASCII)})) + "\n"


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yields numbers aligned to the right, and the last column as it is."""
    if rows:
        widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
        yield ""
        for *numbers, last in (heads, *rows):
            yield "  ".join((*map(str.rjust, numbers, widths), last))


def _text(tally: Tally) -> str:
    def costs(names: Mapping[str, Cost]) -> list[tuple[str, str, str]]:
        ordered = costliest(names)[:MOST_ROWS]
        return [(rank_hours(cost.rank_hours), f"{cost.count:,}", name) for name, cost in ordered]

    causes = {f"{cause} ({kind})": cost for (kind, cause), cost in tally.causes.items()}
    places = {"{}:{} in {}".format(*place): cost for place, cost in tally.places.items()}
    lines = [headline(tally)]
    lines += _table(("Rank-hours", "Incidents", "Cause"), costs(causes))
    lines += _table(("Rank-hours", "Incidents", "Line"), costs(places))
    for name, found in zip(("Host", "GPU"), standings(tally), strict=True):
        rows = [
            (
                *(f"{count:,}" for count in (each.runs, each.blamed, each.own)),
                f"{each.expected:,.1f}",
                f"{each.host} {each.gpu}".rstrip() + "  SUSPECT" * each.suspect,
            )
            for each in worst(found)
        ]
        lines += _table(("Runs", "Blamed", "Maybe its own", "Expected", name), rows)
    if suspects := _hosts(tally).strip():
        lines += "", f"Next: have these checked, and meanwhile use sbatch --exclude={suspects}"
    elif tally.blames:
        lines += "", "No host is blamed more often than its share of the runs explains."
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Tally], str]] = {
    "text": _text,
    "json": _json,
    "html": history_html,
    "hosts": _hosts,
}
