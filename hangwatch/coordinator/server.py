"""The coordinator's process: its gRPC server, its clock, and its pipes to `hangwatch run`."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import grpc
import psutil

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.coordinator.service import Service
from hangwatch.errors import UserError
from hangwatch.rpc.channel import MAX_HEARTBEAT_BYTES
from hangwatch.rpc.secret import read_secret
from hangwatch.rpc.watch_pb2_grpc import add_CoordinatorServicer_to_server

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_HEARTBEAT_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
]
_AGENT_START_S = 5.0  # a very short job can be over before its agent has connected
_DESERTED_S = 5.0


async def start_server(coordinator: Coordinator, secret: str) -> grpc.aio.Server:
    server = grpc.aio.server(options=_OPTIONS)
    add_CoordinatorServicer_to_server(Service(coordinator, secret), server)  # type: ignore[no-untyped-call]
    try:
        server.add_insecure_port(coordinator.plan.listen)
    except RuntimeError:
        raise UserError(
            f"cannot listen on {coordinator.plan.listen}; choose another address"
        ) from None
    await server.start()
    return server


def _tell_supervisor(line: str) -> None:
    with suppress(OSError):
        os.write(1, f"{line}\n".encode())


def _listen_to_supervisor(hear: Callable[[str], object]) -> None:
    for line in open(0, closefd=False):  # noqa: SIM115  (sys.stdin's lock would hold up our exit)
        hear(line.strip())
    hear("")


def _is_stopped(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.Error:
        return False


async def serve(folder: RunFolder, supervised: bool) -> None:
    """Until the job has exited. With no supervisor to say so, until its ranks are gone."""
    logging.basicConfig(handlers=[logging.FileHandler(folder.log, delay=True)])
    logging.raiseExceptions = False
    tell = _tell_supervisor if supervised else lambda _line: None
    coordinator = Coordinator(folder.read_plan(), folder, tell)
    server = await start_server(coordinator, read_secret(folder.secret))
    lines: asyncio.Queue[str] = asyncio.Queue()
    if supervised:
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=_listen_to_supervisor,
            args=(lambda line: loop.call_soon_threadsafe(lines.put_nowait, line),),
            daemon=True,
        ).start()
    status = await _watch(coordinator, lines, supervised)

    deadline = time.monotonic() + _AGENT_START_S
    while not coordinator.hosts.links and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    await coordinator.finish(status)
    await server.stop(grace=1)
    folder.close()


async def _watch(
    coordinator: Coordinator, lines: "asyncio.Queue[str]", supervised: bool
) -> int | None:
    alive_at = time.monotonic()
    while True:
        try:
            word, _, rest = (
                await asyncio.wait_for(lines.get(), coordinator.tick_seconds)
            ).partition(" ")
        except asyncio.TimeoutError:
            coordinator.tick(suspended=supervised and _is_stopped(os.getppid()))
            now = time.monotonic()
            if supervised or any(world.is_alive for world in coordinator.worlds.all):
                alive_at = now
            if now - alive_at > _DESERTED_S:
                return None
            continue
        if word == control.ENDING:
            await coordinator.job_is_ending()
        elif word == control.EXITED:
            return int(rest)
        else:  # `hangwatch run` was killed. The job goes on, and so do we.
            supervised = False
