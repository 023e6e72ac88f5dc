"""What the user asked of a run. Its coordinator, and `status` and `dump`, read this."""

from hangwatch.model.base import Record
from hangwatch.model.run import Run

DEFAULT_OUT = "hangwatch-out"


class Policy(Record):
    timeout: float | None = None  # None: learn it from the job
    kill_after: float | None = None
    on_incident: str = ""
    baseline: str = ""  # the absolute path of an earlier run


class Plan(Record):
    run: Run
    policy: Policy
    listen: str  # HOST:PORT
    address: str  # at which this host reaches the coordinator
    folder_name: str  # the run folder, as the user would type it
    working_folder: str

    @property
    def is_local(self) -> bool:
        return self.listen.startswith("127.")
