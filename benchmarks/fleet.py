"""Simulated hosts, each with its own gRPC connection over loopback to a real coordinator."""

import asyncio
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import grpc
import psutil

from benchmarks.fleet_ranks import FleetJob
from benchmarks.jobs import cpu_seconds, peak_memory
from hangwatch.agent.pacer import LOOK_S, Pacer
from hangwatch.bundle.folder import PLAN, RunFolder, folders_below
from hangwatch.bundle.read import read_bundle
from hangwatch.model.plan import Plan
from hangwatch.model.run import Host
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.channel import COMPRESSION, SECRET_KEY
from hangwatch.rpc.secret import read_secret
from hangwatch.rpc.watch_pb2_grpc import CoordinatorStub
from tests.harness import PATIENCE_S, Job, Jobs, wait_until

RANKS_PER_HOST = 8
_OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
_BROKEN = (grpc.RpcError, asyncio.InvalidStateError)
_SETTLING_S = 8


@dataclass(frozen=True)
class Outcome:
    streams: int
    healthy_cores: float
    seconds: float  # from the fault to the bundle
    cpu_seconds: float  # the coordinator's, in that time
    memory: int
    bundle: Path
    is_right: bool
    stacks: int


class _Host:
    def __init__(self, number: int, job: FleetJob, plan: Plan, secret: str) -> None:
        self._name, self._job, self._plan, self._secret = f"node-{number}", job, plan, secret
        self._ranks = range(number * RANKS_PER_HOST, (number + 1) * RANKS_PER_HOST)
        self._offset = Random(number).random()  # hosts do not beat in time with each other
        self._pacer = Pacer(time.monotonic())
        self._writing = asyncio.Lock()

    async def serve(self) -> None:
        await asyncio.sleep(self._offset * _SETTLING_S / 2)
        async with grpc.aio.insecure_channel(self._plan.address, _OWN_CONNECTION) as channel:
            stub = CoordinatorStub(channel)  # type: ignore[no-untyped-call]
            metadata = ((SECRET_KEY, self._secret),)
            while True:  # as an agent does: gRPC turns calls away when too many come at once
                self._stream = stub.Watch(
                    metadata=metadata, wait_for_ready=True, compression=COMPRESSION
                )
                beats = asyncio.create_task(self._beat())
                try:
                    with suppress(*_BROKEN):
                        await self._obey()
                finally:
                    beats.cancel()
                await asyncio.sleep(0.5)

    async def _obey(self) -> None:
        async for command in self._stream:
            if command.HasField("welcome"):
                self._pacer.interval = command.welcome.seconds_between_heartbeats
            elif command.HasField("collect"):
                await self._send(command.collect)

    async def _beat(self) -> None:
        with suppress(*_BROKEN):
            async with self._writing:
                await self._stream.write(pb.Heartbeat(run_id=self._plan.run.id, host=self._name))
            await self._send(None)
            await asyncio.sleep(self._offset * _SETTLING_S)
            # Its ranks are alike but for the culprit, and a healthy one gives the pacer no news.
            witness = self._job.culprit if self._job.culprit in self._ranks else self._ranks[0]
            while True:
                has_failed = self._job.failed_at < (now := time.monotonic())
                states = [self._job.state(witness, self._name, False)] if has_failed else []
                if self._pacer.is_due(states, now):
                    await self._send(None)
                await asyncio.sleep(LOOK_S)

    async def _send(self, request: pb.Collect | None) -> None:
        async with self._writing:
            heartbeat = pb.Heartbeat(run_id=self._plan.run.id, host=self._name)
            for rank in self._ranks:
                state = self._job.state(rank, self._name, asked=request is not None)
                heartbeat.ranks.append(codec.encode(state))
            if request is not None and request.stacks != pb.Collect.NONE:
                heartbeat.dumps = codec.encode_dumps({r: self._job.dump(r) for r in self._ranks})
            if request is not None:
                heartbeat.answers = request.id
                heartbeat.host_details = codec.encode(Host(self._name))
            await self._stream.write(heartbeat)


def hang_a_fleet(jobs: Jobs, ranks: int, fault: str, healthy_seconds: float) -> Outcome:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    job = jobs.run("sleep", 4 * PATIENCE_S)
    folder = wait_until(lambda: folders_below(job.out, PLAN), "the run's folder")[0]
    # It has made some steps already, so that every rank has a history.
    fleet = FleetJob(ranks, fault, began=time.monotonic() - 60)
    try:
        return asyncio.run(_play(fleet, job, folder, healthy_seconds))
    finally:
        job.clean_up()


async def _play(fleet: FleetJob, job: Job, folder: RunFolder, healthy_seconds: float) -> Outcome:
    coordinator: psutil.Process = job.helper("coordinator")
    plan, secret = folder.read_plan(), read_secret(folder.secret)
    hosts = [_Host(n, fleet, plan, secret) for n in range(fleet.size // RANKS_PER_HOST)]
    tasks = [asyncio.create_task(host.serve()) for host in hosts]
    await _until(lambda: f"watching {fleet.size:,}/" in job.stderr, job)
    await asyncio.sleep(_SETTLING_S)
    port = int(plan.address.rpartition(":")[2])
    streams = sum(c.laddr[1] == port and bool(c.raddr) for c in coordinator.net_connections())

    began, at_first = time.monotonic(), cpu_seconds(coordinator)
    await asyncio.sleep(healthy_seconds)
    fleet.failed_at, at_fault = time.monotonic(), cpu_seconds(coordinator)
    await _until(job.bundles, job)
    seconds, at_bundle = time.monotonic() - fleet.failed_at, cpu_seconds(coordinator)
    await asyncio.sleep(_SETTLING_S)  # the bundle is written again, with native stacks
    memory = peak_memory(coordinator.pid)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)

    bundle = read_bundle(job.bundles()[0])
    verdict = bundle.incident.verdict
    cause = "rank-blocked" if fleet.fault == "idle" else "collective-mismatch"
    found = verdict and (verdict.cause, [culprit.rank for culprit in verdict.culprits])
    return Outcome(
        streams=streams - 1,  # this host's own agent has one too
        healthy_cores=(at_fault - at_first) / (fleet.failed_at - began),
        seconds=seconds,
        cpu_seconds=at_bundle - at_fault,
        memory=memory,
        bundle=job.bundles()[0],
        is_right=found == (cause, [fleet.culprit]),
        stacks=sum(bool(dump.threads) for dump in bundle.evidence.dumps.values()),
    )


async def _until(condition: Callable[[], object], job: Job) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for the coordinator:\n{job.stderr}")
        await asyncio.sleep(0.1)
