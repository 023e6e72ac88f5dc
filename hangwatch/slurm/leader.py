"""Leads a job's run, from the first knock until the leading step ends on this node."""

import os
import shutil
import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.coordinator.outputs.notify.giving_up import LastAttempt, announce
from hangwatch.launch import ports
from hangwatch.launch.restart_policy import Attempt, attempt_of, decide, last_verdict
from hangwatch.launch.setup import Cluster, open_run
from hangwatch.model.plan import Plan, Policy
from hangwatch.model.run import Run
from hangwatch.rpc.address import Address
from hangwatch.slurm import commands
from hangwatch.slurm.job_watch import DEATHS_HEARD_S, JobWatch
from hangwatch.slurm.knock import MOST_BYTES, LeadingStep, checked, signed
from hangwatch.slurm.step import RUN_LINK, Step
from hangwatch.terminal import say


class Knock(msgspec.Struct):
    command: list[str]  # of a rank, if one is still alive
    variables: dict[str, str]  # hangwatch's options, as that rank has them


def lead(
    door: socket.socket, task: int, own: Path, out: Path, policy: Policy, cluster: Cluster
) -> None:
    """`own` is the folder by which the epilog knows of us."""
    leading = LeadingStep()
    secret = leading.secret()
    watch = JobWatch(leading, task, Step(own))
    door.setblocking(True)
    first = _decoded(checked(secret, door.recv(MOST_BYTES, socket.MSG_PEEK)) or b"")
    policy, before = _as_slurm_allows(policy, leading), _attempt_before(leading)
    with ExitStack() as held:
        listen = ports.reserve(Address("", 0), held)
        cluster = replace(cluster, job_id=leading.job_id, listen=listen)
        plan, folder = open_run(first.command, out, policy, cluster, secret, held, before)
        (own / RUN_LINK).symlink_to(folder.path)
        threading.Thread(
            target=_answer, args=(door, secret, listen.port, first), daemon=True
        ).start()
        status = watch.see_through(folder, cluster.destinations)
    (own / RUN_LINK).unlink(missing_ok=True)
    if policy.restart and not watch.is_cancelled:
        _restart(plan, folder, status, cluster.destinations)
    shutil.rmtree(own, ignore_errors=True)


def _as_slurm_allows(policy: Policy, leading: LeadingStep) -> Policy:
    """We did not start the job, so we can end only its ranks, and requeue only a batch job."""
    timeouts = msgspec.structs.replace(policy.timeouts, deaths_heard=DEATHS_HEARD_S)
    restart = policy.restart * leading.is_batch
    return msgspec.structs.replace(
        policy, kill="ranks", only_joined=True, restart=restart, timeouts=timeouts
    )


def _attempt_before(leading: LeadingStep) -> Run | None:
    count = os.environ.get("SLURM_RESTART_COUNT", "")
    if count.isdecimal() and int(count):
        return Run("", leading.job_id, (), "", attempt=int(count) - 1)
    return None


def _answer(door: socket.socket, secret: str, port: int, first: Knock) -> None:
    has_warned = False
    while True:
        with suppress(OSError):
            question, sender = door.recvfrom(MOST_BYTES)
            if knock := checked(secret, question):
                door.sendto(signed(secret, str(port).encode(), question), sender)
                later = _decoded(knock)
                if later.command and later.variables != first.variables and not has_warned:
                    has_warned = True
                    say("this step has other HANGWATCH_ options, but those of the first one hold")


def _decoded(knock: bytes) -> Knock:
    return msgspec.json.decode(knock, type=Knock)


def _restart(plan: Plan, folder: RunFolder, status: int | None, destinations: Destinations) -> None:
    summary = folder.read_summary()
    verdict = last_verdict(summary)
    if status is None:
        status = int(verdict is not None)
    elif status and verdict and verdict.kind == "hang":
        status = control.KILLED_STATUS  # srun has passed on the SIGTERM that was ours
    attempts = [Attempt(1)] * plan.run.attempt + [attempt_of(summary, status, "", False)]
    restarts, reason = decide(attempts, plan.policy.restart, plan.policy.timeouts)
    if restarts:
        say(f"restart {len(attempts)} of {plan.policy.restart}, by requeueing the job: {reason}")
        reason = commands.requeue(plan.run.job_id)
    if status and reason:
        say(f"not restarting: {reason}")
        announce(destinations, LastAttempt(plan, summary.run, verdict, folder.path), reason)
