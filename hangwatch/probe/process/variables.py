"""Records the fingerprint of each variable and option, by which the agent knows its secrets.

/proc shows none that the program sets, and none at all once the rank has died. The values
themselves stay out of the flight log, which can outlast the job.
"""

from __future__ import annotations

import os
import sys

from ..flightlog import layout
from ..flightlog.writer import log
from ..launchers import command_of
from ..wrapping import around, replace

_PRIME = 2_654_435_761  # too small a number to give a value away
_SHORTEST, _LONGEST = 6, 4096
_MOST_NAMES, _MOST_VALUES = 512, 4  # a secret that has been replaced is still one

_known: dict[str, list[str]] = {}  # by name, with the latest last


def fingerprint(value: bytes) -> int:
    return int.from_bytes(value, "big") % _PRIME


def _remember(name: str | bytes, value: str | bytes) -> bool:
    """Tells whether it is news."""
    name, data = os.fsdecode(name), os.fsencode(value).strip()
    if not _SHORTEST <= len(data) <= _LONGEST:
        return False
    entry = f"{len(data)} {fingerprint(data)} {name}"
    if entry in _known.get(name, ()):
        return False
    _known[name] = [*_known.pop(name, ()), entry][-_MOST_VALUES:]
    if len(_known) > _MOST_NAMES:
        _known.pop(list(_known)[0], None)  # noqa: RUF015 (another thread may be setting one)
    return True


def note() -> None:
    latest_first = list(_known.values())[::-1]  # since a note that is too long loses its end
    log.note(layout.NOTE_VARIABLES, *(entry for entries in latest_first for entry in entries))


def _after(args: tuple[str, str], _result: object, succeeded: bool) -> None:
    if succeeded and _remember(*args):
        note()


def install() -> None:
    for variable in os.environb.items():
        _remember(*variable)
    words = command_of(os.getpid())
    for word, following in zip(words, [*words[1:], ""]):
        name, equals, value = word.partition("=")
        if equals or word.startswith("-"):
            _remember(name[-64:], value if equals else following)
    replace(os, "putenv", around(os.putenv, lambda _caller, args, _kwargs: args, _after))
    if sys.version_info < (3, 9):  # each of these keeps the function that it was made with
        os.environ.putenv = os.environb.putenv = os.putenv
