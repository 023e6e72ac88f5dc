import importlib.util
import os
import shutil
import sys
from pathlib import Path

from hangwatch.cli.options import Out
from hangwatch.coordinator.control import KILLED_STATUS
from hangwatch.errors import UserError
from hangwatch.model.plan import DEFAULT_OUT, Policy
from hangwatch.terminal import say

# So that Open MPI runs four ranks on any machine, as any user. MPICH needs no telling.
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def demo(out: Out = Path(DEFAULT_OUT)) -> int:
    """A real MPI job hangs, is diagnosed, and is ended."""
    from tempfile import TemporaryDirectory

    from hangwatch.launch.run import run_job

    mpiexec = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which(
        "mpiexec"
    )
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        raise UserError("the demo needs MPI; `pip install mpi4py mpich` brings one")
    os.environ.update(_OPEN_MPI)
    say("four MPI ranks will train until a file lock and an allreduce deadlock; then we say why")
    with TemporaryDirectory(prefix="hangwatch-demo-") as folder:
        # Inside an installed package it would not count as the user's own code.
        script = shutil.copy(Path(__file__).parents[1] / "demo" / "train.py", folder)
        status = run_job([mpiexec, "-n", "4", sys.executable, script], out, Policy(kill_after=0))
    return 0 if status == KILLED_STATUS else status or 1
