"""Simulated hosts, each with its own gRPC connection over loopback to a real coordinator."""

import asyncio
import gc
import re
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import grpc
import psutil

from benchmarks.fleet_hosts import FleetHost
from benchmarks.fleet_ranks import LOADER, RANKS_PER_HOST, FleetJob
from benchmarks.jobs import cpu_seconds, peak_memory
from hangwatch.agent.heartbeat_timer import LOOK_S
from hangwatch.bundle.folder import PLAN, RunFolder, folders_below
from hangwatch.bundle.read import read_bundle
from hangwatch.model.verdict import Verdict
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.channel import CLIENT_OPTIONS, COMPRESSION, metadata
from hangwatch.rpc.secret import read_secret
from hangwatch.rpc.watch_pb2_grpc import CoordinatorStub
from tests.harness import Job, Jobs, wait_until

_OWN_CONNECTION = [*CLIENT_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
_BROKEN = (grpc.RpcError, asyncio.InvalidStateError)
_SETTLING_S = 8
_DIALLING_AT_ONCE = 64
_SLICES = 10  # of the hosts, which look at their ranks in turn
_PATIENCE_S = 600
_VERDICT = re.compile("^hangwatch: (HANG|SLOWDOWN)", re.MULTILINE)
_CAUSES = {
    "mismatch": "collective-mismatch",
    "idle": "rank-blocked",
    "straggler": "straggler",
    "lost": "host-unreachable",
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float  # the coordinator's
    hosts_cpu_seconds: float  # that simulating the hosts took

    def since(self, start: "Cost") -> "Cost":
        return Cost(
            self.seconds - start.seconds,
            self.cpu_seconds - start.cpu_seconds,
            self.hosts_cpu_seconds - start.hosts_cpu_seconds,
        )


@dataclass(frozen=True)
class Outcome:
    streams: int
    healthy_cores: float
    to_verdict: Cost  # from the fault
    to_bundle: Cost  # from the fault to the bundle that has every rank
    memory: int
    bundle: Path
    is_right: bool
    stacks: int


async def _serve(host: FleetHost, address: str, secret: str, turn: asyncio.Semaphore) -> None:
    async with grpc.aio.insecure_channel(address, _OWN_CONNECTION) as channel:
        stub = CoordinatorStub(channel)  # type: ignore[no-untyped-call]
        while True:  # as an agent does
            outbox: asyncio.Queue[pb.Heartbeat] = asyncio.Queue()
            host.connect(outbox.put_nowait)
            with suppress(*_BROKEN):
                async with turn:
                    stream = stub.Watch(
                        metadata=metadata(secret),
                        wait_for_ready=True,
                        compression=COMPRESSION,
                    )
                    await stream.write(host.envelope())
                    command = await stream.read()
                writing = asyncio.create_task(_write(outbox, stream))
                try:
                    while isinstance(command, pb.Command):
                        host.obey(command, time.monotonic())
                        command = await stream.read()
                finally:
                    writing.cancel()
            await asyncio.sleep(0.5)


async def _write(
    outbox: "asyncio.Queue[pb.Heartbeat]", stream: "grpc.aio.StreamStreamCall[pb.Heartbeat, object]"
) -> None:
    with suppress(*_BROKEN):
        while True:
            await stream.write(await outbox.get())


async def _look(hosts: list[FleetHost]) -> None:
    due = time.monotonic()
    for part in cycle(range(_SLICES)):
        for at, host in enumerate(hosts[part::_SLICES]):
            host.look(time.monotonic())
            if at % 64 == 63:  # so that what they have said goes out meanwhile
                await asyncio.sleep(0)
        due = max(due + LOOK_S / _SLICES, time.monotonic())
        await asyncio.sleep(due - time.monotonic())


async def _foresee_stall(hosts: list[FleetHost], deadline: float) -> None:
    for at, host in enumerate(hosts):
        if time.monotonic() >= deadline:
            return
        host.foresee_stall()
        if at % 64 == 63:
            await asyncio.sleep(0.01)


def hang_a_fleet(jobs: Jobs, ranks: int, fault: str, healthy_seconds: float) -> Outcome:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    job = jobs.run("sleep", 3 * _PATIENCE_S)
    folder = wait_until(lambda: folders_below(job.out, PLAN), "the run's folder")[0]
    # It has made some steps already, so that every rank has a history.
    fleet = FleetJob(ranks, fault, began=time.monotonic() - 3600)
    gc.disable()  # each pass over the hosts would stop them all at once, for seconds
    try:
        return asyncio.run(_play(fleet, job, folder, healthy_seconds))
    finally:
        gc.enable()
        job.clean_up()


async def _play(fleet: FleetJob, job: Job, folder: RunFolder, healthy_seconds: float) -> Outcome:
    coordinator: psutil.Process = job.helper("coordinator")
    plan, secret = folder.read_plan(), read_secret(folder.secret)
    count, turn = fleet.size // RANKS_PER_HOST, asyncio.Semaphore(_DIALLING_AT_ONCE)
    hosts = [FleetHost(n, fleet, plan.run.id, time.monotonic()) for n in range(count)]
    tasks = [asyncio.create_task(_serve(host, plan.address, secret, turn)) for host in hosts]
    tasks.append(asyncio.create_task(_look(hosts)))
    await _until(lambda: f"watching {fleet.size:,}/" in job.stderr, job)
    await asyncio.sleep(_SETTLING_S / 2)
    for host in hosts:
        host.spread(time.monotonic())
    await asyncio.sleep(_SETTLING_S / 2)
    port = int(plan.address.rpartition(":")[2])
    streams = sum(c.laddr[1] == port and bool(c.raddr) for c in coordinator.net_connections())

    def so_far() -> Cost:
        return Cost(time.monotonic(), cpu_seconds(coordinator), time.process_time())

    began = so_far()
    fleet.failed_at = began.seconds + healthy_seconds
    await _foresee_stall(hosts, fleet.failed_at)
    await asyncio.sleep(fleet.failed_at - time.monotonic())
    fault = replace(so_far(), seconds=fleet.failed_at)
    healthy = fault.since(began)
    await _until(lambda: _VERDICT.search(job.stderr), job)
    to_verdict = so_far().since(fault)
    await _until(lambda: _is_whole(job.stderr, fleet), job)
    to_bundle = so_far().since(fault)
    await asyncio.sleep(max(_SETTLING_S, to_bundle.cpu_seconds))  # for the native stacks
    memory = peak_memory(coordinator.pid)
    job.clean_up()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)

    bundle = read_bundle(job.bundles()[0])
    return Outcome(
        streams=streams - 1,  # this host's own agent has one too
        healthy_cores=healthy.cpu_seconds / healthy.seconds,
        to_verdict=to_verdict,
        to_bundle=to_bundle,
        memory=memory,
        bundle=job.bundles()[0],
        is_right=is_right(fleet, bundle.incident.verdict),
        stacks=sum(bool(dump.threads) for dump in bundle.evidence.dumps.values()),
    )


def _is_whole(stderr: str, fleet: FleetJob) -> bool:
    """Tells whether the coordinator has said that the bundle on disk has every rank's stacks."""
    return f"tacks of {fleet.reachable:,}/{fleet.size:,} ranks" in stderr


def is_right(fleet: FleetJob, verdict: Verdict | None) -> bool:
    """Tells whether it has the cause and just the culprits, and the line if one rank is held up."""
    if verdict is None or verdict.cause != _CAUSES[fleet.fault]:
        return False
    blamed, first = (
        [each.rank for each in verdict.culprits],
        fleet.culprit // RANKS_PER_HOST * RANKS_PER_HOST,
    )
    if fleet.fault == "lost":
        return blamed == list(range(first, first + RANKS_PER_HOST))
    return blamed == [fleet.culprit] and (
        fleet.fault == "mismatch" or verdict.culprits[0].frame == LOADER
    )


async def _until(condition: Callable[[], object], job: Job) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for the coordinator:\n{job.stderr}")
        await asyncio.sleep(0.1)
