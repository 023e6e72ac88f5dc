"""Finds the line of the user's code from which a library was called."""

from __future__ import annotations

from sys import exc_info

from ..code import both_ends, is_library
from ..native import compiled
from ..process.guard import is_the_jobs
from . import layout
from .writer import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Callable

# Keyed by id, since hashing a code object takes longer than the whole rest of a call.
# None stands for library code.
sites_by_code: dict[int, dict[int, int] | None] = {}
_kept: list[CodeType] = []  # so that no id is used twice
_MOST_CODE_OBJECTS = 20_000  # a program that calls exec in a loop makes new ones for ever
_STACK_BYTES = layout.NOTE_SIZE - 6000  # an exception's message has the rest of the note

while_handling: list[Callable[[], None]] = []  # run at each call made while handling an exception
at_new_site: list[Callable[[], None]] = []


def note_handling() -> None:
    for function in while_handling:
        function()


def site_of(frame: FrameType | None) -> int:
    """Returns the position in the log of the innermost call site in the user's code.

    The first entry stands for an unknown site.
    """
    if exc_info()[0] is not None:
        note_handling()
    while frame is not None:
        if site := _site_at(frame):
            return site
        frame = frame.f_back
    return layout.SITES


def _site_at(frame: FrameType) -> int:
    """Returns the position of the frame's own call site, or 0 if that is in a library."""
    code = frame.f_code
    try:
        sites = sites_by_code[id(code)]
    except KeyError:
        if len(_kept) >= _MOST_CODE_OBJECTS:
            sites_by_code.clear()
            _kept.clear()
        _kept.append(code)
        sites = sites_by_code[id(code)] = None if is_library(code.co_filename) else {}
    if sites is None:
        return 0
    try:
        return sites[frame.f_lasti]
    except KeyError:
        site = sites[frame.f_lasti] = _add(code.co_filename, frame.f_lineno, code.co_name)
        return site


if compiled.module:
    compiled.module.lend(_site_at, note_handling, is_the_jobs)
    site_of = compiled.module.site_of


def _add(file: str, line: int, function: str) -> int:
    used = log.take(layout.AT_SITES_USED, 1, layout.SITE_COUNT - 1)
    if used is None:
        return layout.SITES
    site = layout.SITES + (used + 1) * layout.SITE_WORDS
    log.words[site] = log.intern(file, line, function)
    for hook in at_new_site:
        hook()
    return site


def describe(frame: FrameType | None) -> list[object]:
    """Returns the file, line and function of each frame, innermost first, as fields of a note."""
    places = []
    while frame is not None:
        places.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return stack_fields(places)


def stack_fields(places: list[tuple[str, int, str]]) -> list[object]:
    """Returns as much of both ends of a stack as fits a note."""
    files = [place[0] for place in places]
    fields: list[object] = []
    for end in (100, 70, 50, 35, 25, 10, 1):
        fields.clear()
        for at in both_ends(files, end):
            fields += places[at] if isinstance(at, int) else ("", 0, at)
        if len(" ".join(map(str, fields)).encode("utf-8", "backslashreplace")) <= _STACK_BYTES:
            break
    return fields
