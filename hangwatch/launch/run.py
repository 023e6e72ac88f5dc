"""Sets up each attempt of a command, and sees it through."""

import os
import shutil
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from hangwatch.agent.output import starts
from hangwatch.bundle.folder import RunFolder
from hangwatch.errors import UserError
from hangwatch.launch import defaults, launchers, ports, reach, secret_transfer
from hangwatch.launch.environment import as_given, own_command, watched
from hangwatch.launch.events import Events
from hangwatch.launch.helper import Helper
from hangwatch.launch.rendezvous import default_rendezvous
from hangwatch.launch.restarts import Follower, Leader
from hangwatch.launch.setup import Cluster, open_run
from hangwatch.launch.start import CannotStart, become_job
from hangwatch.launch.supervisor import CalledOff, Supervisor
from hangwatch.model.plan import Plan, Policy
from hangwatch.os_text import as_text
from hangwatch.probe.agent_starter import claim_host
from hangwatch.probe.launchers import seats
from hangwatch.probe.settings import (
    FORWARDED_VARIABLE,
    SECRET_VARIABLE,
    Settings,
    attempt_variables,
    logs_folder,
)
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import agreed_secret, create_secret, read_secret
from hangwatch.terminal import say


def run_job(
    command: Sequence[str], out: Path, policy: Policy, cluster: Cluster | None = None
) -> int:
    """Returns the status to exit with. Raises UserError only before the job has started."""
    cluster, secret = _with_defaults(command, cluster or Cluster())
    if not cluster.coordinator and _is_a_rank_of_an_outer_run():
        become_job(command, as_given(os.environ))
    defaults.tell_outer_run()
    with ExitStack() as held:
        if rendezvous := cluster.coordinator:
            # The first to come on the coordinator's own host starts it, and the others join.
            wanted = cluster.listen or (
                rendezvous if rendezvous.is_loopback else rendezvous._replace(host="")
            )
            listen = _reserved(wanted, held) if rendezvous.is_this_host() else None
            if listen is None:
                return _join(command, cluster, secret, bool(policy.restart))
        elif cluster.listen:
            if not (listen := _reserved(cluster.listen, held)):
                say(f"cannot listen on {cluster.listen}, so only this host's ranks are watched")
        elif reach.has_other_hosts(command, os.environ):
            listen = _reserved(Address("", 0), held)
        else:
            listen = None
        return _lead(command, out, policy, replace(cluster, listen=listen), secret)


def _is_a_rank_of_an_outer_run() -> bool:
    """Alone, it would see one rank of the job. The outer run sees them all."""
    kinds = ("openmpi:", "hydra:", "horovod:")
    ours = [seat for seat in seats(os.environ, os.getpid()) if seat.world.startswith(kinds)]
    return FORWARDED_VARIABLE in os.environ and any(seat.size > 1 for seat in ours)


def _with_defaults(command: Sequence[str], cluster: Cluster) -> tuple[Cluster, str]:
    """Returns the cluster with its defaults, and the secret: empty if a random one will do."""
    rendezvous = default_rendezvous(command, os.environ)
    job_id = cluster.job_id or as_text(
        rendezvous.job_id if rendezvous else os.environ.get("SLURM_JOB_ID", "")
    )
    cluster = replace(cluster, job_id=job_id)
    if cluster.coordinator and not job_id:
        raise UserError("--coordinator needs a --job-id, the same on every node")
    if cluster.coordinator or cluster.secret_file:
        secret = agreed_secret(cluster.secret_file, job_id)
    elif rendezvous:
        try:
            secret = agreed_secret(None, job_id)
        except UserError as error:  # the user did not ask to join, so this must not stop the job
            say(f"{error}; only this node is watched. Give every node the same --secret-file")
            return cluster, ""
    else:
        secret = ""
    return replace(
        cluster, coordinator=cluster.coordinator or (rendezvous and rendezvous.coordinator)
    ), secret


def _reserved(address: Address, held: ExitStack) -> Address | None:
    with suppress(OSError):
        return ports.reserve(address, held)
    return None


def _lead(command: Sequence[str], out: Path, policy: Policy, cluster: Cluster, secret: str) -> int:
    events = Events()
    leader = Leader(command, [str(out), cluster.verdict_file], cluster.destinations)
    before, status = None, 0
    while True:
        with ExitStack() as held:
            supervisor = Supervisor(events)
            try:
                plan, folder = open_run(command, out, policy, cluster, secret, held, before)
                leader.follow(supervisor, plan, folder)
                status = _lead_attempt(command, plan, folder, cluster, supervisor, held)
            except (UserError, CalledOff) as error:
                if before is None:
                    raise
                leader.call_off(str(error))
                return status
            if not policy.restart or not leader.restarts():
                return status
            before = plan.run


def _lead_attempt(
    command: Sequence[str],
    plan: Plan,
    folder: RunFolder,
    cluster: Cluster,
    supervisor: Supervisor,
    held: ExitStack,
) -> int:
    agent = ["agent", f"--run-id={plan.run.id}", f"--logs={cluster.logs}", "--verdict-file="]
    local = [*agent, f"--coordinator={plan.address}", f"--secret-file={folder.secret}", "--tls-ca="]
    remote = local
    if cluster.listen:
        secret_file = (cluster.secret_file or folder.secret).absolute()
        remote = [*agent, *_way_here(cluster.listen, cluster), f"--secret-file={secret_file}"]
    # With --logs, the other hosts have agents already.
    agent_command = [] if cluster.logs else own_command(*remote)
    settings = Settings(
        plan.run.id, cluster.logs, agent_command, cluster.nccl_trace, list(cluster.own)
    )
    env = watched(os.environ, settings) | attempt_variables(plan.run.attempt)
    env |= defaults.offer(folder.path, plan.policy, cluster.destinations, held)
    starts_agents = bool(cluster.listen and settings.agent_command)
    secret = read_secret(folder.secret)
    if starts_agents and not cluster.secret_file and reach.keeps_variables_private(command):
        env[SECRET_VARIABLE] = secret
    _own_logs(plan.run.id, cluster.logs, held)
    helpers = [
        Helper(
            ["coordinator", "--run", str(folder.path), "--supervised"],
            hear=supervisor.hear,
            variables=cluster.destinations.variables(),
        ),
        Helper(
            [*local, "--supervised"],
            log=folder.log,
            hear=supervisor.hear,
            variables=_output_starts(supervisor),
        ),
    ]
    if starts_agents:
        supervisor.once_started = lambda: secret_transfer.deliver(command, settings, secret)
    try:
        adapted = launchers.adapted(command, env, starts_agents)
        return supervisor.run(adapted, env, helpers, plan.run.id)
    except (CannotStart, CalledOff):
        shutil.rmtree(folder.path, ignore_errors=True)
        raise


def _way_here(listen: Address, cluster: Cluster) -> list[str]:
    """Returns the options by which an agent on another host finds this one."""
    if not listen.is_wildcard:
        hosts = [listen.host]
    elif cluster.tls:  # a certificate is for a name
        hosts = [socket.gethostname()]
    else:
        hosts = reach.own_addresses() or ["127.0.0.1"]
    addresses = ",".join(str(Address(host, listen.port)) for host in hosts)
    return [f"--coordinator={addresses}", f"--tls-ca={cluster.tls_ca if cluster.tls else ''}"]


def _join(command: Sequence[str], cluster: Cluster, secret: str, restarts: bool) -> int:
    events, attempt, status = Events(), 0, 0
    while True:
        with ExitStack() as held:
            supervisor = Supervisor(events)
            follower = Follower(supervisor)
            try:
                status = _join_attempt(
                    command, cluster, secret, attempt, restarts, supervisor, held
                )
            except (UserError, CalledOff) as error:
                if not attempt:
                    raise
                say(f"not restarting after all: {error}")
                return status
            if not restarts or not (attempt := follower.next_attempt()):
                return status


def _join_attempt(
    command: Sequence[str],
    cluster: Cluster,
    secret: str,
    attempt: int,
    restarts: bool,
    supervisor: Supervisor,
    held: ExitStack,
) -> int:
    run_id = os.urandom(8).hex()
    helpers = []
    if logs := _own_logs(run_id, cluster.logs, held):
        with suppress(OSError):
            create_secret(logs / "secret", secret)
        agent = ["agent", "--guest", "--supervised"]
        agent += [f"--run-id={run_id}", f"--job-id={cluster.job_id}"]
        agent += [f"--coordinator={cluster.coordinator}", f"--secret-file={logs / 'secret'}"]
        agent += [f"--logs={cluster.logs}", f"--tls-ca={cluster.tls_ca}"]
        agent += [f"--verdict-file={cluster.verdict_file}"]
        agent += ["--restarts"] * restarts
        helpers.append(Helper(agent, hear=supervisor.hear, variables=_output_starts(supervisor)))
        say(f"joining job {cluster.job_id} at {cluster.coordinator}, which gives the verdicts")
    env = watched(
        os.environ, Settings(run_id, cluster.logs, [], cluster.nccl_trace, list(cluster.own))
    )
    env |= attempt_variables(attempt)
    return supervisor.run(launchers.adapted(command, env, False), env, helpers, run_id)


def _output_starts(supervisor: Supervisor) -> dict[str, str]:
    supervisor.events.block()  # or the thread that reads them could take the job's signals
    return starts.variables()


def _own_logs(run_id: str, root: str, held: ExitStack) -> Path | None:
    """Claims this host's folder of flight logs, so that its ranks let our agent trace them."""
    try:
        folder = logs_folder(run_id, root)
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        if (claim := claim_host(folder)) is not None:
            held.callback(os.close, claim)
            os.write(claim, str(os.getpid()).encode())
    except OSError:  # the probes will say so themselves
        return None
    return Path(folder)
