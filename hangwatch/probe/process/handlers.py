"""Records who has set each signal's handler, and that one has taken a request to end.

A rank that saves on SIGTERM and leaves looks from outside like one that has finished.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import sys
from time import monotonic_ns

from .. import code
from ..flightlog import layout
from ..flightlog.writer import log
from ..wrapping import look_like, replace
from .guard import hide_frame, note_handler, safely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_REQUESTS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM)
_HIGHEST = 63  # that a signed word has a bit for


class _Noted:
    """Stands before a handler. Python looks `__call__` up first, so it is in no stack."""

    def __init__(self, number: int, handler: Any) -> None:
        self.number, self.handler = number, handler

    @property
    def __call__(self) -> Any:
        if log.on:
            log.words[layout.AT_HANDLED_SIGNAL] = self.number
            log.words[layout.AT_HANDLED_TIME] = monotonic_ns()
        return self.handler


def _own(handler: Any) -> Any:
    return handler.handler if type(handler) is _Noted else handler


def _note_setter(frame: FrameType, number: int, handler: Any) -> None:
    """Notes whether a handler is the user's or a library's, which /proc does not say."""
    caller = frame.f_back
    if caller and caller.f_globals.get("__name__") == "signal":
        caller = caller.f_back
    if not (log.on and callable(handler) and 0 < number <= _HIGHEST):
        return
    files = [caller.f_code.co_filename] if caller else []
    if type(handler).__name__ in ("function", "method") and hasattr(handler, "__code__"):
        files.append(handler.__code__.co_filename)
    at = layout.AT_LIBRARY_SIGNALS if all(map(code.is_library, files)) else layout.AT_OWN_SIGNALS
    # No bit is ever cleared: a library that takes a signal over may call the handler that it found.
    log.words[at] |= 1 << number - 1


def install() -> None:
    set_handler, get_handler = _signal.signal, _signal.getsignal

    def signal(*args: Any, **kwargs: Any) -> Any:
        if (
            len(args) == 2
            and isinstance(args[0], int)
            and args[1] is not _signal.default_int_handler
        ):
            number, handler = args
            safely(note_handler, handler)
            safely(_note_setter, sys._getframe(), number, handler)
            if number in _REQUESTS and callable(handler):
                args = number, _Noted(int(number), handler)
        try:
            return _own(set_handler(*args, **kwargs))
        except BaseException as error:
            hide_frame(error)
            raise

    def getsignal(*args: Any, **kwargs: Any) -> Any:
        try:
            return _own(get_handler(*args, **kwargs))
        except BaseException as error:
            hide_frame(error)
            raise

    replace(_signal, "signal", look_like(set_handler, signal))
    replace(_signal, "getsignal", look_like(get_handler, getsignal))
