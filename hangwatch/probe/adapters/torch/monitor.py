"""A thread that logs what a stalled rank has left unfinished in C++ or on a device.

DDP's all-reduces pass no Python function, and under NCCL every call returns at once. The thread
needs the GIL, so its silence means nothing.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from time import monotonic, monotonic_ns

from ... import layout, marks, phases, threads
from ...guard import safely
from ...log import log
from ...sites import site_of
from . import groups, recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TICK_S = 0.25
_STILL_NS = 400_000_000  # with a tick, less than the second after which diagnosis begins
_REST_PER_READ = 25  # a job whose every step stalls spends at most 4% of a core on the recorder
_MOST_SIGHTINGS = 32  # the oldest are the ones that explain a stall
_EXIT_WAIT_S = 2.0

_started_in = 0


class Monitor:
    def __init__(self, native: Any) -> None:
        self._native = native
        self._seen: object = None
        self._not_before = 0.0

    def look(self) -> None:
        known = list(groups.by_id.values())
        for group in known:
            group.catch_up()
        moved = log.words[layout.AT_MOVED]
        phase = log.words[layout.AT_PHASE]
        if monotonic_ns() - moved < _STILL_NS:
            return
        traces = recorder.dump(self._native, with_entries=False)
        state = moved, [group.seq for group in known], [t.get("pg_status") for t in traces]
        if state == self._seen:
            return
        marks.end_sightings()
        began = monotonic()
        if began < self._not_before:
            return
        self._seen = state
        if recorder.is_drained(traces):
            return
        traces = recorder.dump(self._native, with_entries=True)
        entries = [entry for trace in traces for entry in trace.get("entries", ())]
        self._not_before = began + _REST_PER_READ * (monotonic() - began)
        site = site_of(sys._current_frames().get(log.words[layout.AT_MAIN_THREAD]))
        if entries:
            _note_unfinished(recorder.unfinished(entries), known, site)
        elif phase == phases.BACKWARD:
            _guess_unfinished(known, site)
        if log.words[layout.AT_MOVED] != moved:
            marks.end_sightings()


def _note_unfinished(entries: list[recorder.Entry], known: list[groups.Group], site: int) -> None:
    by_name = {group.name: group for group in known}
    for entry in entries[:_MOST_SIGHTINGS]:
        group = by_name.get(entry.group)
        if group is None:
            continue
        key, seq = group.comm.key, group.seq - entry.later
        if entry.is_message:  # NCCL's, whose counts say nothing of what has arrived
            _sight(log.call(entry.name, "external", "queued"), site, key)
            continue
        if _is_in_log(key, seq):
            continue
        call = log.call(entry.name, "collective", "queued", entry.name == "all_reduce")
        from_cpp = call, site, key, seq, layout.ANY, layout.ANY, entry.nbytes
        _sight(*dict(group.calls.copy()).get(seq, from_cpp))


def _guess_unfinished(known: list[groups.Group], site: int) -> None:
    """With no recorder: the last that C++ enqueued may be unfinished, or the pass may be stuck."""
    for group in known:
        if group.seq > (group.calls[-1][0] if group.calls else 0):
            _sight(log.call("all_reduce", "collective", "queued"), site, group.comm.key, group.seq)
    _sight(log.call("backward", "local"), site)


def _is_in_log(key: int, seq: int) -> bool:
    """Python has its handle, and so will be seen if it waits."""
    words = log.words
    return any(
        (words[at + layout.COMM], words[at + layout.SEQ], words[at + layout.END]) == (key, seq, 0)
        for at in range(layout.RING, layout.LABELS_BYTES // 8, layout.RECORD_WORDS)
    )


def _sight(call: int, site: int, *details: int) -> None:
    marks.sightings.append(log.begin_async(call, site, *details))


def start(native: Any) -> None:
    global _started_in
    if _started_in == os.getpid() or not log.path:
        return
    pid = _started_in = os.getpid()
    monitor = Monitor(native)
    stop, running = _thread.allocate_lock(), _thread.allocate_lock()
    stop.acquire()
    running.acquire()

    def run() -> None:
        safely(
            threads.register, _thread.get_ident(), _thread.get_native_id(), layout.SERVICE_THREAD
        )
        while log.on and not stop.acquire(timeout=_TICK_S):
            safely(monitor.look)
        running.release()

    # A thread that is inside PyTorch's C++ when the interpreter ends aborts the process.
    def end() -> None:
        if os.getpid() == pid:
            stop.release()
            running.acquire(timeout=_EXIT_WAIT_S)
            for group in list(groups.by_id.values()):
                safely(group.catch_up)

    _thread.start_new_thread(run, ())  # not `threading`, whose threads the program can list
    atexit.register(end)
