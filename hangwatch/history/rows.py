"""What the history keeps of a run. The fields are the database's columns."""

from typing import NamedTuple

from hangwatch.history.states import state_of
from hangwatch.model.run import Incident, Run, Summary
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Verdict
from hangwatch.report.programs import far_end
from hangwatch.report.text import headline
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
    # Runs that were recorded in revision 1 have these defaults.
    owner: str = ""
    host: str = ""  # where its folder is
    command: str = ""
    first_attempt: str = ""
    state: str = ""  # when it was written
    cause: str = ""  # of the hang or stall that it is stuck in, or else of its last incident
    headline: str = ""  # of the same
    stuck_at: float | None = None  # in seconds into the run
    summary_every: float | None = None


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
    # Since revision 2.
    time: str = ""
    headline: str = ""
    advice: str = ""
    resolved: bool | None = None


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
    row = _run_row(summary)
    rows = Rows(row, sorted({_machine(run, host) for host in run.hosts}), [], [])
    for incident in {each.number: each for each in summary.incidents}.values():
        if (verdict := incident.verdict) is None:
            continue
        place = _place(_line_of(verdict))
        what = _text(incident.time[:10]), _text(verdict.kind), _text(verdict.cause)
        lost = _seconds_lost(run, incident, verdict) * run.ranks_seen / 3600
        words = _text(incident.time), _text(headline(incident)), _text(verdict.next)
        rows.incidents.append(
            IncidentRow(
                row.id, incident.number, row.started, *what, *place, lost, *words, incident.resolved
            )
        )
        rows.blames.extend(_blames(run, incident, verdict))
    return rows


def _run_row(summary: Summary) -> RunRow:
    run = summary.run
    state, told = state_of(summary)
    cause, words, stuck_at = "", "", None
    if told:
        stuck_at = told.began
    elif summary.incidents:
        told = next((each for each in reversed(summary.incidents) if each.verdict), None)
    if told and told.verdict:
        cause, words = _text(told.verdict.cause), _text(headline(told))
    return RunRow(
        _text(run.id), _text(run.job_id), _text(run.started), run.seconds, run.ranks_seen,
        run.status, run.attempt, run.goodput, _text(run.owner), _machine(run, run.host),
        _text(" ".join(run.command)), _text(run.first_attempt), state, cause, words, stuck_at,
        run.summary_every,
    )  # fmt: skip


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
    text = text[:_LONGEST_TEXT]
    if text.isprintable():  # which is much quicker to ask
        return text
    return printable(text)
