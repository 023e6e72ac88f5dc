"""Records how the rank ends. By the time it hangs in MPI_Finalize, py-spy can read nothing."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import os
import sys
from time import monotonic_ns

from . import layout
from .guard import hide_frame, safely
from .log import log
from .sites import describe
from .wrapping import look_like

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any, Callable

# Ignored by default, so it cannot kill a rank whose interpreter has already been finalized.
DUMP_SIGNAL = _signal.SIGURG
_LONGEST_MESSAGE = 2000

at_exit: list[Callable[[], None]] = []  # adapters' last words
_fault_file = -1
_armed = False
_last_exit_call: list[object] = []


def _failure(error: BaseException, traceback: TracebackType | None, thread: str) -> list[object]:
    frames: list[object] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        frames[:0] = (code.co_filename, traceback.tb_lineno, code.co_name)
        traceback = traceback.tb_next
    try:
        message = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        message = ""
    return [monotonic_ns(), type(error).__name__, message, thread, *frames]


def record_failure(error: BaseException, traceback: TracebackType | None) -> None:
    log.note(layout.NOTE_FAILURE, *_failure(error, traceback, ""))


def record_exit(status: object, frame: FrameType | None) -> None:
    """For an exit that runs no exit handlers."""
    log.note(layout.NOTE_EXIT, monotonic_ns(), status, *describe(frame))
    log.words[layout.AT_EXITED] = monotonic_ns()


def _on_exit() -> None:
    # The program may have replaced sys.excepthook. Python sets these whichever hook ran.
    error = getattr(sys, "last_value", None)
    if error is not None and _raised_to_the_top(getattr(sys, "last_traceback", None)):
        if not log.has_note(layout.NOTE_FAILURE):
            record_failure(error, sys.last_traceback)
    elif _last_exit_call:
        log.note(layout.NOTE_EXIT, *_last_exit_call)
    for function in at_exit:
        function()
    log.words[layout.AT_EXITED] = log.words[layout.AT_EXITED] or monotonic_ns()


def _raised_to_the_top(traceback: TracebackType | None) -> bool:
    """pytest and IPython set `sys.last_value` too, for exceptions that they caught."""
    if traceback is None or hasattr(sys, "ps1"):
        return False
    frame = traceback.tb_frame
    return frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")


def install() -> None:
    hook, exit_, hard_exit = sys.excepthook, sys.exit, os._exit

    def excepthook(kind: Any, error: Any, traceback: Any) -> Any:
        if _raised_to_the_top(traceback):
            safely(record_failure, error, traceback)
        return hook(kind, error, traceback)

    def exit(status: Any = None, /) -> Any:
        # SystemExit may yet be caught, so the agent believes this only if nothing follows it.
        code = status if isinstance(status, int) else int(status is not None)
        _last_exit_call[:] = [monotonic_ns(), int(code), *describe(sys._getframe().f_back)]
        try:
            exit_(status)
        except SystemExit as error:
            hide_frame(error)
            raise

    def _exit(status: int) -> Any:
        safely(record_exit, status, sys._getframe().f_back)
        hard_exit(status)

    sys.excepthook = excepthook
    sys.exit = look_like(exit_, exit)
    os._exit = look_like(hard_exit, _exit)
    os._exit.__module__ = "os"  # where pickle will look for it
    atexit.register(safely, _on_exit)


def watch_threads(threading: Any) -> None:
    hook = threading.excepthook

    def record(args: Any) -> None:
        if args.exc_value is not None and args.exc_type is not SystemExit:
            name = getattr(args.thread, "name", "?")
            log.note(
                layout.NOTE_THREAD_FAILURE, *_failure(args.exc_value, args.exc_traceback, name)
            )

    def excepthook(args: Any) -> Any:
        safely(record, args)
        return hook(args)

    threading.excepthook = excepthook


def _open_beside_log(suffix: str) -> int:
    path = log.path[: -len(layout.LOG_SUFFIX)] + suffix
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def open_fault_files() -> None:
    global _fault_file
    _fault_file = _open_beside_log(layout.FAULT_SUFFIX)
    if _signal.getsignal(DUMP_SIGNAL) == _signal.SIG_DFL:
        faulthandler.register(DUMP_SIGNAL, _open_beside_log(layout.DUMP_SUFFIX), all_threads=True)
        log.flag(layout.DUMPS_ON_SIGNAL)
    arm_faulthandler()


def arm_faulthandler() -> None:
    global _armed
    if _fault_file >= 0 and not faulthandler.is_enabled():
        # The signal may strike a thread that runs no Python, such as Horovod's.
        faulthandler.enable(_fault_file, all_threads=True)
        _armed = True


def disarm_faulthandler() -> None:
    """Open MPI sets up its own native backtrace only for signals that have no handler yet."""
    global _armed
    if _armed:
        faulthandler.disable()
        _armed = False


def after_fork() -> None:
    """A child's crash is not the rank's."""
    global _fault_file
    disarm_faulthandler()
    _fault_file = -1
