"""What the user asked of a run. Its coordinator, and `status` and `dump`, read this."""

from typing import Literal

from hangwatch.model.base import Record
from hangwatch.model.run import Run
from hangwatch.model.timeouts import Timeouts

DEFAULT_OUT = "hangwatch-out"

Kill = Literal["job", "ranks"]


class Policy(Record):
    timeout: float | None = None  # None: learn it from the job
    kill_after: float | None = None
    on_incident: str = ""
    baseline: str = ""  # the absolute path of an earlier run
    kill: Kill = "job"  # what `kill_after` ends
    restart: int = 0  # how often the command may be started again
    timeouts: Timeouts = Timeouts()
    page_url: str = ""  # where `hangwatch serve` shows this run, without a final slash
    only_joined: bool = False  # judge only ranks that have joined others, as a site does
    read_group: int | None = None  # the id of a group that may read the run's folder


class Plan(Record):
    run: Run
    policy: Policy
    listen: str  # HOST:PORT, for other hosts; the same as `address` if there are none
    address: str  # on loopback and without TLS, for this host
    folder_name: str  # the run folder, as the user would type it
    working_folder: str
    tls: tuple[str, str] | None = None  # the files of the certificate and its key
    metrics: str = ""  # HOST:PORT
    verdict_file: str = ""

    @property
    def is_local(self) -> bool:
        return self.listen == self.address
