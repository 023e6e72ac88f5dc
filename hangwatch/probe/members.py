"""Writes a communicator's members in space that does not grow with the job.

The plain form is ranges, such as `0-1,8-9,16-17`. In the folded form a range is followed by
`xCOUNT+STRIDE` for each way in which it repeats: `0-1x3+8`. Any group of a device mesh is then one
short part.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable

_FEWEST_FOLDED = 16  # ranges; fewer are easier to read as they are


def plain(members: Iterable[int]) -> str:
    """Returns the plain form, without the negative members, which are outside the job."""
    if isinstance(members, range) and members.step == 1:
        return f"{members[0]}-{members[-1]}"
    known = {member for member in members if member >= 0}
    firsts = sorted(member for member in known if member - 1 not in known)
    lasts = sorted(member for member in known if member + 1 not in known)
    return ",".join(f"{first}-{last}" for first, last in zip(firsts, lasts))


def folded(text: str) -> str:
    """Returns the folded form of ranges that are in order, and any other text as it is."""
    if text.count(",") + 1 < _FEWEST_FOLDED:
        return text
    parts = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        last = last or first
        if not (first.isdecimal() and last.isdecimal() and len(first) < 8 and len(last) < 8):
            return text
        parts.append((int(first), int(last) - int(first), ""))
    while True:
        fewer = _fold_once(parts)
        if len(fewer) == len(parts):
            return ",".join(f"{first}-{first + span}{repeats}" for first, span, repeats in parts)
        parts = fewer


def _fold_once(parts: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """Joins neighbours that have one shape and are evenly spaced."""
    found, at = [], 0
    while at < len(parts):
        first, span, repeats = parts[at]
        stride = parts[at + 1][0] - first if at + 1 < len(parts) else 0
        count = 1
        while stride > 0 and parts[at + count : at + count + 1] == [
            (first + count * stride, span, repeats)
        ]:
            count += 1
        found.append((first, span, f"{repeats}x{count}+{stride}" if count > 1 else repeats))
        at += count
    return found
