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
        self,
        stacks: "pb.Collect.Stacks.ValueType",
        seconds: float,
        ranks: Collection[int] | None = None,
    ) -> Round:
        if self.job.restarted:  # its name now means other processes
            return Round(self.job.name, set())
        hosts = self.host_names(ranks)
        requests = (pb.Collect(world=name, stacks=stacks, ranks=ranks) for name in self._worlds())
        own, *others = await asyncio.gather(
            *(self.hosts.collect(r, hosts, seconds) for r in requests)
        )
        for other in others:
            own.dumps |= other.dumps
        return own

    def _worlds(self) -> list[str]:
        return [self.job.name, *(job.name for job in self.job.strays if not job.restarted)]

    async def second_round(self, hurried: bool = False) -> Evidence:
        """Returns fresh evidence with stacks, taken without touching any rank."""
        first = {rank: (s.host, s.marker) for rank, s in self.job.members.items()}
        seconds = self.job.timeouts.hurried_stacks if hurried else self._patience
        round_ = await self._ask(pb.Collect.PYTHON, seconds)
        earlier = {
            rank: marker for rank, (host, marker) in first.items() if host in round_.answered
        }
        evidence = replace(self.evidence(), earlier=earlier, dumps=round_.dumps, hurried=hurried)
        then, taken = self._early
        for rank, dump in then.dumps.items() if hurried else ():
            old, new = then.ranks.get(rank), evidence.ranks.get(rank)
            unmoved = old and new and (old.pid, old.marker) == (new.pid, new.marker)
            if unmoved and not (rank in evidence.dumps and evidence.dumps[rank].threads):
                evidence.dumps[rank] = replace(dump, age=time.monotonic() - taken)
        return evidence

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
        found = (await self._ask(pb.Collect.FALLBACK, self._patience, lacking)).dumps
        return replace(
            evidence, dumps=evidence.dumps | {r: found[r] for r in lacking if r in found}
        )

    async def with_native_stacks(self, evidence: Evidence, verdict: Verdict) -> Evidence:
        """Adds those of the culprits and of one rank of each other kind, which it pauses."""
        ranks = verdict.example_ranks(_MOST_NATIVE)
        seconds = self._patience + self.job.timeouts.native_stacks
        found = (await self._ask(pb.Collect.NATIVE, seconds, ranks)).dumps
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
        for name in self._worlds():
            end = pb.End(world=name, patience=patience)
            self.hosts.broadcast(pb.Command(end=end), self.host_names())
