"""The gRPC handlers. They check who is calling and pass the message on; they decide nothing."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc

from hangwatch import __version__, versions
from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.coordinator.server.commands import Commands
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.channel import SECRET_KEY, VERSION_KEY

Context = grpc.aio.ServicerContext[Any, Any]


class Service:
    def __init__(self, coordinator: Coordinator, secret: str) -> None:
        self._coordinator, self._secret = coordinator, secret.encode()

    async def _admit(self, context: Context) -> None:
        if not hmac.compare_digest(_given(context, SECRET_KEY).encode(), self._secret):
            problem = "the secret is missing or wrong; give both sides the same --secret-file"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, problem)

    async def _admit_question(self, context: Context) -> None:
        await self._admit(context)
        if reason := _mismatch(context, "this command"):
            await _refuse_version(context, reason)
        if reason := self._coordinator.unwatched:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)

    async def _check_job(self, heartbeat: pb.Heartbeat, context: Context) -> None:
        run = self._coordinator.plan.run
        if heartbeat.job_id not in ("", run.job_id):
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED, "this coordinator has another job"
            )

    async def Watch(self, _heartbeats: AsyncIterator[pb.Heartbeat], context: Context) -> None:
        await self._admit(context)
        try:
            await self._watch(context)
        except (ValueError, *codec.MALFORMED) as error:
            await context.abort(
                grpc.StatusCode.INVALID_ARGUMENT, f"malformed heartbeat: {error}"[:200]
            )

    async def _watch(self, context: Context) -> None:
        # gRPC's iterator would keep the last heartbeat of every stream.
        hello = await context.read()
        if not isinstance(hello, pb.Heartbeat):
            return
        await self._check_job(hello, context)
        hosts = self._coordinator.hosts
        if hello.run_id not in ("", hosts.run_id) or not hello.host:
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED, "this coordinator has another run"
            )
        if reason := _mismatch(context, f"the agent on {hello.host}"):
            self._coordinator.stop_watching(reason)
            await _refuse_version(context, versions.unwatched(reason))
        commands = hosts.connect(hello)

        async def receive() -> None:
            while isinstance(heartbeat := await context.read(), pb.Heartbeat):
                await self._check_job(heartbeat, context)
                # A sidecar speaks of the attempt before until it has read its welcome.
                if heartbeat.run_id == hosts.run_id:
                    hosts.receive(hello, heartbeat, commands)
                    self._check_probe(hello.host, heartbeat.other_probe)
                elif heartbeat.changes:  # which the next will build on all the same
                    commands.decoder.decode(heartbeat.changes)
                del heartbeat  # or each of thousands of streams keeps its last

        tasks = []
        try:
            # gRPC cannot send a refusal while the stream's first message is still on its way.
            await context.write(await commands.take())
            tasks = [asyncio.create_task(work) for work in (receive(), _send(commands, context))]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            hosts.disconnect(hello, commands)

    def _check_probe(self, host: str, other_version: str) -> None:
        if other_version:
            probe = f"the probe in the job's Python on {host}"
            self._coordinator.stop_watching(versions.mismatch(probe, other_version, "its agent"))

    async def Status(self, _request: pb.StatusRequest, context: Context) -> pb.StatusReply:
        await self._admit_question(context)
        watchers = self._coordinator.watchers.values()
        return pb.StatusReply(
            summary=codec.encode(self._coordinator.incident_log.summary()),
            worlds=codec.encode([w.collector.evidence() for w in watchers if w.job.is_alive]),
        )

    async def Snapshot(self, _request: pb.SnapshotRequest, context: Context) -> pb.SnapshotReply:
        await self._admit_question(context)
        return pb.SnapshotReply(bundles=await self._coordinator.snapshot())


def _given(context: Context, key: str) -> str:
    return next((str(v) for name, v in context.invocation_metadata() or () if name == key), "")


def _mismatch(context: Context, caller: str) -> str:
    version = _given(context, VERSION_KEY) or versions.UNSTATED
    return "" if version == __version__ else versions.mismatch(caller, version, "the coordinator")


async def _refuse_version(context: Context, reason: str) -> None:
    trailer = ((VERSION_KEY, __version__),)
    await context.abort(grpc.StatusCode.PERMISSION_DENIED, reason, trailer)


async def _send(commands: Commands, context: Context) -> None:
    """Sends commands up to `leave`, so that the server need not wait for the stream to end."""
    with suppress(grpc.aio.BaseError):  # the agent has gone
        while not (command := await commands.take()).HasField("leave"):
            await context.write(command)
        await context.write(command)
