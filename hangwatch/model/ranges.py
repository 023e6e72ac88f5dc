"""Sets of ranks written as ranges, such as `0-4,6-63`."""

from collections.abc import Iterable
from functools import lru_cache

MAX_RANKS = 1 << 20


def format_ranges(ranks: Iterable[int], most: int | None = None) -> str:
    """With `most`, ranges past that many are left out, so that the text fits a line."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and rank == runs[-1][1] + 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    if most is not None and len(parts) > most:
        parts[most:] = ["..."]
    return ",".join(parts)


@lru_cache(maxsize=4096)
def parse_ranges(text: str) -> frozenset[int]:
    """What cannot be read is left out: the text comes from a process that may be corrupt."""
    ranks: set[int] = set()
    budget = MAX_RANKS
    for part in text.split(","):
        first, _, last = part.partition("-")
        last = last or first
        if first.isdecimal() and last.isdecimal() and len(first) < 8 and len(last) < 8:
            span = range(int(first), int(last) + 1)
            budget -= len(span)
            if budget < 0:
                break
            ranks.update(span)
    return frozenset(ranks)


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 5`, `ranks 0-4,6`, or `512 ranks (0,2,4,...)` when the list would be long."""
    distinct = set(ranks)
    text = format_ranges(distinct, most=6)
    if text.endswith("..."):
        return f"{len(distinct):,} ranks ({text})"
    return f"rank {text}" if len(distinct) == 1 else f"ranks {text}"
