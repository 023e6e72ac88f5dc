"""Records that the rank's own handler has taken a request to end.

A rank that saves on SIGTERM and leaves looks from outside like one that has finished.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from time import monotonic_ns

from ..flightlog import layout
from ..flightlog.writer import log
from ..wrapping import look_like, replace
from .guard import hide_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REQUESTS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM)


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


def install() -> None:
    set_handler, get_handler = _signal.signal, _signal.getsignal

    def signal(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and isinstance(args[0], int) and args[0] in _REQUESTS:
            number, handler = args
            if callable(handler) and handler is not _signal.default_int_handler:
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
