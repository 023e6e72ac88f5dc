"""What is kept of a run: its incidents, their bundles, and its summary."""

from datetime import datetime, timezone

from hangwatch.model.base import Record
from hangwatch.model.evidence import Evidence
from hangwatch.model.speed import Speed
from hangwatch.model.verdict import Verdict

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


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


class Run(Record):
    id: str
    job_id: str
    command: tuple[str, ...]  # redacted
    started: str
    seconds: float = 0.0
    status: int | None = None
    ranks_seen: int = 0
    operations: int = 0
    steps: int = 0
    hosts: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    speed: Speed | None = None  # None until the job has made some steps


class Summary(Record):
    run: Run
    incidents: tuple[Incident, ...] = ()


class Bundle(Record):
    run: Run
    incident: Incident
    evidence: Evidence
    hosts: tuple[Host, ...] = ()


class Findings(Record):
    """All that was found under a path. An incident whose bundle is gone has empty evidence."""

    runs: tuple[Run, ...]
    bundles: tuple[Bundle, ...]
    problems: tuple[str, ...] = ()  # files that could not be read
