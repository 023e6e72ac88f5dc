"""Tells which version of hangwatch wrote a flight log, from its first word."""

import sys
from pathlib import Path

from hangwatch import versions
from hangwatch.probe.flightlog import layout

_NAME = b"hangw"
_UNSTATED = b"at\x01"


def other_version(path: Path) -> str:
    """Returns the version of the log's probe if that is not ours, and otherwise nothing."""
    with path.open("rb") as file:
        magic = int.from_bytes(file.read(8), sys.byteorder)
    word = magic.to_bytes(8, "big")
    if magic == layout.MAGIC or not word.startswith(_NAME):
        return ""
    numbers = word.removeprefix(_NAME)
    return versions.UNSTATED if numbers == _UNSTATED else ".".join(map(str, numbers))
