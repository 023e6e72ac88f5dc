"""A command's jobs and lone processes, gathered by role."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import name_ranks
from hangwatch.model.rank import RankState
from hangwatch.report.wording import phrases

_MOST_ROLES = 3
_MOST_PIDS = 3


class Program(NamedTuple):
    """One job, or all the lone processes of one role."""

    role: str
    evidence: Evidence  # lone processes are numbered in it as if they were ranks
    is_job: bool
    copy: int = 0  # counts from 1, among several jobs of one role

    @property
    def title(self) -> str:
        return self.titled(self.role)

    @property
    def hosts(self) -> str:
        return phrases.hosts(sorted({state.host for state in self.evidence.ranks.values()}))

    def titled(self, role: str) -> str:
        if self.copy:
            return f"{role} (job {self.copy})"
        return role

    def name(self, members: Collection[int]) -> str:
        """Returns `ranks 0-3`, or for lone processes `pid 4411` or `12 processes`."""
        if self.is_job:
            return name_ranks(members)
        if len(members) > _MOST_PIDS:
            return f"{len(members):,} processes"
        states = self.evidence.ranks
        pids = ", ".join(str(states[member].pid) for member in sorted(members))
        return f"pid {pids}" if len(members) == 1 else f"pids {pids}"


def role_name(state: RankState) -> str:
    return state.role or "unnamed"


def programs_of(worlds: Iterable[Evidence]) -> list[Program]:
    """Returns the jobs in the order given, and then the lone processes in order of role."""
    jobs: list[Program] = []
    lone: dict[str, Evidence] = {}
    for world in worlds:
        states = list(world.ranks.values())
        if len(states) == 1 and states[0].is_lone:
            _add(lone.setdefault(role_name(states[0]), Evidence(0, {})), world)
        elif states:
            jobs.append(as_job(world))
    pools = [Program(role, lone[role], is_job=False) for role in sorted(lone)]
    return [*_numbered(jobs), *pools]


def as_job(world: Evidence) -> Program:
    roles = Counter(map(role_name, world.ranks.values()))
    names = [role for role, _ in roles.most_common(_MOST_ROLES)]
    if len(roles) > _MOST_ROLES:
        names.append("...")
    return Program(" + ".join(names), world, is_job=True)


def _add(pool: Evidence, world: Evidence) -> None:
    ((rank, state),) = world.ranks.items()
    pool.ranks[pool.size] = state
    if rank in world.dumps:
        pool.dumps[pool.size] = world.dumps[rank]
    if rank in world.silent:
        pool.silent[pool.size] = world.silent[rank]
    pool.size += 1


def _numbered(jobs: list[Program]) -> Iterable[Program]:
    totals = Counter(job.role for job in jobs)
    seen: Counter[str] = Counter()
    for job in jobs:
        seen[job.role] += 1
        yield job._replace(copy=seen[job.role]) if totals[job.role] > 1 else job
