"""Finds the ranks whose call did not come from the program's own course."""

import re
from collections.abc import Collection
from typing import NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.stacks import is_making
from hangwatch.model.diversion import SignalHandler
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.stack import Frame

_PROGRAM_STARTS = ("<module>", "_run_module_as_main", "_bootstrap")  # that of a thread


class InHandler(NamedTuple):
    handlers: list[SignalHandler]  # one function may handle several signals


class InFinalizer(NamedTuple):
    frame: Frame | None


class InExitHook(NamedTuple):
    frame: Frame


class Caller(NamedTuple):
    """A thread that has called a collective."""

    is_main: bool
    name: str = ""  # of another, if it is known

    @property
    def kind(self) -> "Caller":
        """Threads are numbered as they start, which differs among ranks."""
        return Caller(self.is_main, re.sub(r"\d+", "#", self.name))


class InOtherThread(NamedTuple):
    comm: int
    own: Caller
    others: Caller


Interruption = InHandler | InFinalizer | InExitHook | InOtherThread
_MAIN, _UNNAMED = Caller(True), Caller(False)


def _is_in(frame: Frame, handler: SignalHandler) -> bool:
    start = handler.start
    is_same = (frame.file, frame.function) == (start.file, start.function)
    return is_same and start.line <= frame.line <= handler.last_line


def _has_interrupted(stack: tuple[Frame, ...], handler: SignalHandler) -> bool:
    """Tells whether the handler runs, and not because the program has called it by its name."""
    by_name = re.compile(rf"\b{re.escape(handler.start.function)}\(")
    callers = [caller.source for caller in stack[1:]] + [""]
    return any(
        _is_in(frame, handler) and not by_name.search(caller)
        for frame, caller in zip(stack, callers, strict=False)
    )


def signal_handlers(analysis: WaitAnalysis, _blamed: Collection[int]) -> dict[int, InHandler]:
    found = {}
    for rank, wait in analysis.waits.items():
        noted = analysis.ranks[rank].diversions
        if noted and wait.call.in_main_thread:
            stack = analysis.stack_of(rank)
            if running := [each for each in noted.signal_handlers if _has_interrupted(stack, each)]:
                found[rank] = InHandler(running)
    return found


def _is_finalizer(frame: Frame) -> bool:
    of_weakref = frame.file.endswith("/weakref.py") and frame.function == "__call__"
    return frame.function == "__del__" or of_weakref


def finalizers(analysis: WaitAnalysis, _blamed: Collection[int]) -> dict[int, InFinalizer]:
    found = {}
    for rank, wait in analysis.waits.items():
        state = analysis.ranks[rank]
        if state.diversions and state.diversions.collecting and wait.call.in_main_thread:
            frame = next(filter(_is_finalizer, analysis.stack_of(rank)), None)
            if frame or not state.free_threads:  # or the collector may be on another thread
                found[rank] = InFinalizer(frame)
    return found


def exit_hooks(analysis: WaitAnalysis, _blamed: Collection[int]) -> dict[int, InExitHook]:
    """Finds ranks whose program is no longer on their stack, while another's still is."""
    stacks = {rank: analysis.stack_of(rank) for rank in analysis.dumps if rank in analysis.waits}
    # A frame with no file stands for the end of a stack that was too deep to read.
    outermost = {rank: stack[-1] for rank, stack in stacks.items() if stack and stack[-1].file}
    hooks = {
        rank: InExitHook(frame)
        for rank, frame in outermost.items()
        if frame.function not in _PROGRAM_STARTS and analysis.waits[rank].call.in_main_thread
    }
    if len(hooks) == len(outermost):
        return {}
    return {rank: hook for rank, hook in hooks.items() if not analysis.ranks[rank].has_failed}


def _caller(analysis: WaitAnalysis, rank: int, call: Operation) -> Caller:
    if call.in_main_thread:
        return _MAIN
    dump, pid = analysis.dumps.get(rank), analysis.ranks[rank].pid
    others = [thread for thread in dump.threads[1:] if not thread.task] if dump else ()
    names = [thread.name for thread in others if thread.pid == pid and is_making(thread, call)]
    return Caller(False, names[0]) if len(names) == 1 else _UNNAMED


def threads(analysis: WaitAnalysis, blamed: Collection[int]) -> dict[int, InOtherThread]:
    """Finds a collective that ranks began from different threads, of several that use its group."""
    if all(o.in_main_thread for state in analysis.classes.firsts.values() for o in state.pending):
        return {}
    callers: dict[tuple[int, int], dict[int, Caller]] = {}
    users: dict[tuple[int, int], set[Caller]] = {}
    for rank, state in analysis.living.items():
        finished = [call for call in state.recent if call.in_main_thread]  # others have no name now
        for call in (*finished, *state.pending):
            if call.kind in SEQUENCED and call.mode == "blocking":
                caller = _caller(analysis, rank, call)
                callers.setdefault((call.comm, call.seq), {})[rank] = caller
                users.setdefault((rank, call.comm), set()).add(caller)
    shared = {comm for (_, comm), found in users.items() if len(found) > 1}
    for (comm, _), by_rank in sorted(callers.items()):
        examples = {caller.kind: caller for caller in by_rank.values()}
        # A thread whose name is not known differs for certain only from the main one.
        known = examples.keys() if _MAIN in examples else examples.keys() - {_UNNAMED}
        if comm in shared and len(known) > 1:
            own = {rank: by_rank[rank] for rank in blamed if rank in by_rank}
            own = {rank: caller for rank, caller in own.items() if not caller.is_main} or own
            return {r: InOtherThread(comm, each, _other(examples, each)) for r, each in own.items()}
    return {}


def _other(examples: dict[Caller, Caller], own: Caller) -> Caller:
    others = [caller for kind, caller in examples.items() if kind != own.kind]
    return max(others, key=lambda caller: caller.is_main)
