"""Tells the agent which threads could still communicate, and which only keep a library ticking."""

from __future__ import annotations

import os

from ..flightlog import layout
from ..flightlog.writer import log
from ..frameworks import known
from ..wrapping import look_like
from . import exits
from .guard import hide_frame, safely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOUSEKEEPING = known("service_threads")

_running: dict[int, object] = {}  # threading's own table, by ident


def kernel_threads() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/task")}


def register(ident: int, tid: int, role: int) -> None:
    words = log.words
    entries = range(layout.THREADS, layout.PHASES, layout.THREAD_WORDS)
    # Idents are used again at once, so a program that keeps making threads needs few entries.
    for at in entries:
        if (ident and words[at] == ident) or (not words[at + 1] and log.swap(at + 1, 0, tid)):
            words[at], words[at + 2], words[at + 1] = ident, role, tid
            return
    for at in entries:  # listing /proc here would make the start of many threads quadratic
        if words[at] and words[at] not in _running:
            words[at], words[at + 2], words[at + 1] = ident, role, tid
            return


def register_services(before: set[int]) -> None:
    """Marks the threads made since `before` as a library's. Horovod's spins on a stuck rank."""
    alive = kernel_threads()
    for at in range(layout.THREADS, layout.PHASES, layout.THREAD_WORDS):
        if not log.words[at] and log.words[at + 1] not in alive:
            log.words[at + 1] = 0
    known = set(log.words[layout.THREADS + 1 : layout.PHASES : layout.THREAD_WORDS])
    for tid in alive - before - known:
        register(0, tid, layout.SERVICE_THREAD)


def _target_of(thread: Any) -> str:
    target = getattr(thread, "_target", None) or type(thread).run
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"


def _started(thread: Any, target: str) -> None:
    housekeeping = any(f"{target}.".startswith(f"{name}.") for name in _HOUSEKEEPING)
    if thread.ident and thread.native_id:
        role = layout.SERVICE_THREAD if housekeeping else layout.USER_THREAD
        register(thread.ident, thread.native_id, role)


def install(threading: Any) -> None:
    global _running
    original, _running = threading.Thread.start, threading._active

    def start(self: Any) -> Any:
        target = safely(_target_of, self)  # a quick thread forgets its target before we return
        try:
            result = original(self)
        except BaseException as error:
            hide_frame(error)
            raise
        safely(_started, self, target)
        return result

    threading.Thread.start = look_like(original, start)
    exits.watch_threads(threading)
