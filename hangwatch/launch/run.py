"""Sets up one run, and sees it through."""

import os
import shutil
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hangwatch.bundle.folder import RunFolder
from hangwatch.errors import UserError
from hangwatch.launch import launchers
from hangwatch.launch.environment import own_command, watched
from hangwatch.launch.helper import Helper
from hangwatch.launch.processes import CannotStart
from hangwatch.launch.supervisor import Supervisor
from hangwatch.model.plan import Plan, Policy
from hangwatch.model.run import Run, Summary, utc_now
from hangwatch.probe.settings import AGENT_PID_FILE, Settings, logs_folder
from hangwatch.redact import redact_command, secrets_in
from hangwatch.rpc.secret import create_secret


def run_job(command: Sequence[str], out: Path, policy: Policy, job_id: str = "") -> int:
    """Returns the status to exit with. Raises UserError only before the job has started."""
    folder = RunFolder.create(out, job_id)
    run = Run(
        id=os.urandom(8).hex(),
        job_id=job_id or folder.path.name,
        command=redact_command(command, secrets_in(os.environ)),
        started=utc_now(),
    )
    # Bound but not listening: it keeps the port for the coordinator, however often that restarts.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reservation.getsockname()[1]}"
        plan = Plan(run, policy, address, address, _text(folder.path), _text(os.getcwd()))
        folder = RunFolder(folder.path.absolute())
        try:
            create_secret(folder.secret)
            folder.write_plan(plan)
            folder.write_summary(Summary(run))
        except OSError as error:
            shutil.rmtree(folder.path, ignore_errors=True)
            raise UserError(
                f"cannot write to {out} ({error.strerror}); choose another folder with --out"
            ) from None
        return _supervise(command, plan, folder)


def _text(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _supervise(command: Sequence[str], plan: Plan, folder: RunFolder) -> int:
    agent = ["agent", "--coordinator", plan.address, "--secret-file", str(folder.secret)]
    agent += ["--run-id", plan.run.id]
    logs = None
    with suppress(OSError):  # the probes will say so themselves
        logs = logs_folder(plan.run.id)
        # They let this process and its descendants, the agent among them, trace them.
        Path(logs, AGENT_PID_FILE).write_text(str(os.getpid()))
    env = watched(os.environ, Settings(plan.run.id, "", own_command(*agent)))
    supervisor = Supervisor()
    helpers = [
        Helper(["coordinator", "--run", str(folder.path), "--supervised"], hear=supervisor.hear),
        Helper(agent, log=folder.log),
    ]
    try:
        return supervisor.run(launchers.adapted(command, env), env, helpers)
    except CannotStart:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    finally:
        folder.close()
        if logs:
            shutil.rmtree(logs, ignore_errors=True)
