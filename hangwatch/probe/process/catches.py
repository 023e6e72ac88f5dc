"""Records what the user's own `except` clauses catch, through sys.monitoring (Python 3.12).

Its events for exceptions cannot be turned off by place, so they would tax every exception in the
process, and an error in their callback would skip the job's `finally`. So this asks for line
events, and keeps only those of `except` lines, each until it has shown itself to be routine.
"""

from __future__ import annotations

import sys

from ..code import is_library
from ..flightlog import layout, sites
from ..flightlog.writer import log
from ..wrapping import around, replace
from .exits import head_of, message_of
from .guard import safely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

_TOOL = 4  # Python sets aside 0, 1, 2 and 5, and others count upwards to find a free one
_MOST_CATCHES = 16
_LONGEST_MESSAGE = 300

_monitoring: Any = getattr(sys, "monitoring", None)
_holds_tool = False
_has_given_way = False
_modules: set[str] = set()
_watched: dict[int, tuple[CodeType, set[int]]] = {}  # by id, with the lines of its clauses
_counts: dict[tuple[int, int], int] = {}
_latest: dict[tuple[int, int], list[object]] = {}


def fields(error: BaseException, count: int) -> list[object]:
    """Returns the count, type, message and the user's innermost line, as fields of a note."""
    place: tuple[object, ...] = "", 0, ""
    traceback = error.__traceback__
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if not is_library(code.co_filename):
            place = code.co_filename, traceback.tb_lineno, code.co_name
        traceback = traceback.tb_next
    message = message_of(error)
    if len(message) > _LONGEST_MESSAGE:
        message = head_of(message, _LONGEST_MESSAGE)
    return [count, type(error).__name__, message, *place]


def _place(frame: FrameType | None) -> tuple[object, ...]:
    return (
        (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else ("", 0, "")
    )


def _note(frame: FrameType, line: int) -> bool:
    """Records that a clause is tried. Says whether it is still worth watching."""
    _, error, traceback = sys.exc_info()
    if error is None or traceback is None or traceback.tb_frame is not frame:
        return False  # the line has other code on it too
    key = id(frame.f_code), line
    count = _counts[key] = _counts.get(key, 0) + 1
    _latest.pop(key, None)
    _latest[key] = [*fields(error, count), traceback.tb_lineno, *_place(frame)]
    _latest[key] += _place(frame.f_back)
    rows = list(_latest.values())[-_MOST_CATCHES:]
    log.note(layout.NOTE_CATCHES, *(field for row in rows for field in row))
    return count < layout.ROUTINE


def _on_line(code: CodeType, line: int) -> object:
    entry = _watched.get(id(code))
    try:
        if entry and line in entry[1] and safely(_note, sys._getframe(1), line):
            return None
    except RecursionError:
        pass
    return _monitoring.DISABLE


def _clause_lines(code: Any) -> set[int]:
    """Returns the line of the first `except` of each `try`, which every exception passes."""
    from opcode import opmap

    names = code.co_code[::2]
    lines = [position[0] for position in code.co_positions()]
    found = set()
    for at, name in enumerate(names[:-1]):
        if name == opmap["PUSH_EXC_INFO"]:
            is_bare = names[at + 1] == opmap["POP_TOP"]
            match = names.find(opmap["CHECK_EXC_MATCH"], at)
            if is_bare or (match > 0 and lines[match] == lines[at + 1]):
                found.add(lines[at + 1])
    return found


def _watch(code: Any) -> None:
    if id(code) in _watched or is_library(code.co_filename):
        return
    lines = _clause_lines(code) if code.co_exceptiontable else set()
    _watched[id(code)] = code, lines
    if lines:
        _monitoring.set_local_events(_TOOL, code, _monitoring.events.LINE)
    for constant in code.co_consts:
        if type(constant) is type(code):
            _watch(constant)


def _watch_members(members: Any, depth: int = 0) -> None:
    """Goes by types alone: to ask an object of the job's for an attribute would run its code."""
    for member in list(members.values()):
        kind = type(member)
        if kind is type(_watch):
            _watch(member.__code__)
        if kind in (type(_watch), staticmethod, classmethod) or issubclass(kind, type):
            own = type.__dict__["__dict__"].__get__(member) if issubclass(kind, type) else None
            if depth < 2:  # a module's class, its method, and what that one wraps
                inner = {"": getattr(member, "__wrapped__", None)} if own is None else own
                _watch_members(inner, depth + 1)


def _watch_new_code() -> None:
    global _holds_tool
    if not _holds_tool:
        if _has_given_way or _monitoring.get_tool(_TOOL) is not None:
            return
        try:
            _monitoring.use_tool_id.__wrapped__(_TOOL, "hangwatch")
        except ValueError:  # another thread was quicker
            return
        _monitoring.register_callback(_TOOL, _monitoring.events.LINE, _on_line)
        _holds_tool = True
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>":  # which has all of its functions, made or not
            _watch(frame.f_code)
        frame = frame.f_back
    for name in sys.modules.copy().keys() - _modules:
        _modules.add(name)
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        if type(file) is str and not is_library(file):
            _watch_members(vars(module))


def _give_way(_caller: object, args: tuple[object, ...], _kwargs: object) -> None:
    global _holds_tool, _has_given_way
    if args[:1] == (_TOOL,):
        _has_given_way = True
        if _holds_tool:
            _holds_tool = False
            for code, lines in list(_watched.values()):
                if lines:
                    _monitoring.set_local_events(_TOOL, code, 0)
            _monitoring.register_callback(_TOOL, _monitoring.events.LINE, None)
            _monitoring.free_tool_id(_TOOL)


def install() -> None:
    replace(_monitoring, "use_tool_id", around(_monitoring.use_tool_id, _give_way, lambda *_: None))
    sites.at_new_site.append(_watch_new_code)
