"""Asks the agents for the second round of heartbeats and the stacks that a verdict needs."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from hangwatch.coordinator.hosts import Hosts, Round
from hangwatch.coordinator.reserve import Reserve
from hangwatch.coordinator.world import World
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Plan
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.run import Host
from hangwatch.model.verdict import Verdict
from hangwatch.rpc import watch_pb2 as pb

# A little more than the agents allow themselves.
_PYTHON_STACKS_S = 6.5
_NATIVE_STACKS_S = 10.5
_HURRIED_S = 2.0
_MOST_NATIVE = 3  # of culprits, and again of bystanders


class Inquiry:
    def __init__(self, world: World, hosts: Hosts, plan: Plan) -> None:
        self._world, self._hosts, self._plan = world, hosts, plan
        self._reserve = Reserve()

    def evidence(self) -> Evidence:
        """From the latest heartbeats."""
        now = time.monotonic()
        evidence = self._world.evidence(now, self._hosts.silent(now), self._plan.policy)
        evidence.many_hosts = len(self._hosts.links) > 1 or not self._plan.is_local
        return evidence

    def host_names(self, ranks: Collection[int] | None = None) -> set[str]:
        states = self._world.states
        return {
            states[rank].host for rank in (states if ranks is None else ranks) if rank in states
        }

    def host_details(self) -> tuple[Host, ...]:
        return tuple(self._hosts.links[n].details or Host(n) for n in sorted(self.host_names()))

    async def _ask(
        self,
        stacks: "pb.Collect.Stacks.ValueType",
        seconds: float,
        ranks: Collection[int] | None = None,
    ) -> Round:
        if self._world.restarted:  # its name now means other processes
            return Round(self._world.name, set())
        request = pb.Collect(world=self._world.name, stacks=stacks, ranks=ranks)
        return await self._hosts.collect(request, self.host_names(ranks), seconds)

    async def second_round(self, hurried: bool = False) -> Evidence:
        """Fresh evidence with stacks, taken without touching any rank."""
        first = dict(self._world.states)
        round_ = await self._ask(pb.Collect.PYTHON, _HURRIED_S if hurried else _PYTHON_STACKS_S)
        earlier = {rank: s.marker for rank, s in first.items() if s.host in round_.answered}
        evidence = replace(self.evidence(), earlier=earlier, dumps=round_.dumps, hurried=hurried)
        if hurried:
            evidence.dumps = self._reserve.dumps_for(evidence, time.monotonic())
        return evidence

    async def keep_stacks(self, evidence: Evidence) -> None:
        if self._reserve.is_due(evidence):
            self._reserve.keep(await self.second_round(), time.monotonic())

    async def with_fallback_stacks(self, evidence: Evidence) -> Evidence:
        """For ranks that py-spy may not read. This signals them, so it needs a verdict first."""
        lacking = [
            rank
            for rank, dump in evidence.dumps.items()
            if dump.source == "none" and (state := evidence.ranks.get(rank)) and not state.exit
        ]
        if not lacking:
            return evidence
        seconds = _HURRIED_S if evidence.hurried else _PYTHON_STACKS_S
        found = (await self._ask(pb.Collect.FALLBACK, seconds, lacking)).dumps
        return replace(
            evidence, dumps=evidence.dumps | {r: found[r] for r in lacking if r in found}
        )

    async def with_native_stacks(self, evidence: Evidence, verdict: Verdict) -> Evidence:
        """For the culprits, and one rank of each other kind. This pauses them for a moment."""
        ranks = [culprit.rank for culprit in verdict.culprits[:_MOST_NATIVE]]
        ranks += [min(parse_ranges(group.ranks)) for group in verdict.bystanders[:_MOST_NATIVE]]
        found = (await self._ask(pb.Collect.NATIVE, _NATIVE_STACKS_S, ranks)).dumps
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

    def end_ranks(self) -> None:
        self._hosts.broadcast(pb.Command(end=pb.End(world=self._world.name)), self.host_names())
