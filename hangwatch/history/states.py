"""What state a run is in, by its summary and by how long ago that was written."""

from typing import Literal

from hangwatch.model.cadence import SLOWEST_BEAT_S
from hangwatch.model.run import Incident, Summary

State = Literal[
    "hung",
    "stalled",
    "running",
    "lost",  # its coordinator has fallen silent, so nobody knows
    "ended",
]
STUCK = ("hung", "stalled")

_RECORDED_EVERY_S = 300.0  # in a database
_RECORDED_WHEN_STUCK_S = 30.0
_SLOWEST_SUMMARY_S = 10 * SLOWEST_BEAT_S
_MISSED_WRITES = 2
_MARGIN_S = 50.0  # for a busy file server, and for clocks that differ


def state_of(summary: Summary) -> tuple[State, Incident | None]:
    """Returns the state when it was written, and the hang or stall that the run was stuck in."""
    run = summary.run
    if run.state == "ended" or run.status is not None:
        return "ended", None
    # A hang stays open in the summary if it ended while a coordinator was being replaced.
    if run.state != "running":
        for incident in reversed(summary.incidents):
            if _is_open(incident, "hang"):
                return "hung", incident
    for stall in reversed(summary.stalls):
        if _is_open(stall.incident, "stall"):
            return "stalled", stall.incident
    return "running", None


def _is_open(incident: Incident, kind: str) -> bool:
    if incident.verdict is None or incident.verdict.kind != kind:
        return False
    return not incident.resolved and incident.lasted is None


def recorded_every(state: str) -> float:
    """Returns the seconds between two records in a database, while there is no news."""
    if state in STUCK:
        return _RECORDED_WHEN_STUCK_S
    return _RECORDED_EVERY_S


def longest_silence(summary_every: float, delay: float = 0.0) -> float:
    """Returns the age at which a live run's last word no longer counts.

    `delay` is how much later than in its folder that word may be written.
    """
    if not 0 < summary_every <= _SLOWEST_SUMMARY_S:  # earlier releases do not say
        summary_every = _SLOWEST_SUMMARY_S
    return _MISSED_WRITES * (summary_every + delay) + _MARGIN_S
