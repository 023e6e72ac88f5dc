"""Records how the rank ends. By the time it hangs in MPI_Finalize, py-spy can read nothing."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from time import monotonic_ns

from ..code import is_library
from ..flightlog import layout
from ..flightlog.sites import describe, stack_fields
from ..flightlog.writer import log
from ..wrapping import around, look_like, replace, replace_method, stand_in, types_changed
from .guard import hide_frame, safely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any, Callable

_LONGEST_MESSAGE = 4000

at_exit: list[Callable[[], None]] = []  # adapters' last words
_last_exit_call: list[object] = []
_why_it_was_called: list[object] = []  # a failure, but for its time


def _frames(traceback: TracebackType | None) -> list[object]:
    places = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if code.co_filename != __file__:
            places.append((code.co_filename, traceback.tb_lineno, code.co_name))
        traceback = traceback.tb_next
    return stack_fields(places[::-1])


def _failure(error: BaseException, traceback: TracebackType | None, thread: str) -> list[object]:
    return [monotonic_ns(), type(error).__name__, message_of(error), thread, *_frames(traceback)]


def message_of(error: BaseException) -> str:
    try:
        text = str(error)
        if type(error.__cause__).__name__.endswith("RemoteTraceback"):  # from a pool of processes
            text = "Original " + str(error.__cause__).strip('\n"')
    except Exception:
        return ""
    if len(text) > _LONGEST_MESSAGE:  # a worker's traceback has its point at the end
        text = (
            f"{head_of(text, _LONGEST_MESSAGE // 4)}\n{_tail_of(text, _LONGEST_MESSAGE * 3 // 4)}"
        )
    return text.replace(layout.SEPARATOR, " ")


def head_of(text: str, length: int) -> str:
    """Cuts between words, since half a secret would escape redaction."""
    head = text[:length]
    return head[: max(0, *map(head.rfind, " \n,"))] + " ..."


def _tail_of(text: str, length: int) -> str:
    """Leaves out the first words too, which may be a secret whose name has been cut off."""
    tail = text[-length:]
    if 0 <= tail.find("\n") < length // 2:
        return tail.partition("\n")[2]
    return tail.split("," if " " not in tail else " ", 3)[-1]


def record_failure(error: BaseException, traceback: TracebackType | None) -> None:
    log.note(layout.NOTE_FAILURE, *_failure(error, traceback, ""))


def record_aside(note: int, error: BaseException, thread: str) -> None:
    """Records an exception that ended some work beside the main thread's."""
    log.note(note, *_failure(error, error.__traceback__, thread))


def record_exit(status: object, frame: FrameType | None) -> None:
    """Records an exit that runs no exit handlers."""
    _remember_exit(status, describe(frame), sys.exc_info()[1])
    _note_exit()
    log.words[layout.AT_EXITED] = monotonic_ns()


def _remember_exit(status: object, frames: list[object], error: BaseException | None) -> None:
    """Keeps an exit's status and place. `error` is the exception that was being handled."""
    code = int(status if isinstance(status, int) else status is not None)
    if _last_exit_call[1:2] == [code] and frames and "/multiprocessing/" in str(frames[0]):
        return  # it only passes on the status of its target
    _last_exit_call[:] = [monotonic_ns(), code, *frames]
    _why_it_was_called.clear()
    if code and isinstance(error, Exception):  # `except: sys.exit(1)`, as in torch's spawn
        failure = _failure(error, error.__traceback__, "")[1:]
        if not all(is_library(str(file)) for file in failure[3::3]):  # as in argparse
            _why_it_was_called[:] = failure
    if isinstance(status, str) and not _why_it_was_called:
        _why_it_was_called[:] = ["SystemExit", message_of(SystemExit(status)), "", *frames]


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
    """Says whether nothing caught the exception. pytest and IPython report caught ones too."""
    if traceback is None or hasattr(sys, "ps1"):
        return False
    frame = traceback.tb_frame
    return frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")


def _newest_uncaught_traceback() -> TracebackType | None:
    """Finds what Python before 3.12 keeps apart from an exception that nothing has caught."""
    for generation in range(3):
        for found in reversed(gc.get_objects(generation)):
            if type(found).__name__ == "traceback" and _raised_to_the_top(found):
                return found  # type: ignore[no-any-return]
    return None


def _watch_system_exit() -> None:
    """Records a SystemExit when its `code` is read to make an exit status of it.

    No hook is called for it, and exit handlers run after it has been cleared.
    """
    member = vars(SystemExit)["code"]

    def record(error: SystemExit, status: object, reader: FrameType | None) -> None:
        if reader is None or "/multiprocessing/" in reader.f_code.co_filename:
            is_whole = reader or sys.version_info >= (3, 12)
            traceback = error.__traceback__ if is_whole else _newest_uncaught_traceback()
            _remember_exit(status, _frames(traceback), error.__context__)

    def get(error: SystemExit | None, _owner: object = None) -> Any:
        if error is None:
            return watched
        status = member.__get__(error)
        safely(record, error, status, sys._getframe(1).f_back)
        return status

    def put(descriptor: object) -> None:
        replace_method(SystemExit, "code", descriptor)
        types_changed(SystemExit)

    watched = stand_in(member, __get__=get, __set__=member.__set__, __delete__=member.__delete__)
    put(watched)
    atexit.register(put, member)  # the type outlives this interpreter


def install() -> None:
    hook, exit_, hard_exit = sys.excepthook, sys.exit, os._exit

    def excepthook(kind: Any, error: Any, traceback: Any, /) -> Any:
        if _raised_to_the_top(traceback):
            safely(record_failure, error, traceback)
        return hook(kind, error, traceback)

    def exit(*args: Any, **kwargs: Any) -> Any:
        try:
            exit_(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise

    def _exit(status: int) -> Any:
        if isinstance(status, int):
            safely(record_exit, status, sys._getframe().f_back)
        hard_exit(status)

    _watch_system_exit()
    if sys.version_info < (3, 12):  # its SystemExit has no instance until something catches it
        replace(sys, "exit", look_like(exit_, exit))
    replace(sys, "excepthook", look_like(hook, excepthook))
    replace(os, "_exit", look_like(hard_exit, _exit))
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

    replace(threading, "excepthook", look_like(hook, excepthook))


def watch_multiprocessing() -> None:
    """Records what a process's target raises, which multiprocessing catches and prints."""
    if getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None) is None:
        return
    import traceback

    def before(caller: FrameType, *_args: object) -> None:
        _, error, frames = sys.exc_info()
        if error and caller.f_globals.get("__name__") == "multiprocessing.process":
            record_failure(error, frames)

    traceback.print_exc = around(traceback.print_exc, before, lambda *_: None)


def after_fork() -> None:
    _last_exit_call.clear()
