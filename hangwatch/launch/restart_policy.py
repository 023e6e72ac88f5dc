"""Decides whether a command that has ended is started again, and says why."""

from collections.abc import Sequence
from typing import NamedTuple

from hangwatch.model.ranges import name_ranks
from hangwatch.model.run import Summary
from hangwatch.model.timeouts import Timeouts
from hangwatch.model.verdict import Verdict

_ENDING_STATUSES = {128 + 1: "SIGHUP", 128 + 2: "SIGINT", 128 + 15: "SIGTERM"}


class Breakdown(NamedTuple):
    """What ended an attempt. Which rank met it first is chance, so only the line counts."""

    what: str  # as "hang (rank-blocked)"
    where: str  # empty if it is not known
    step: int  # the trainer's own, or else counted from the attempt's start

    def __str__(self) -> str:
        step = f" after {self.step:,} step{'s' * (self.step != 1)}" if self.step else ""
        return " ".join(filter(None, (self.what, self.where))) + step


class Attempt(NamedTuple):
    status: int
    signal: str = ""  # that the user or the scheduler sent
    fault: Breakdown | None = None
    trained: float = 0.0  # in seconds
    may_have_saved: bool = False  # it left a file that could be a new checkpoint
    never_began: bool = False  # its ranks were seen to meet, and to make no step


class Decision(NamedTuple):
    restart: bool
    reason: str


def decide(attempts: Sequence[Attempt], most_restarts: int, timeouts: Timeouts) -> Decision:
    """Says what follows the last of these attempts, which are oldest first."""
    last = attempts[-1]
    if last.status == 0:
        return Decision(False, "the job succeeded")
    if signal := last.signal or _ENDING_STATUSES.get(last.status):
        return Decision(False, f"the job was ended by {signal}")
    if len(attempts) > most_restarts:
        return Decision(False, f"--restart {most_restarts} allows no more attempts")
    if _has_come_back(attempts, timeouts):
        return Decision(
            False,
            f"two attempts ended in a {last.fault}, with no new checkpoint to be seen in "
            "between, so the next would too",
        )
    how = f"in a {last.fault}" if last.fault else f"with exit status {last.status}"
    return Decision(True, f"attempt {len(attempts) - 1} ended {how}")


def _has_come_back(attempts: Sequence[Attempt], timeouts: Timeouts) -> bool:
    """Tells whether an earlier attempt met the last one's fault, with no progress since.

    Without a trainer, each attempt counts its steps from zero, so they show no progress by
    themselves. A fault at another step is chance, or the job began elsewhere. One at the same step
    is a leak if the job has saved in between, and only otherwise the same work failing again.
    """
    fault = attempts[-1].fault
    if fault is None or not fault.where:
        return False
    for later in range(len(attempts) - 1, 0, -1):
        if _may_have_progressed(attempts[later], timeouts):
            return False
        if attempts[later - 1].fault == fault:
            return True
    return False


def _may_have_progressed(attempt: Attempt, timeouts: Timeouts) -> bool:
    if attempt.never_began:
        return False
    return attempt.may_have_saved or attempt.trained >= timeouts.surely_saved


def last_verdict(summary: Summary) -> Verdict | None:
    """Returns the hang or the crash that an attempt has ended in."""
    verdicts = (i.verdict for i in reversed(summary.incidents) if not i.resolved)
    return next((each for each in verdicts if each and each.kind in ("hang", "crash")), None)


def attempt_of(summary: Summary, status: int, signal: str, may_have_saved: bool) -> Attempt:
    run, verdict = summary.run, last_verdict(summary)
    return Attempt(
        status,
        signal,
        _fault(verdict) if verdict else None,
        trained=run.seconds * (run.goodput or 0.0),
        may_have_saved=may_have_saved,
        never_began=run.operations > 0 and run.steps_made == 0,
    )


def _fault(verdict: Verdict) -> Breakdown:
    blamed = sorted({each.frame.place for each in verdict.culprits if each.frame})
    waiting = sorted({each.frame.place for each in verdict.bystanders if each.frame})
    if blamed or (waiting and not verdict.culprits):
        where = f"at {' and '.join(blamed or waiting)}"
    elif verdict.culprits and verdict.step:
        where = f"of {name_ranks([each.rank for each in verdict.culprits])}"
    else:
        where = ""
    return Breakdown(f"{verdict.kind} ({verdict.cause})", where, verdict.step or 0)
