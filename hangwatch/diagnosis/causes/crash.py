"""signal, exception, killed and out-of-memory: the job died, and one rank started it."""

import re

from hangwatch.diagnosis import patience, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.verdicts import verdict
from hangwatch.model.operation import Operation
from hangwatch.model.ranges import name_ranks
from hangwatch.model.rank import Exit, RankState
from hangwatch.model.stack import Frame, innermost_user_frame
from hangwatch.model.verdict import Cause, Confidence, Culprit, Verdict

_SETTLE_S = 0.4  # for word of the other ranks' ends to come in
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
_TEARDOWN = ("SIGTERM", "SIGINT", "SIGHUP")
# A rank that faults can still be printing its backtrace when the launcher has killed the others.
_FAULT_LEAD_S = 2.0
_AT_ONCE_S = 0.2
# How gloo, NCCL, MPI and Horovod say that some other rank has gone.
_PEER_GONE = re.compile(
    r"connection (reset|closed) by (remote )?peer|broken ?pipe|remote process exited"
    r"|ncclRemoteError"
    r"|Horovod has been shut down|MPI_ERR_PROC_|failed to recv, got 0 bytes|Socket closed",
    re.IGNORECASE,
)
_TIMED_OUT = re.compile(r"timed out|timeout", re.IGNORECASE)
_COMMUNICATION = re.compile(r"gloo|nccl|c10d|torch/distributed|horovod|Dist\w+Error", re.IGNORECASE)


def _end(state: RankState) -> Exit:
    assert state.exit is not None
    return state.exit


def _is_consequence(state: RankState) -> bool:
    failure = _end(state).failure
    if failure is None or not _PEER_GONE.search(failure.text):
        return False
    return _last_operation(state) is not None or _mentions_communication(state)


def _mentions_communication(state: RankState) -> bool:
    failure = _end(state).failure
    text = (
        " ".join((failure.text, *(frame.file for frame in failure.frames[:1]))) if failure else ""
    )
    return bool(_COMMUNICATION.search(text))


def _is_teardown(state: RankState) -> bool:
    end = _end(state)
    return end.failure.type == "KeyboardInterrupt" if end.failure else end.signal in _TEARDOWN


def gave_up(state: RankState) -> bool:
    """Its framework's timeout ran out, so it is the victim of a hang rather than a culprit."""
    failure = state.exit and state.exit.failure
    return bool(failure and _TIMED_OUT.search(failure.text) and _mentions_communication(state))


def rule(case: Case) -> Verdict | None:
    status = case.evidence.status
    failed = [state for state in case.ranks.values() if state.has_failed]
    dead = [state for state in failed if state.life == "gone"]
    if not dead or status == 0 or (status is None and max(_end(s).age for s in dead) < _SETTLE_S):
        return None

    def lateness(state: RankState) -> tuple[bool, float]:
        end = _end(state)
        return _is_consequence(state), -end.age - _FAULT_LEAD_S * (end.signal in _FAULTS)

    first = min(failed, key=lateness)
    end = _end(first)
    if _is_consequence(first) and (leaver := _left_early(case, first)):
        return _explain_leaver(case, leaver, first)
    if not _is_a_crash(case, first, failed):
        return None

    alike = [state for state in failed if _same_end(state, first)]
    # Without a cause of its own, only the order of deaths tells the victim from the rest.
    rivals = [s for s in failed if s is not first and abs(_end(s).age - end.age) < 1e-3]
    vague = not (end.failure or end.out_of_memory or end.frames) and bool(rivals)
    if vague or gave_up(first):
        why = f"{name_ranks(s.rank for s in [first, *rivals])} ended at the same moment"
        if end.failure:
            why = f"rank {first.rank} gave up waiting for another ({end.failure.text[:200]})"
        advice = "see the launcher's output, and each rank's last operations in the bundle."
        return verdict(case, "unknown", "possible", f"the job died: {why}", advice, kind="crash")
    return _explain(case, alike, first)


def _is_a_crash(case: Case, first: RankState, failed: list[RankState]) -> bool:
    end, status = _end(first), case.evidence.status
    others = [state for state in failed if state is not first]
    if _is_teardown(first):
        at_once = all(_is_teardown(s) and end.age - _end(s).age < _AT_ONCE_S for s in others)
        if end.failure or (others and at_once):
            return False
    if first.size <= 1 and status is None and not patience.has_progressed(first):
        return False  # perhaps a helper whose failure the job's script expects
    if end.failure or end.signal or end.out_of_memory:
        return True
    if end.status is None:  # it vanished, and may just have called exit from C
        return bool(status or others or case.waits)
    # A program may choose its exit status. That is a crash if it takes the others down.
    return any(not _end(state).orderly or _end(state).failure for state in others)


def _same_end(state: RankState, first: RankState) -> bool:
    """Ranks that met the same bug on the same line all started it."""
    ours, theirs = _end(state), _end(first)
    if state is first or _frame(first) is None or _frame(state) != _frame(first):
        return state is first
    if ours.failure and theirs.failure:
        return ours.failure.type == theirs.failure.type and not _is_consequence(state)
    return bool(ours.frames) and (ours.signal, ours.status) == (theirs.signal, theirs.status)


def _left_early(case: Case, victim: RankState) -> RankState | None:
    finished = [s for s in case.ranks.values() if s.exit and not s.has_failed]
    earlier = [state for state in finished if _end(state).age > _end(victim).age]
    return max(earlier, key=lambda state: _end(state).age, default=None)


def _explain_leaver(case: Case, leaver: RankState, victim: RankState) -> Verdict:
    failure = _end(victim).failure
    summary = (
        f"rank {leaver.rank} finished while others still needed it, and rank {victim.rank} then "
        f"raised {failure.text[:200] if failure else 'an exception'}"
    )
    advice = "look for shards of unequal length, or an early exit that only some ranks take."
    culprit = Culprit(leaver.rank, leaver.host, leaver.pid, "shutdown", _frame(leaver), "finished")
    return verdict(case, "exception", "likely", summary, advice, [culprit], kind="crash")


def _last_operation(state: RankState) -> Operation | None:
    """The one that was under way when the rank died, or that raised."""
    under_way = [o for o in state.pending if o.kind != "finalize"]
    for call in reversed(under_way):
        if call.mode == "blocking":
            return next((o for o in under_way if o.awaited_by == call.index), call)
    last = state.recent[-1] if state.recent else None
    if last and last.failed:
        return next((o for o in state.recent + state.pending if o.awaited_by == last.index), last)
    return under_way[-1] if under_way and not _end(state).failure else None


def _frame(state: RankState) -> Frame | None:
    end = _end(state)
    frames = end.failure.frames if end.failure else end.frames
    call = _last_operation(state)
    return innermost_user_frame(frames) or (call and call.site) or next(iter(frames), None)


def _explain(case: Case, states: list[RankState], first: RankState) -> Verdict:
    end, status = _end(first), case.evidence.status or 0
    who = name_ranks(state.rank for state in states)
    call = _last_operation(first)
    during = words.in_phase(first.phase, first.module)
    if call:
        details = words.payload(call)
        during = f" in {words.operation(call, first)}" + (details and f" ({details})")
    memory = f"using {words.size(first.memory)}" if first.memory else ""
    cause: Cause
    confidence: Confidence = "proven"
    if end.failure:
        cause, doing = "exception", f"raised {end.failure.type}"
        summary = f"{who} raised {end.failure.text}" + (during and f",{during}")
        advice = "fix that exception. The other ranks' errors follow from it."
    elif end.out_of_memory:
        cause, doing = "out-of-memory", f"killed for memory, {memory}".rstrip(", ")
        limit = (
            f" (its cgroup's limit is {words.size(end.memory_limit)})" if end.memory_limit else ""
        )
        summary = f"{who} was killed by the kernel's OOM killer{during}"
        summary += (memory and f"; it was last seen {memory}") + limit
        advice = "ask for more memory, or use smaller batches or fewer loader workers."
    elif end.signal and end.signal not in ("SIGKILL", *_TEARDOWN):
        cause, doing = "signal", f"died of {end.signal}"
        summary = f"{who} died of {end.signal}{during}"
        advice = "native code failed: check the buffers passed there, and that the libraries match."
    elif end.status is not None:
        cause, doing, confidence = "exception", f"exited with status {end.status}", "likely"
        summary = f"{who} {doing}{during} while other ranks were still running"
        advice = "see that rank's own output for why it gave up."
    else:
        signal = end.signal or ("SIGKILL" if status in (9, 137) else "")
        cause, confidence = "killed", "likely"
        doing = f"killed by {signal}" if signal else "killed"
        summary = f"{who} was {doing}{during}" + (memory and f", {memory}")
        advice = "no OOM kill was counted. See the scheduler's log and `dmesg` on that host."
    culprits = (Culprit(s.rank, s.host, s.pid, s.phase, _frame(s), doing) for s in states)
    return verdict(case, cause, confidence, summary, advice, culprits, kind="crash")
