"""Sets of ranks written as ranges, such as `0-4,6-63`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

MAX_RANKS = 1 << 20

_PART = re.compile(r"(\d{1,7})(?:-(\d{0,7}))?((?:x\d{1,7}\+\d{1,7}){0,20})")
_REPEAT = re.compile(r"x(\d+)\+(\d+)")


def format_ranges(ranks: Iterable[int], most: int | None = None) -> str:
    """Writes ranks as ranges, such as `0-4,6`. Ranges past `most` are left out, to fit a line."""
    parts: list[str] = []
    for first, last in _runs(sorted(set(ranks))):
        if len(parts) == most:
            parts.append("...")
            break
        parts.append(str(first) if first == last else f"{first}-{last}")
    return ",".join(parts)


def _runs(ordered: list[int]) -> Iterator[tuple[int, int]]:
    if not ordered:
        return
    first = last = ordered[0]
    for rank in ordered:
        if rank > last + 1:
            yield first, last
            first = rank
        last = rank
    yield first, last


@lru_cache(maxsize=4096)
def parse_ranges(text: str) -> frozenset[int]:
    """Returns the ranks in a text such as `0-4,6`, or in the folded form of probe/members.py.

    What cannot be read is left out: the text comes from a process that may be corrupt.
    """
    ranks: set[int] = set()
    budget = MAX_RANKS
    for part in text.split(","):
        if not (match := _PART.fullmatch(part)):
            continue
        span: Sequence[int] = range(int(match[1]), int(match[2] or match[1]) + 1)
        for count, stride in _REPEAT.findall(match[3]):
            if not 0 < len(span) * int(count) <= budget:
                return frozenset(ranks)
            span = [rank + at * int(stride) for at in range(int(count)) for rank in span]
        budget -= len(span)
        if budget < 0:
            break
        ranks.update(span)
    return frozenset(ranks)


def name_ranks(ranks: Iterable[int]) -> str:
    """Returns `rank 5`, `ranks 0-4,6`, or `512 ranks (0,2,4,...)` when the list would be long."""
    distinct = set(ranks)
    text = format_ranges(distinct, most=6)
    if text.endswith("..."):
        return f"{len(distinct):,} ranks ({text})"
    return f"rank {text}" if len(distinct) == 1 else f"ranks {text}"
