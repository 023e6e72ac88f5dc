"""A command's jobs and lone processes, gathered by role."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import name_ranks, parse_ranges
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import ChainLink, Verdict
from hangwatch.report.offspring import with_offspring_apart
from hangwatch.report.wording import phrases

_UNNAMED = "unnamed"
# Other verdicts with no culprit, such as on the network, say that no link is to blame.
_OF_ONE_PLACE = ("rank-blocked", "rank-spinning", "rank-working")
_MOST_ROLES = 3
_MOST_PIDS = 3
_MOST_LINKS = 16  # that decide the order


class Program(NamedTuple):
    """One job, or all the lone processes of one role."""

    role: str
    evidence: Evidence  # lone processes are numbered in it as if they were ranks
    is_job: bool
    is_own: bool = False  # it is the one whose incident this is
    copy: int = 0  # counts from 1, among several jobs of one role

    @property
    def title(self) -> str:
        return self.titled(self.role)

    @property
    def whereabouts(self) -> str:
        """Such as `ranks 0-7 on node-1`."""
        states = self.evidence.ranks
        hosts = phrases.hosts(sorted({state.host for state in states.values()}))
        return f"{self.name(states)} on {hosts}"

    def holders_of(self, link: ChainLink) -> set[int]:
        """Returns the members that a link of the chain names, or whose child it names."""
        states, dumps = self.evidence.ranks, self.evidence.dumps
        if link.pid is None:
            named = parse_ranges(link.ranks)
            return {at for at, s in states.items() if s.world == link.world and s.rank in named}
        return {
            member
            for member, state in states.items()
            if state.host == link.host
            if link.pid == state.pid or (member in dumps and link.pid in dumps[member].parents)
        }

    def titled(self, role: str) -> str:
        if self.copy:
            return f"{role} (job {self.copy})"
        return role

    def name(self, members: Collection[int]) -> str:
        """Returns `ranks 0-3`, or for lone processes `pid 4411` or `12 processes`."""
        states = self.evidence.ranks
        if self.is_job or not states.keys() >= set(members):
            return name_ranks(members)
        if len(members) > _MOST_PIDS:
            return f"{len(members):,} processes"
        pids = ", ".join(str(states[member].pid) for member in sorted(members))
        return f"pid {pids}" if len(members) == 1 else f"pids {pids}"


def role_name(state: RankState) -> str:
    return state.role or _UNNAMED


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


def programs_in(evidence: Evidence, verdict: Verdict | None) -> list[Program]:
    """Returns an incident's own job and all the others. The end of the chain comes first."""
    worlds = [evidence]
    if not (verdict and verdict.culprits):  # or else a child's line may be the culprit's own
        worlds = with_offspring_apart(evidence)
    rest = programs_of([*worlds[1:], *_others(evidence)])
    is_lone = any(state.is_lone for state in evidence.ranks.values())
    own = as_job(worlds[0])._replace(is_own=True, is_job=not (rest and is_lone))
    if not rest:
        return [own]
    return _along_the_chain(_numbered([own, *rest]), verdict)


def programs_beside(evidence: Evidence, verdict: Verdict | None) -> list[Program]:
    """Returns only those whose stacks are in none of the job's own dumps."""
    return _along_the_chain(programs_of(_others(evidence)), verdict)


def _others(evidence: Evidence) -> list[Evidence]:
    return [world for other in evidence.others for world in with_offspring_apart(other)]


def _along_the_chain(programs: list[Program], verdict: Verdict | None) -> list[Program]:
    chain = verdict.chain[-_MOST_LINKS:] if verdict else ()

    def last_link(program: Program) -> int:
        return max((at for at, link in enumerate(chain) if program.holders_of(link)), default=-1)

    return sorted(programs, key=last_link, reverse=True)


def far_end(verdict: Verdict | None) -> ChainLink | None:
    """Returns the link at which the waiting ends, if the job's ranks only wait for an answer."""
    if verdict is None or verdict.culprits or verdict.cycle or not verdict.chain:
        return None
    return verdict.chain[-1] if verdict.cause in _OF_ONE_PLACE else None


def as_job(world: Evidence) -> Program:
    roles = Counter(map(role_name, world.ranks.values()))
    names = [role for role, _ in roles.most_common(_MOST_ROLES)]
    if len(roles) > _MOST_ROLES:
        names.append("...")
    return Program(" + ".join(names) or _UNNAMED, world, is_job=True)


def _add(pool: Evidence, world: Evidence) -> None:
    ((rank, state),) = world.ranks.items()
    pool.ranks[pool.size] = state
    if rank in world.dumps:
        pool.dumps[pool.size] = world.dumps[rank]
    if rank in world.silent:
        pool.silent[pool.size] = world.silent[rank]
    pool.size += 1


def _numbered(programs: list[Program]) -> list[Program]:
    totals = Counter(each.role for each in programs if each.is_job)
    seen: Counter[str] = Counter()
    numbered = []
    for program in programs:
        if program.is_job and totals[program.role] > 1:
            seen[program.role] += 1
            program = program._replace(copy=seen[program.role])
        numbered.append(program)
    return numbered
