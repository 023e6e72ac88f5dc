from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli.options import Baseline, JobId, KillAfter, OnIncident, Out, Timeout, policy_from
from hangwatch.errors import UserError
from hangwatch.model.plan import DEFAULT_OUT


def run(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    out: Out = Path(DEFAULT_OUT),
    timeout: Timeout = "auto",
    kill_after: KillAfter = "never",
    on_incident: OnIncident = "",
    job_id: JobId = "",
    baseline: Baseline = None,
) -> int:
    """Watch mpirun, mpiexec, srun, horovodrun, torchrun or plain python.

    Exits with the job's own status, 128+N for a signal, or 124 if hangwatch ended it.
    """
    from hangwatch.launch.run import run_job

    if not command or not command[0]:
        raise UserError("give a command to watch: hangwatch run -- mpirun -np 4 python train.py")
    return run_job(command, out, policy_from(timeout, kill_after, on_incident, baseline), job_id)
