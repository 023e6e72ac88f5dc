"""Runs the coordinator's gRPC server, its clock, and its pipes to `hangwatch run`."""

import asyncio
import gc
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from functools import partial

import grpc
import psutil
from grpc_health.v1 import health, health_pb2_grpc

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.clearing import clear_hosts
from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.coordinator.outputs.error_log import surviving
from hangwatch.coordinator.server.service import Service
from hangwatch.errors import UserError
from hangwatch.model.plan import Plan
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.address import Address
from hangwatch.rpc.channel import MAX_HEARTBEAT_BYTES
from hangwatch.rpc.secret import read_file, read_secret
from hangwatch.rpc.watch_pb2_grpc import add_CoordinatorServicer_to_server
from hangwatch.terminal import never_wait, printable, say
from hangwatch.versions import OtherVersion, unwatched

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_HEARTBEAT_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    # Or gRPC answers each heartbeat with a ping to measure the link, which doubles a pulse's cost.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_channelz", 0),
]
_AGENT_START_S = 5.0  # a very short job can be over before its agent has connected
_SLOW_START_S = 30.0  # as from a file server that is busy with the ranks' imports
_DESERTED_S = 5.0
_NO_RANKS_S = 60.0
_NO_RANKS_HINT = (
    "no rank seen yet. If the job runs on other hosts, give --listen :0, and check them with "
    "`hangwatch doctor -- LAUNCHER`"
)
# A collection goes through the objects of every stream, which takes seconds in a large job. So the
# more streams there are, the more new objects it waits for.
OBJECTS_PER_COLLECTION = 50_000
_OBJECTS_PER_HOST = 64
_STOP = "stop"  # a signal to a coordinator that runs alone, which is not the end of the job


async def start_server(coordinator: Coordinator, secret: str) -> grpc.aio.Server:
    server = grpc.aio.server(options=_OPTIONS)
    add_CoordinatorServicer_to_server(Service(coordinator, secret), server)  # type: ignore[no-untyped-call]
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    plan = coordinator.plan
    try:
        server.add_insecure_port(plan.address)
        if not plan.is_local:
            _listen_to_other_hosts(server, plan)
    except RuntimeError:
        raise UserError(f"cannot listen on {plan.listen}; choose another address") from None
    await server.start()
    return server


async def _stop_server(server: grpc.aio.Server) -> None:
    """Also waits for its streams' tasks. gRPC prints a traceback for one that the loop ends."""
    await server.stop(grace=1)
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(left, timeout=1)


def _listen_to_other_hosts(server: grpc.aio.Server, plan: Plan) -> None:
    address = f"[::]{plan.listen}" if plan.listen.startswith(":") else plan.listen
    if plan.tls:
        certificate, key = read_file(plan.tls[0], "certificate"), read_file(plan.tls[1], "key")
        server.add_secure_port(address, grpc.ssl_server_credentials([(key, certificate)]))
    else:
        server.add_insecure_port(address)


def _is_stopped(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.Error:
        return False


async def serve(folder: RunFolder, destinations: Destinations, supervised: bool) -> None:
    """Serves until the job has exited or, with no supervisor to say so, its ranks are gone."""
    never_wait()

    def tell(line: str) -> None:
        if supervised:
            control.tell_supervisor(line)
        if line == control.KILL:  # each `hangwatch run` that has joined has a launcher to end too
            coordinator.hosts.broadcast(pb.Command(end=pb.End()))

    try:
        plan = folder.read_plan()
    except OtherVersion as error:
        if not supervised:
            raise
        # hangwatch was upgraded under a live run, whose supervisor tries again after a failure.
        say(unwatched(str(error)))
        tell(control.UNWATCHED)
        return
    folder.read_group = plan.policy.read_group
    coordinator = Coordinator(plan, folder, tell, destinations)
    logging.basicConfig(handlers=[coordinator.errors])
    server = await start_server(coordinator, read_secret(folder.secret))
    if plan.metrics:
        _serve_metrics(coordinator)
    lines: asyncio.Queue[str] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def say_busy() -> None:
        tell(control.BUSY)
        loop.call_later(1, say_busy)

    def hear(line: str) -> None:
        loop.call_soon_threadsafe(lines.put_nowait, line)
        if line.startswith(control.EXITED):
            loop.call_soon_threadsafe(say_busy)

    if supervised:
        threading.Thread(target=control.listen_to_supervisor, args=(hear,), daemon=True).start()
    else:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lines.put_nowait, _STOP)
    status = await _watch(coordinator, lines, supervised)

    await _await_agents(coordinator, has_failed=bool(status))
    may_restart = plan.policy.restart and status is not None
    await coordinator.finish(
        status, partial(_restarts, coordinator, lines) if may_restart else None
    )
    coordinator.hosts.broadcast(coordinator.farewell)  # to those who have dialled again
    await _stop_server(server)
    coordinator.errors.outbox.flush(1)
    folder.close()


async def _restarts(coordinator: Coordinator, lines: "asyncio.Queue[str]") -> bool:
    """Asks `hangwatch run` whether it restarts, and tells whether the hosts are clear for that."""
    if coordinator.unwatched:
        return False
    control.tell_supervisor(f"{control.JUDGED} {coordinator.ranks_signal()}")
    if await lines.get() != control.AGAIN:
        return False
    obstacle = ""
    if not coordinator.plan.is_local:  # it has seen to its own host
        obstacle = await clear_hosts(coordinator.hosts, is_called_off=lambda: not lines.empty())
    control.tell_supervisor(f"{control.CLEARED} {printable(obstacle)}")
    return not (obstacle or coordinator.unwatched)


async def _await_agents(coordinator: Coordinator, has_failed: bool) -> None:
    """Gives agents that are still starting the time to tell of a job that was over at once."""

    async def until(condition: Callable[[], object], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not (condition() or coordinator.unwatched) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    def has_all_ranks() -> bool:
        jobs = coordinator.jobs.all
        return bool(jobs) and all(len(job.states) >= job.size for job in jobs)

    await until(lambda: coordinator.hosts.links, _SLOW_START_S if has_failed else _AGENT_START_S)
    if has_failed and not coordinator.plan.is_local:
        await until(has_all_ranks, _AGENT_START_S)


def _serve_metrics(coordinator: Coordinator) -> None:
    # Imported here, since most runs have no use for it and it takes a tenth of a second.
    from hangwatch.coordinator.server.metrics import RoleLabels, health, readings
    from hangwatch.rpc.monitoring import serve_metrics

    plan = coordinator.plan
    read, check = partial(readings, coordinator, RoleLabels()), partial(health, coordinator)
    serve_metrics(Address.parse(plan.metrics), plan.run.job_id, read, check)


async def _watch(
    coordinator: Coordinator, lines: "asyncio.Queue[str]", supervised: bool
) -> int | None:
    alive_at = time.monotonic()
    hint_at = alive_at + _NO_RANKS_S
    awaits_job = not supervised and not coordinator.plan.run.command
    while True:
        gc.set_threshold(OBJECTS_PER_COLLECTION + _OBJECTS_PER_HOST * len(coordinator.hosts.links))
        try:
            word, _, rest = (
                await asyncio.wait_for(lines.get(), coordinator.tick_seconds)
            ).partition(" ")
        except asyncio.TimeoutError:
            with surviving():
                coordinator.tick(suspended=supervised and _is_stopped(os.getppid()))
            now = time.monotonic()
            if coordinator.jobs.all:
                awaits_job, hint_at = False, math.inf
            elif supervised and now >= hint_at and not coordinator.unwatched:
                hint_at = math.inf
                if not coordinator.has_inner_run:
                    say(_NO_RANKS_HINT)
            expected = supervised or awaits_job or coordinator.hosts.has_joined_runs
            if expected or any(job.is_alive for job in coordinator.jobs.all):
                alive_at = now
            if now - alive_at > _DESERTED_S:
                return None
            continue
        if word == _STOP:
            return None
        if word == control.ENDING:
            await coordinator.job_is_ending()
        elif word == control.EXITED:
            return int(rest) if rest else None
        else:  # `hangwatch run` was killed. The job goes on, and so do we.
            supervised = False
