"""What the history keeps of a run. The fields are the database's columns."""

from typing import NamedTuple

from hangwatch.model.run import Incident, Run, Summary
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Verdict
from hangwatch.report.programs import far_end
from hangwatch.terminal import printable

_MOST_HOSTS = 8  # a fault of more at once is no host's
_LONGEST_TEXT = 500


class RunRow(NamedTuple):
    id: str
    job_id: str
    started: str  # ISO 8601 in UTC, which sorts as text
    seconds: float
    ranks: int
    status: int | None
    attempt: int
    goodput: float | None


class IncidentRow(NamedTuple):
    run_id: str
    number: int
    started: str  # the run's, so that --since needs no join
    day: str
    kind: str
    cause: str
    file: str
    line: int
    function: str
    lost_rank_hours: float


class BlameRow(NamedTuple):
    """One host's part in an incident."""

    run_id: str
    number: int
    host: str
    started: str
    command_id: str  # the same for all attempts of one command
    program: str
    cause: str
    place: str
    rank: int
    gpu: str


class Rows(NamedTuple):
    run: RunRow
    hosts: list[str]
    incidents: list[IncidentRow]
    blames: list[BlameRow]


def rows_of(summary: Summary) -> Rows:
    run = summary.run
    run_id, started = _text(run.id), _text(run.started)
    row = RunRow(
        run_id, _text(run.job_id), started, run.seconds, run.ranks_seen, run.status, run.attempt,
        run.goodput,
    )  # fmt: skip
    rows = Rows(row, sorted({_machine(run, host) for host in run.hosts}), [], [])
    for incident in {each.number: each for each in summary.incidents}.values():
        if (verdict := incident.verdict) is None:
            continue
        place = _place(_line_of(verdict))
        what = _text(incident.time[:10]), _text(verdict.kind), _text(verdict.cause)
        lost = _seconds_lost(run, incident, verdict) * run.ranks_seen / 3600
        rows.incidents.append(IncidentRow(run_id, incident.number, started, *what, *place, lost))
        rows.blames.extend(_blames(run, incident, verdict))
    return rows


def _line_of(verdict: Verdict) -> Frame | None:
    """Returns the first culprit's line, or else the last that the chain runs through."""
    lines = [culprit.frame for culprit in verdict.culprits]
    if far_end(verdict) or (verdict.cycle and not lines):
        lines = [link.frame for link in reversed(verdict.chain)]
    return next(filter(None, lines), None)


def _place(frame: Frame | None) -> tuple[str, int, str]:
    if frame is None:
        return "", 0, ""
    function = frame.function
    if frame.within:  # or every hang under a trainer would count for one line
        function += f" > {frame.within.place}"
    return _text(frame.file), frame.line, _text(function)


def _blames(run: Run, incident: Incident, verdict: Verdict) -> list[BlameRow]:
    by_host = {_machine(run, each.host): each for each in reversed(verdict.culprits) if each.host}
    cause = _text(verdict.cause) + " of the code" * verdict.suspects_code
    return [
        BlameRow(
            _text(run.id), incident.number, host, _text(run.started),
            _text(run.first_attempt or run.id), _text(" ".join(run.command)), cause,
            _text(culprit.frame.place) if culprit.frame else "", culprit.rank,
            _text(incident.gpus.get(culprit.rank, "")),
        )
        for host, culprit in by_host.items()
        if len(by_host) <= _MOST_HOSTS
    ]  # fmt: skip


def _seconds_lost(run: Run, incident: Incident, verdict: Verdict) -> float:
    if incident.lost is not None:
        return max(0.0, incident.lost)
    if verdict.kind == "crash":
        return run.downtime.restarts if run.downtime else 0.0
    if verdict.kind == "hang" and incident.began is not None:  # the run was killed in it
        return max(0.0, run.seconds - incident.began)
    return 0.0


def _machine(run: Run, host: str) -> str:
    """A pod's name is new each time, so its node stands for it."""
    return _text(run.nodes.get(host, host))


def _text(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])
