"""Asks the coordinator of a live run, which is found by its run folder."""

from pathlib import Path
from typing import Any

import grpc

from hangwatch.bundle.folder import PLAN, RunFolder, folders_below
from hangwatch.errors import UserError
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Summary
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.channel import Connection
from hangwatch.rpc.secret import read_secret
from hangwatch.versions import OtherVersion

_STATUS_S = 15.0
_SNAPSHOT_S = 90.0  # two rounds of stacks for each job, perhaps after a verdict's own
_EXPLAINED = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)


def live_runs(path: Path) -> list[RunFolder]:
    """Returns them oldest first. One that was killed outright looks live until it is asked."""
    if not path.is_dir():
        raise UserError(f"there is no folder {path}; give a run's folder, or the --out above it")
    if folders := folders_below(path, PLAN):
        return folders
    raise UserError(f"no job is running under {path}; `hangwatch report` reads a finished one")


def status_of(folder: RunFolder) -> tuple[Summary, list[Evidence]]:
    reply = _call(folder, "Status", pb.StatusRequest(), _STATUS_S)
    return codec.decode_summary(reply.summary), codec.decode_worlds(reply.worlds)


def snapshot_of(folder: RunFolder) -> list[Path]:
    reply = _call(folder, "Snapshot", pb.SnapshotRequest(), _SNAPSHOT_S)
    if not reply.bundles:
        raise UserError(
            f"no bundle came of {folder.path}: no rank is running yet, or its disk is full"
        )
    own = folder.path.resolve().name
    paths = map(Path, reply.bundles)  # elsewhere, if the run's own folder cannot be written
    return [folder.path / p.name if p.parent.name == own else p for p in paths]


def _call(folder: RunFolder, method: str, request: object, seconds: float) -> Any:
    try:
        plan = folder.read_plan()
    except OtherVersion as error:  # a run that was killed outright leaves its plan behind
        raise UserError(f"{error}, or use `hangwatch report` if the run has ended") from None
    connection = Connection(plan.address, read_secret(folder.secret))
    try:
        return getattr(connection.stub, method)(
            request, metadata=connection.metadata, timeout=seconds
        )
    except grpc.RpcError as error:
        if error.code() in _EXPLAINED:
            raise UserError(f"the run in {folder.path} cannot answer: {error.details()}") from None
        raise UserError(
            f"the run in {folder.path} does not answer ({error.code().name.lower()}); ask on the "
            "host where `hangwatch run` is, or use `hangwatch report` if it has ended"
        ) from None
    finally:
        connection.channel.close()
