"""Puts together how a rank ended, from its flight log, its fault file and the kernel."""

import re

from hangwatch.agent.flightlog.reader import FlightLog, frames_of, number
from hangwatch.agent.stacks import faulthandler_output
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.system.death import DeathWatch
from hangwatch.model.rank import Exit, Failure
from hangwatch.model.signals import NOTICE_S, signal_name
from hangwatch.model.stack import Frame
from hangwatch.probe.flightlog import layout

_WORKER_KILLED = re.compile(
    "killed by signal: Killed|exited unexpectedly|BrokenProcessPool|SIGKILL"
)
_NOTICED_WITHIN_S = 10.0  # a DataLoader looks at its workers every 5 s
_FROM_A_WORKER = re.compile(r"^Original .*Traceback \(most recent call last\):$", re.MULTILINE)
_TRACEBACK_LINE = re.compile(
    r'^  File "(.*)", line (\d{1,9}), in (.*)\n(?:  (?!File ").*\n)*', re.MULTILINE
)


def failure_in(fields: list[str], sources: Sources) -> Failure | None:
    if len(fields) < 4:
        return None
    _, kind, message, thread, *frames = fields
    message, in_worker = _unwrapped(kind, message)
    stack = sources.annotate(in_worker + frames_of(frames))
    return Failure(kind, sources.secrets.redact(message), stack, sources.secrets.redact(thread))


def _unwrapped(kind: str, message: str) -> tuple[str, tuple[Frame, ...]]:
    """Returns an exception's own message and, if it came from a worker, the frames there.

    Loaders and pools raise a worker's exception again, with its traceback as the message.
    """
    last = message.rpartition("Traceback (most recent call last):")[2]
    lines = list(_TRACEBACK_LINE.finditer(last)) if _FROM_A_WORKER.search(message) else []
    if not lines:
        return message.strip(), ()
    name, _, said = last[lines[-1].end() :].strip().partition(": ")
    if name.rpartition(".")[2] != kind:  # it could not be raised again as its own type
        said = f"{name}: {said}"
    frames = tuple(Frame(line[3], line[1], int(line[2])) for line in reversed(lines))
    return f"{said} (in a worker process)".lstrip(), frames


def exit_of(
    log: FlightLog | None,
    death: DeathWatch,
    sources: Sources,
    last_call: float,
    now: float,
) -> Exit | None:
    """Returns how and when the rank's program ended, or None while it runs.

    `last_call` is when it last began an operation of its own.
    """
    times = [] if death.died_at is None else [death.died_at]
    end = Exit(0.0, status=death.status, signal=death.signal)
    if log is not None:
        if exited := log.words[layout.AT_EXITED]:
            end.orderly = True
            times.append(exited / 1e9)
        raised, fields = log.note(layout.NOTE_FAILURE), log.note(layout.NOTE_EXIT)
        # An exit call that other work followed was caught. But MPICH's Abort can return, and the
        # rank then works on, after its recorded end, until the launcher kills it.
        if len(fields) > 1 and not number(fields[0]) / 1e9 < last_call < (exited / 1e9 or now):
            end.frames = sources.annotate(frames_of(fields[2:]))
            end.status = number(fields[1]) if end.status is None else end.status
        # The reason for an exit call bears that call's time, and counts only if the call does.
        if raised[:1] != fields[:1] or (end.frames and end.status):
            end.failure = failure_in(raised, sources)
        if end.failure:
            times.append(number(raised[0]) / 1e9)
        if death.died_at is not None:
            signal, frames = faulthandler_output.fatal_signal(log.path)
            if signal:
                # Its launcher may have killed it while it was still printing a backtrace.
                end.signal, end.frames = signal, sources.annotate(frames)
    if not times:
        return None
    if death.died_at is not None and end.signal and not (end.failure or end.status):
        times = [death.died_at]  # it may have waited long in MPI_Finalize for the rank that failed
    end.age = max(0.0, now - min(times))
    if death.is_timed or min(times) != death.died_at:
        end.at = min(times)
    handled_at = log.words[layout.AT_HANDLED_TIME] / 1e9 if log else 0.0
    if log and handled_at and min(times) - handled_at < NOTICE_S:
        end.handled = signal_name(log.words[layout.AT_HANDLED_SIGNAL])
    dismissed = log.words[layout.AT_DISMISSED] if log else 0
    if dismissed and 0 <= min(times) * 1e9 - dismissed < layout.DISMISSAL_NS:
        end.dismissed = max(0.0, now - dismissed / 1e9)
    killed = death.out_of_memory and end.signal in ("", "SIGKILL") and not end.orderly
    if killed or _lost_a_worker_to_oom(end, death, min(times)):
        end.out_of_memory, end.memory_limit = True, death.memory_limit()
    return end


def _lost_a_worker_to_oom(end: Exit, death: DeathWatch, ended_at: float) -> bool:
    if end.failure is None or not _WORKER_KILLED.search(end.failure.text):
        return False
    counted = death.other_oom_kill_at
    return death.out_of_memory or (counted is not None and ended_at - counted < _NOTICED_WITHIN_S)
