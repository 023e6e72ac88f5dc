"""The coordinator's process: its gRPC server, its clock, and its pipes to `hangwatch run`."""

import asyncio
import logging
import math
import os
import signal
import threading
import time

import grpc
import psutil
from grpc_health.v1 import health, health_pb2_grpc

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.coordinator.service import Service
from hangwatch.coordinator.verdict_file import VerdictFile
from hangwatch.errors import UserError
from hangwatch.model.plan import Plan
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.address import Address
from hangwatch.rpc.channel import MAX_HEARTBEAT_BYTES
from hangwatch.rpc.secret import read_file, read_secret
from hangwatch.rpc.watch_pb2_grpc import add_CoordinatorServicer_to_server
from hangwatch.terminal import say

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_HEARTBEAT_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
]
_AGENT_START_S = 5.0  # a very short job can be over before its agent has connected
_DESERTED_S = 5.0
_NO_RANKS_S = 60.0
_NO_RANKS_HINT = (
    "no rank seen yet. If the job runs on other hosts, give --listen :0, and check them with "
    "`hangwatch doctor -- LAUNCHER`"
)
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


async def serve(folder: RunFolder, supervised: bool) -> None:
    """Until the job has exited. With no supervisor to say so, until its ranks are gone."""
    logging.basicConfig(handlers=[logging.FileHandler(folder.log, delay=True)])
    logging.raiseExceptions = False

    def tell(line: str) -> None:
        if supervised:
            control.tell_supervisor(line)
        if line == control.KILL:  # each `hangwatch run` that has joined has a launcher to end too
            coordinator.hosts.broadcast(pb.Command(end=pb.End()))

    plan = folder.read_plan()
    coordinator = Coordinator(plan, folder, tell)
    server = await start_server(coordinator, read_secret(folder.secret))
    if plan.metrics:
        _serve_metrics(coordinator)
    lines: asyncio.Queue[str] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    if supervised:
        threading.Thread(
            target=control.listen_to_supervisor,
            args=(lambda line: loop.call_soon_threadsafe(lines.put_nowait, line),),
            daemon=True,
        ).start()
    else:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lines.put_nowait, _STOP)
    verdict_file = VerdictFile(coordinator)
    status = await _watch(coordinator, lines, supervised, verdict_file)

    deadline = time.monotonic() + _AGENT_START_S
    while not coordinator.hosts.links and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    await coordinator.finish(status)
    verdict_file.update()
    coordinator.hosts.broadcast(pb.Command(leave=pb.Leave()))  # to those who have dialled again
    await server.stop(grace=1)
    folder.close()


def _serve_metrics(coordinator: Coordinator) -> None:
    # Imported here, since most runs have no use for it and it takes a tenth of a second.
    from hangwatch.coordinator.metrics import readings
    from hangwatch.rpc.monitoring import serve_metrics

    plan = coordinator.plan
    serve_metrics(Address.parse(plan.metrics), plan.run.job_id, lambda: readings(coordinator))


async def _watch(
    coordinator: Coordinator,
    lines: "asyncio.Queue[str]",
    supervised: bool,
    verdict_file: VerdictFile,
) -> int | None:
    alive_at = time.monotonic()
    hint_at = alive_at + _NO_RANKS_S
    awaits_job = not supervised and not coordinator.plan.run.command
    while True:
        try:
            word, _, rest = (
                await asyncio.wait_for(lines.get(), coordinator.tick_seconds)
            ).partition(" ")
        except asyncio.TimeoutError:
            coordinator.tick(suspended=supervised and _is_stopped(os.getppid()))
            now = time.monotonic()
            verdict_file.update()
            if coordinator.worlds.all:
                awaits_job, hint_at = False, math.inf
            elif supervised and now >= hint_at:
                hint_at = math.inf
                say(_NO_RANKS_HINT)
            expected = supervised or awaits_job or coordinator.hosts.has_guests
            if expected or any(world.is_alive for world in coordinator.worlds.all):
                alive_at = now
            if now - alive_at > _DESERTED_S:
                return None
            continue
        if word == _STOP:
            return None
        if word == control.ENDING:
            await coordinator.job_is_ending()
        elif word == control.EXITED:
            return int(rest)
        else:  # `hangwatch run` was killed. The job goes on, and so do we.
            supervised = False
