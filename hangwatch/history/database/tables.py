"""The tables as they are today. A change here needs a new file in migrations/versions."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, MetaData, Table, Text

REVISION = "2"

metadata = MetaData()


def _required(kind: type[Text | BigInteger | Double[float]], names: str) -> list[Column[object]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def _added(names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False, server_default="") for name in names.split()]


def _run_id() -> Column[str]:
    return Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    *_required(Text, "job_id started"),
    *_required(Double, "seconds"),
    *_required(BigInteger, "ranks attempt"),
    Column("status", BigInteger),
    Column("goodput", Double),
    *_added("owner host command first_attempt state cause headline"),
    Column("stuck_at", Double),
    Column("summary_every", Double),
    Index("runs_by_start", "started"),
)
run_hosts = Table(
    "run_hosts",
    metadata,
    _run_id(),
    Column("host", Text, primary_key=True),
    *_required(Text, "started"),
    Index("run_hosts_by_host", "host", "started"),
)
incidents = Table(
    "incidents",
    metadata,
    _run_id(),
    Column("number", BigInteger, primary_key=True),
    *_required(Text, "started day kind cause file function"),
    *_required(BigInteger, "line"),
    *_required(Double, "lost_rank_hours"),
    *_added("time headline advice"),
    Column("resolved", Boolean),
)
blames = Table(
    "blames",
    metadata,
    _run_id(),
    Column("number", BigInteger, primary_key=True),
    Column("host", Text, primary_key=True),
    *_required(Text, "started command_id program cause place gpu"),
    *_required(BigInteger, "rank"),
)
