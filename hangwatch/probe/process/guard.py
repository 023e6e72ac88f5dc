"""Keeps the probe's own failures away from the job."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from ..flightlog import layout
from ..flightlog.writer import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_warnings: list[str] = []
_handler_codes: set[object] = set()


def warn(message: str) -> None:
    """Leaves a warning in the flight log, which the coordinator prints once for all ranks."""
    if message not in _warnings:
        _warnings.append(message)
        log.note(layout.NOTE_WARNINGS, *_warnings)


def note_handler(handler: Any) -> None:
    """Remembers a signal's handler, which may put another in its place before it raises."""
    function = getattr(handler, "func", handler)
    _handler_codes.add(getattr(function, "__code__", None))
    _handler_codes.add(getattr(type(function).__call__, "__code__", None))


def is_the_jobs(error: BaseException) -> bool:
    """Says whether a signal handler raised this while the probe happened to be running."""
    for number in range(1, _signal.NSIG):  # some may have been set before the probe began
        note_handler(_signal.getsignal(number))
    traceback = error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code in _handler_codes:
            return True
        traceback = traceback.tb_next
    return False


def _reason(error: Exception) -> str:
    import errno

    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        root = str(error.filename).rpartition("/hangwatch-")[0]
        return f"{root} is full: free {layout.FILE_BYTES / 1e6:.1f} MB a rank there, or enlarge it"
    return f"{type(error).__name__}: {error}"


def failed(error: Exception) -> None:
    """Turns the probe off. The rank is then watched from outside."""
    if is_the_jobs(error):
        log.abandon()
        raise error
    if log.on:
        log.turn_off()
        message = f"the probe turned itself off ({_reason(error)})"
        if log.words[layout.AT_MAGIC] and log.path:  # or else no agent reads the log
            warn(message)
        else:
            try:
                os.write(2, f"hangwatch: {message}; the job goes on\n".encode(errors="replace"))
            except OSError:
                pass


def safely(function: Callable[..., Any], *args: Any) -> Any:
    """Calls the probe's own code. Returns None if the probe is off, or this call turns it off."""
    if log.on:
        try:
            return function(*args)
        except Exception as error:
            failed(error)
    return None


def hide_frame(error: BaseException) -> None:
    """Takes the calling wrapper out of the traceback that it is about to pass on."""
    traceback = error.__traceback__
    if traceback and traceback.tb_frame is sys._getframe(1):
        error.__traceback__ = traceback.tb_next
