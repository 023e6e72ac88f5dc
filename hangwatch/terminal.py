"""What hangwatch says goes to stderr, as plain text."""

import os
import re
from contextlib import suppress

# Control characters, and those that reorder a line, could make a name look like something else.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(line: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), line)


def write(text: str) -> None:
    """In one piece, so that it is not interleaved with the job's output. It never fails."""
    with suppress(OSError):
        data = text.encode(errors="replace")
        while data:
            data = data[os.write(2, data) :]


def say(line: str) -> None:
    write(f"hangwatch: {printable(line)}\n")
