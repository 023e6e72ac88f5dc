"""What is kept of a run: its incidents, their bundles, and its summary."""

from datetime import datetime, timezone
from typing import Literal

from hangwatch.model.base import Open, Record
from hangwatch.model.evidence import Evidence
from hangwatch.model.output import Output
from hangwatch.model.records import NcclRecords
from hangwatch.model.speed import Speed
from hangwatch.model.verdict import Verdict

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"

RunState = Literal["", "running", "hung", "ended"]


def utc_now() -> str:
    return datetime.now(timezone.utc).strftime(TIME_FORMAT)


class Host(Record):
    name: str
    node: str = ""  # the Kubernetes node, when the host is a pod
    facts: dict[str, str] = {}  # kernel, Python and package versions
    settings: dict[str, str] = {}  # an allow-list of the ranks' environment
    gpus: tuple[str, ...] = ()


class Incident(Record):
    number: int
    job_id: str
    time: str  # ISO 8601, in UTC
    verdict: Verdict | None  # None: a snapshot that a user asked for
    bundle: str | None = None  # the file's name; None if it could not be written, or was not kept
    resolved: bool = False
    lasted: float | None = None  # from the job's last progress until it moved again, or ended
    aftermath: tuple[str, ...] = ()  # what happened while it was open
    began: float | None = None  # in seconds into the run; earlier than it was reported
    lost: float | None = None  # the seconds that it has cost the job
    gpus: dict[int, str] = {}  # of each culprit that has just one


class Downtime(Record):
    """The seconds of a run that were not spent on steps, by what took them."""

    startup: float = 0.0
    stalls: float = 0.0
    hangs: float = 0.0
    restarts: float = 0.0  # from a failure to the next step, be that in this run or the next


class Run(Record):
    id: str
    job_id: str
    command: tuple[str, ...]  # redacted
    started: str
    seconds: float = 0.0
    status: int | None = None
    ranks_seen: int = 0
    operations: int = 0
    steps: int = 0  # by the trainer's own count, which goes on after a resume
    hosts: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    speed: Speed | None = None  # None until the job has made some steps
    attempt: int = 0
    first_attempt: str = ""  # the id of attempt 0, in those that follow it
    goodput: float | None = None  # the share of `seconds` spent on steps; None if it made none
    downtime: Downtime | None = None
    nodes: dict[str, str] = {}  # of each host that is a pod
    probes: tuple[str, ...] = ()  # "compiled", or "pure Python" and why
    steps_made: int = 0  # in this run
    read_from: str = ""  # as "2 logs and 16 flight recorder dumps", if it was never watched
    owner: str = ""  # who started it; empty in runs of earlier releases
    host: str = ""  # where its folder was written
    state: Open[RunState] = ""  # as its coordinator last saw it; empty in earlier releases
    summary_every: float = 0.0  # seconds; a summary that is much older has lost its coordinator


class Stall(Record):
    """A pause that was explained. It has an incident's fields, but is none and has no bundle."""

    incident: Incident
    evidence: Evidence  # of a few ranks, and only for the latest stalls
    repeats: int = 0  # later pauses at the same place, which were not told


class Summary(Record):
    run: Run
    incidents: tuple[Incident, ...] = ()
    stalls: tuple[Stall, ...] = ()


class Bundle(Record):
    run: Run
    incident: Incident
    evidence: Evidence
    hosts: tuple[Host, ...] = ()
    records: NcclRecords | None = None  # these are written, and not read back
    output: Output | None = None  # and so is this


class Findings(Record):
    """All that was found under a path. An incident whose bundle is gone has empty evidence."""

    runs: tuple[Run, ...]
    bundles: tuple[Bundle, ...]
    problems: tuple[str, ...] = ()  # files that could not be read
    stalls: tuple[Bundle, ...] = ()
