"""Makes a run's folder, plan and secret ready for its coordinator."""

import os
import pwd
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from hangwatch.bundle.files import spare_folders
from hangwatch.bundle.folder import RunFolder, Unwritable
from hangwatch.bundle.read_group import let_read, make_parents
from hangwatch.coordinator.outputs.destinations import NOWHERE, Destinations
from hangwatch.launch import ports
from hangwatch.model.plan import Plan, Policy
from hangwatch.model.run import Run, Summary, utc_now
from hangwatch.os_text import as_text
from hangwatch.redact import redact_command, secrets_in
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import create_secret
from hangwatch.terminal import say

_FIRST_SUMMARY_S = 30.0  # for the coordinator to start, as from a busy file server


@dataclass(frozen=True)
class Cluster:
    """What the user has said about the job's other hosts and those who watch from outside."""

    job_id: str = ""
    coordinator: Address | None = None
    listen: Address | None = None
    secret_file: Path | None = None
    tls: tuple[str, str] | None = None  # the files of the certificate and its key
    tls_ca: str = ""
    logs: str = ""
    metrics: Address | None = None
    verdict_file: str = ""
    nccl_trace: bool = False
    own: tuple[str, ...] = ()
    destinations: Destinations = NOWHERE


def open_run(
    command: Sequence[str],
    out: Path,
    policy: Policy,
    cluster: Cluster,
    secret: str,
    held: ExitStack,
    before: Run | None = None,
) -> tuple[Plan, RunFolder]:
    """Creates the folder and plan of a run, which may be the attempt after `before`.

    Any `cluster.listen` must be reserved already. A wrong --out is refused, but neither a full
    disk nor one that fails between attempts keeps the job from running.
    """
    try:
        return _open_in(out, command, policy, cluster, secret, held, before)
    except Unwritable as error:
        for spare in spare_folders() if before or error.is_full else ():
            with suppress(Unwritable):
                opened = _open_in(spare, command, policy, cluster, secret, held, before)
                where = f"{spare} on {os.uname().nodename}"
                say(f"cannot write to {out} ({error.reason}), so this run is kept in {where}")
                return opened
        raise


def _open_in(
    out: Path,
    command: Sequence[str],
    policy: Policy,
    cluster: Cluster,
    secret: str,
    held: ExitStack,
    before: Run | None,
) -> tuple[Plan, RunFolder]:
    local = ports.reserve_local(held)
    parents = make_parents(out, policy.read_group)
    named = RunFolder.create(out, cluster.job_id, policy.read_group).path
    folder = RunFolder(named.absolute(), policy.read_group)
    if policy.read_group is not None:
        _share([*parents, named], policy.read_group)
    run = Run(
        id=os.urandom(8).hex(),
        job_id=cluster.job_id or named.name,
        command=redact_command(command, secrets_in(os.environ) + cluster.destinations.urls),
        started=utc_now(),
        owner=_owner(),
        host=as_text(os.uname().nodename),
        state="running",
        summary_every=_FIRST_SUMMARY_S,
    )
    if before:
        run.job_id, run.attempt = before.job_id, before.attempt + 1
        run.first_attempt = before.first_attempt or before.id
    plan = Plan(
        run, policy, str(cluster.listen or local), str(local), as_text(str(named)), os.getcwd(),
        cluster.tls, str(cluster.metrics or ""), cluster.verdict_file,
    )  # fmt: skip
    try:
        create_secret(folder.secret, secret)
        folder.write_plan(plan)
        folder.write_summary(Summary(run))
    except OSError as error:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise Unwritable(out, error) from None
    folder.reserve_room()
    held.callback(folder.close)
    return plan, folder


def _share(folders: Sequence[Path], group: int) -> None:
    for folder in folders:
        try:
            let_read(folder, group)
        except OSError as error:
            say(
                f"--read-group: group {group} cannot be let into {folder} ({error.strerror}), so "
                "the run stays private. Join the group, or put --out in a setgid folder of it"
            )
            return


def _owner() -> str:
    """Returns the user's name. A pod's user is nobody in particular, so it is told the name."""
    if given := os.environ.get("HANGWATCH_OWNER"):
        return as_text(given)
    try:
        return as_text(pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:
        return str(os.getuid())
