"""Finds the line of the user's code from which a library was called."""

from __future__ import annotations

from . import layout
from .code import is_library
from .log import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

# Keyed by id, since hashing a code object takes longer than the whole rest of a call.
# None stands for library code.
sites_by_code: dict[int, dict[int, int] | None] = {}
_kept: list[CodeType] = []  # so that no id is used twice
_MOST_CODE_OBJECTS = 20_000  # a program that calls exec in a loop makes new ones for ever


def site_of(frame: FrameType | None) -> int:
    """The position of the site's entry in the log. The first entry stands for an unknown site."""
    while frame is not None:
        code = frame.f_code
        try:
            sites = sites_by_code[id(code)]
        except KeyError:
            if len(_kept) >= _MOST_CODE_OBJECTS:
                sites_by_code.clear()
                _kept.clear()
            _kept.append(code)
            sites = sites_by_code[id(code)] = None if is_library(code.co_filename) else {}
        if sites is not None:
            try:
                return sites[frame.f_lasti]
            except KeyError:
                site = sites[frame.f_lasti] = _add(code.co_filename, frame.f_lineno, code.co_name)
                return site
        frame = frame.f_back
    return layout.SITES


def _add(file: str, line: int, function: str) -> int:
    used = log.words[layout.AT_SITES_USED] + 1
    if used >= layout.SITE_COUNT:
        return layout.SITES
    log.words[layout.AT_SITES_USED] = used
    site = layout.SITES + used * layout.SITE_WORDS
    log.words[site] = log.intern(file, line, function)
    return site


def describe(frame: FrameType | None) -> list[object]:
    """File, line and function of each frame, innermost first, as fields of a note."""
    fields: list[object] = []
    while frame is not None:
        fields += (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return fields
