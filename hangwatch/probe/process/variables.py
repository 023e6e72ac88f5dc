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
from ..settings import ANCESTOR_VARIABLE
from ..wrapping import around, replace
from .guard import is_the_jobs

_PRIME = 2_654_435_761  # too small a number to give a value away
_SHORTEST, _LONGEST = 6, 4096
_MOST_NAMES, _MOST_VALUES = 512, 4  # a secret that has been replaced is still one
_MOST_TOLD, _FULL_BYTES = 256, 1 << 18  # by one worker, and by all of a rank's

_known: dict[str, list[str]] = {}  # by name, with the latest last
_folder, _told = "", 0


def fingerprint(value: bytes) -> int:
    return int.from_bytes(value, "big") % _PRIME


def _remember(name: str | bytes, value: str | bytes) -> list[str]:
    """Returns the entries that are news."""
    name, data = os.fsdecode(name), os.fsencode(value).strip()
    user_and_password = data.partition(b"://")[2].rpartition(b"@")[0]  # of a URL
    password = user_and_password.partition(b":")[2]
    return _add(name, data) + _add(f"{name}_PASSWORD", password)


def _add(name: str, data: bytes) -> list[str]:
    if not _SHORTEST <= len(data) <= _LONGEST:
        return []
    entry = f"{len(data)} {fingerprint(data)} {name}"
    if entry in _known.get(name, ()):
        return []
    _known[name] = [*_known.pop(name, ()), entry][-_MOST_VALUES:]
    if len(_known) > _MOST_NAMES:
        _known.pop(list(_known)[0], None)  # noqa: RUF015 (another thread may be setting one)
    return [entry]


def note() -> None:
    latest_first = list(_known.values())[::-1]  # since a note that is too long loses its end
    log.note(layout.NOTE_VARIABLES, *(entry for entries in latest_first for entry in entries))


def _after(args: tuple[str, str], _result: object, succeeded: bool) -> None:
    if succeeded and (entries := _remember(*args)):
        note()
        _tell_rank(entries)


def _tell_rank(entries: list[str]) -> None:
    """Adds them beside the log of the rank above a worker, whose exception that raises again."""
    global _told
    told = os.environ.get(ANCESTOR_VARIABLE, "").split(" ", 3)
    if len(told) < 4 or told[2].partition("-")[0] == str(os.getpid()) or _told >= _MOST_TOLD:
        return
    _told += 1
    try:
        path = f"{_folder}/{told[2]}{layout.VARIABLES_SUFFIX}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        try:
            earlier = os.read(descriptor, _FULL_BYTES)
            data = os.fsencode("".join(entry + layout.SEPARATOR for entry in entries))
            if len(earlier) < _FULL_BYTES and data not in earlier:
                os.write(descriptor, data)
        finally:
            os.close(descriptor)
    except OSError as error:  # the run may be over
        if is_the_jobs(error):
            raise


def install(folder: str) -> None:
    global _folder
    _folder = folder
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
