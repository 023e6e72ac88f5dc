"""Records how the rank ends. By the time it hangs in MPI_Finalize, py-spy can read nothing."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _sitebuiltins
import atexit
import faulthandler
import os
import sys
from time import monotonic_ns

from . import layout
from .code import is_library
from .guard import hide_frame, safely
from .log import log
from .sites import describe
from .wrapping import around, look_like

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any, Callable

# Ignored by default, so it cannot kill a rank whose interpreter has already been finalized.
DUMP_SIGNAL = _signal.SIGURG
_LONGEST_MESSAGE = 4000

at_exit: list[Callable[[], None]] = []  # adapters' last words
_fault_file = -1
_armed = False
_enable_faulthandler = faulthandler.enable
_last_exit_call: list[object] = []
_why_it_was_called: list[object] = []  # a failure, but for its time


def _failure(error: BaseException, traceback: TracebackType | None, thread: str) -> list[object]:
    frames: list[object] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        frames[:0] = (code.co_filename, traceback.tb_lineno, code.co_name)
        traceback = traceback.tb_next
    return [monotonic_ns(), type(error).__name__, _message(error), thread, *frames]


def _message(error: BaseException) -> str:
    try:
        text = str(error)
        if type(error.__cause__).__name__.endswith("RemoteTraceback"):  # from a pool of processes
            text = "Original " + str(error.__cause__).strip('\n"')
    except Exception:
        return ""
    if len(text) > _LONGEST_MESSAGE:  # a worker's traceback has its point at the end
        text = f"{text[: _LONGEST_MESSAGE // 4]} ...\n{text[-_LONGEST_MESSAGE * 3 // 4 :]}"
    return text.replace(layout.SEPARATOR, " ")


def record_failure(error: BaseException, traceback: TracebackType | None) -> None:
    log.note(layout.NOTE_FAILURE, *_failure(error, traceback, ""))


def record_exit(status: object, frame: FrameType | None) -> None:
    """For an exit that runs no exit handlers."""
    _remember_exit(status, frame)
    _note_exit()
    log.words[layout.AT_EXITED] = monotonic_ns()


def _remember_exit(status: object, frame: FrameType | None) -> None:
    """SystemExit may yet be caught, so the agent believes this only if nothing follows it."""
    code = int(status if isinstance(status, int) else status is not None)
    if _last_exit_call[1:2] == [code] and frame and "/multiprocessing/" in frame.f_code.co_filename:
        return  # it only passes on the status of its target
    frames = describe(frame)
    _last_exit_call[:] = [monotonic_ns(), code, *frames]
    _why_it_was_called.clear()
    _, error, traceback = sys.exc_info()
    if code and isinstance(error, Exception):  # `except: sys.exit(1)`, as in torch's spawn
        failure = _failure(error, traceback, "")[1:]
        if not all(is_library(str(file)) for file in failure[3::3]):  # as in argparse
            _why_it_was_called[:] = failure
    if isinstance(status, str) and not _why_it_was_called:
        _why_it_was_called[:] = ["SystemExit", _message(SystemExit(status)), "", *frames]


def _note_exit() -> None:
    if _why_it_was_called and not log.has_note(layout.NOTE_FAILURE):
        log.note(layout.NOTE_FAILURE, _last_exit_call[0], *_why_it_was_called)
    log.note(layout.NOTE_EXIT, *_last_exit_call)


def _on_exit() -> None:
    # The program may have replaced sys.excepthook. Python sets these whichever hook ran.
    error = getattr(sys, "last_value", None)
    if error is not None and _raised_to_the_top(getattr(sys, "last_traceback", None)):
        if not log.has_note(layout.NOTE_FAILURE):
            record_failure(error, sys.last_traceback)
    elif _last_exit_call:
        _note_exit()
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
    quit_ = _sitebuiltins.Quitter.__call__  # of the built-in exit and quit

    def excepthook(kind: Any, error: Any, traceback: Any) -> Any:
        if _raised_to_the_top(traceback):
            safely(record_failure, error, traceback)
        return hook(kind, error, traceback)

    def exit(status: Any = None, /) -> Any:
        safely(_remember_exit, status, sys._getframe().f_back)
        try:
            exit_(status)
        except SystemExit as error:
            hide_frame(error)
            raise

    def quit(self: Any, code: Any = None) -> Any:
        safely(_remember_exit, code, sys._getframe().f_back)
        try:
            quit_(self, code)
        except SystemExit as error:
            hide_frame(error)
            raise

    def _exit(status: int) -> Any:
        safely(record_exit, status, sys._getframe().f_back)
        hard_exit(status)

    sys.excepthook = excepthook
    sys.exit = look_like(exit_, exit)
    _sitebuiltins.Quitter.__call__ = look_like(quit_, quit)  # type: ignore[method-assign]
    os._exit = look_like(hard_exit, _exit)
    os._exit.__module__ = "os"  # where pickle will look for it
    faulthandler.enable = around(_enable_faulthandler, _give_up_faulthandler, lambda *_: None)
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


def _watch_multiprocessing() -> None:
    """It catches what a process's target raises, and prints that by `traceback.print_exc`."""
    if getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None) is None:
        return
    import traceback

    def before(caller: FrameType, *_args: object) -> None:
        _, error, frames = sys.exc_info()
        if error and caller.f_globals.get("__name__") == "multiprocessing.process":
            record_failure(error, frames)

    traceback.print_exc = around(traceback.print_exc, before, lambda *_: None)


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
    _watch_multiprocessing()


def arm_faulthandler() -> None:
    global _armed
    if _fault_file >= 0 and not faulthandler.is_enabled():
        # The signal may strike a thread that runs no Python, such as Horovod's.
        _enable_faulthandler(_fault_file, all_threads=True)
        _armed = True


def _give_up_faulthandler(*_: object) -> None:
    """It has one file, and the program wants that to be its own."""
    global _armed
    _armed = False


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
    _last_exit_call.clear()
    _fault_file = -1
