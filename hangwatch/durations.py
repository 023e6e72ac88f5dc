"""Durations as people type and read them. Training scripts import this: Python 3.8 must run it."""

import re

_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_DURATION = re.compile(rf"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?", re.ASCII)
_UNITS = (86400, 3600, 60, 1)
_LONGEST = 10 * 365 * 86400  # still fits the flight log's 64-bit nanoseconds


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s`, `5m` or `1h30m`."""
    compact = text.strip().lower()
    match = _DURATION.fullmatch(compact + "s" if re.fullmatch(_NUMBER, compact) else compact)
    if not compact or not match:
        raise ValueError(f"{text!r} is not a duration; write it like 90, 90s, 5m or 1h30m")
    seconds = sum(float(match.group(at + 1) or 0) * unit for at, unit in enumerate(_UNITS))
    if seconds > _LONGEST:
        raise ValueError(f"{text!r} is longer than ten years; give a shorter duration")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 0.995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
