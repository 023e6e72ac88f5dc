"""Asks the agents for the second round of heartbeats and the stacks that a verdict needs."""

import asyncio
import time
from collections.abc import Collection

from msgspec.structs import replace

from hangwatch.coordinator.job import Job
from hangwatch.coordinator.server.hosts import Hosts, Round
from hangwatch.lifecycle.machine import without_stacks
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Plan
from hangwatch.model.run import Host
from hangwatch.model.verdict import Verdict
from hangwatch.rpc import watch_pb2 as pb

_ANSWER_S = 0.5  # beyond what the agents allow themselves
_MOST_NATIVE = 3  # of culprits, and again of bystanders
_MOVED = "it had moved since the verdict when its stack was taken"


class EvidenceCollector:
    def __init__(self, job: Job, hosts: Hosts, plan: Plan) -> None:
        self.job, self.hosts, self._plan = job, hosts, plan
        self._patience = job.timeouts.stacks + _ANSWER_S
        self._early_due = job.timeouts.early_stacks
        self._early = Evidence(0, {}), 0.0

    def evidence(self) -> Evidence:
        """Returns what the latest heartbeats say."""
        now = time.monotonic()
        evidence = self.job.evidence(now, self.hosts.silent(now), self._plan.policy)
        evidence.many_hosts = len(self.hosts.links) > 1 or not self._plan.is_local
        evidence.interval = self.hosts.longest_gap
        evidence.vanished = tuple(self.hosts.vanished(self.job, now))
        return evidence

    def host_names(self, ranks: Collection[int] | None = None) -> set[str]:
        states = self.job.members
        return {
            states[rank].host for rank in (states if ranks is None else ranks) if rank in states
        }

    def host_details(self) -> tuple[Host, ...]:
        return tuple(self.hosts.links[n].details or Host(n) for n in sorted(self.host_names()))

    async def _ask(
        self, request: pb.Collect, seconds: float, ranks: Collection[int] | None = None
    ) -> Round:
        """Asks the hosts of these ranks, or all of the job's, or all for the other programs."""
        if self.job.restarted:  # its name now means other processes
            return Round(self.job.name, set())
        hosts = self.host_names(ranks)
        first, *rest = (_of_world(request, name) for name in self._worlds())
        for each in rest:
            each.with_others = False
        own, *others = await asyncio.gather(
            self.hosts.collect(first, None if first.with_others else hosts, seconds),
            *(self.hosts.collect(each, hosts, seconds) for each in rest),
        )
        for other in others:
            own.dumps |= other.dumps
            own.markers |= other.markers
        return own

    def _worlds(self) -> list[str]:
        return [self.job.name, *(job.name for job in self.job.strays if not job.restarted)]

    async def second_round(self, hurried: bool = False) -> Evidence:
        """Returns fresh evidence with stacks, taken without touching any rank."""
        first = {rank: (s.host, s.marker) for rank, s in self.job.members.items()}
        seconds = self.job.timeouts.hurried_stacks if hurried else self._patience
        request = pb.Collect(stacks=pb.Collect.PYTHON, hurried=hurried, with_others=True)
        round_ = await self._ask(request, seconds)
        earlier = {
            rank: marker for rank, (host, marker) in first.items() if host in round_.answered
        }
        evidence = replace(self.evidence(), earlier=earlier, dumps=round_.dumps, hurried=hurried)
        evidence.others = self._others(round_)
        if hurried:
            return self.with_early_stacks(evidence)
        return evidence

    def _others(self, round_: Round) -> tuple[Evidence, ...]:
        """Returns the command's other jobs, and then its processes that are no ranks."""
        now = time.monotonic()
        silent, found = self.hosts.silent(now), []
        for job in self.hosts.jobs.all:
            if job is not self.job and job.is_alive and not (job.restarted or job.is_stray):
                found.append((job.name, job.evidence(now, silent, self._plan.policy)))
        for state in round_.other_processes:
            found.append((state.world, Evidence(1, {0: state}, timeouts=self.job.timeouts)))
        for world, evidence in found:
            dumps = round_.other_dumps.get(world, {})
            evidence.dumps = {rank: dumps[rank] for rank in evidence.ranks if rank in dumps}
        return tuple(evidence for _, evidence in found)

    async def ask_witnesses(self, first: Evidence) -> Evidence:
        """Returns evidence that is fresh, and has stacks, on the witnesses' hosts alone."""
        request = pb.Collect(stacks=pb.Collect.PYTHON)
        round_ = await self._ask(request, self._patience, first.witnesses)
        second = self.evidence()
        earlier = {}
        for rank, state in second.ranks.items():
            old = first.ranks.get(rank)
            # A host that was not asked may have told of a move in its own turn.
            if old and (old.host in round_.answered or old.marker != state.marker):
                earlier[rank] = old.marker
        return replace(second, earlier=earlier, dumps=round_.dumps, witnesses=first.witnesses)

    async def with_other_stacks(self, evidence: Evidence) -> Evidence:
        """Adds those of the ranks whose hosts had no witness. The states stay as they were."""
        others = evidence.ranks.keys() - evidence.earlier.keys()
        request = pb.Collect(stacks=pb.Collect.PYTHON, only_news=True)
        round_ = await self._ask(request, self._patience, others)
        for rank, dump in round_.dumps.items():
            state = evidence.ranks.get(rank)
            if state and state.marker != round_.markers[rank]:
                dump.gaps += (_MOVED,)
        return replace(evidence, dumps=round_.dumps | evidence.dumps)

    def with_early_stacks(self, evidence: Evidence) -> Evidence:
        """Fills in from the stacks that were kept, for ranks that have not moved since."""
        then, taken = self._early
        dumps = dict(evidence.dumps)
        for rank, dump in then.dumps.items():
            old, new = then.ranks.get(rank), evidence.ranks.get(rank)
            unmoved = old and new and (old.pid, old.marker) == (new.pid, new.marker)
            if unmoved and not (rank in dumps and dumps[rank].threads):
                dumps[rank] = replace(dump, age=time.monotonic() - taken)
        return replace(evidence, dumps=dumps)

    def wants_stacks(self, evidence: Evidence) -> bool:
        """Tells whether to keep stacks now, in case a scheduler ends ranks and agents at once."""
        still = min((s.quiet_for for s in evidence.ranks.values() if s.life != "gone"), default=0)
        if still < self.job.timeouts.early_stacks:
            self._early_due = self.job.timeouts.early_stacks
        # In a large job a round takes seconds, and must not be in the way of a verdict's own.
        due = max(self._early_due, 3 * evidence.learned.step, 2 * self.hosts.interval)
        if not evidence.many_hosts or still < due:
            return False
        self._early_due = 4 * still
        return True

    async def keep_stacks(self) -> None:
        self._early = await self.second_round(), time.monotonic()

    async def with_fallback_stacks(self, evidence: Evidence) -> Evidence:
        """Adds the stacks that py-spy could not read. It signals ranks, so it follows a verdict."""
        if not (lacking := without_stacks(evidence)):
            return evidence
        request = pb.Collect(stacks=pb.Collect.FALLBACK)
        found = (await self._ask(request, self._patience, lacking)).dumps
        return replace(
            evidence, dumps=evidence.dumps | {r: found[r] for r in lacking if r in found}
        )

    async def with_native_stacks(self, evidence: Evidence, verdict: Verdict) -> Evidence:
        """Adds those of the culprits and of one rank of each other kind, which it pauses."""
        ranks = verdict.example_ranks(_MOST_NATIVE)
        seconds = self._patience + self.job.timeouts.native_stacks
        request = pb.Collect(stacks=pb.Collect.NATIVE, ranks=ranks)
        found = (await self._ask(request, seconds, ranks)).dumps
        dumps = dict(evidence.dumps)
        for rank in dumps.keys() & found.keys() & set(ranks):
            # The verdict's own stacks stay as they were, in case the rank has moved since.
            native = {thread.tid: thread.native_frames for thread in found[rank].threads}
            threads = dumps[rank].threads or found[rank].threads
            dumps[rank] = replace(
                dumps[rank],
                threads=tuple(replace(t, native_frames=native.get(t.tid, ())) for t in threads),
                gaps=tuple(dict.fromkeys(dumps[rank].gaps + found[rank].gaps)),
            )
        return replace(evidence, dumps=dumps)

    def end_ranks(self, patience: float) -> None:
        twins = (state for states in self.job.twins.values() for state in states)
        hosts = self.host_names() | {state.host for state in twins}
        for name in self._worlds():
            end = pb.End(world=name, patience=patience)
            self.hosts.broadcast(pb.Command(end=end), hosts)


def _of_world(request: pb.Collect, world: str) -> pb.Collect:
    copy = pb.Collect(world=world)
    copy.MergeFrom(request)
    return copy
