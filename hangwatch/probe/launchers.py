"""Which rank of which job a process is, from what its launcher put in the environment."""

from __future__ import annotations

import os

from .frameworks import is_in, known

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Mapping, Sequence

# Set by the probe in a launcher that is Python, for the processes that it starts.
BELOW_LAUNCHER = "HANGWATCH_BELOW_LAUNCHER"


class Seat:
    """A rank's place in a job. `world` is the same for all of the job's ranks."""

    def __init__(self, world: str, rank: int, size: int) -> None:
        self.world, self.rank, self.size = world, rank, size

    def __str__(self) -> str:
        return f"{self.world}/{self.rank}"


def parent_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[1])


def start_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[19])


def command_of(pid: int) -> list[str]:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]


def _hydra_world(env: Mapping[str, str], pid: int) -> str:
    if "I_MPI_HYDRA_UUID" in env:  # Intel MPI
        return f"{env['I_MPI_HYDRA_UUID']}.{env.get('HYDRA_BSTRAP_PGID', '')}"
    # MPICH names the job in no variable, but its proxies are all given mpiexec's port.
    try:
        while pid > 1:
            pid = parent_of(pid)
            words = command_of(pid)
            if "--control-port" in words and "--pgid" in words:
                port = words[words.index("--control-port") + 1].rpartition(":")[2]
                return f"{port}.{words[words.index('--pgid') + 1]}"
    except (OSError, IndexError):
        pass
    return ""


def _joined(*names: str) -> Callable[[Mapping[str, str], int], str]:
    return lambda env, _pid: ".".join(env[name] for name in names if name in env)


_slurm_step = _joined("SLURM_JOB_ID", "SLURM_STEP_ID")

# Name, rank, size, and what tells this launch from another. Launchers nest, and this is the order
# in which they do so in practice, innermost first: srun starts mpirun, and either starts torchrun.
_LAUNCHERS = (
    ("torchrun", "LOCAL_RANK", "RANK", "WORLD_SIZE", _joined("MASTER_PORT")),
    (
        "horovod",
        "HOROVOD_RANK",
        "HOROVOD_RANK",
        "HOROVOD_SIZE",
        _joined("HOROVOD_GLOO_RENDEZVOUS_PORT"),
    ),
    (
        "openmpi",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        _joined("PMIX_NAMESPACE"),
    ),
    ("hydra", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", _hydra_world),
    # A batch script has SLURM_PROCID too, but no step.
    ("slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _slurm_step),
    ("torchrun", "RANK", "RANK", "WORLD_SIZE", _joined("MASTER_PORT")),
)


def seats(env: Mapping[str, str], pid: int) -> list[Seat]:
    """Returns the process's seat under each launcher that it runs below, innermost first."""
    found = []
    for name, sign, rank_variable, size_variable, launch in _LAUNCHERS:
        rank, size = env.get(rank_variable, ""), env.get(size_variable, "")
        if sign in env and rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
            found.append(Seat(f"{name}:{launch(env, pid)}", int(rank), int(size)))
    return found


def launched_process(pid: int, seat: Seat) -> int:
    """Returns the process to which the launcher gave this seat: this one, or a script around it."""
    try:
        while True:
            parent = parent_of(pid)
            with open(f"/proc/{parent}/environ", "rb") as file:
                words = os.fsdecode(file.read()).split("\0")
            env = dict(word.partition("=")[::2] for word in words)
            if str(seat) not in map(str, seats(env, parent)):
                return pid
            pid = parent
    except OSError:
        return pid


def solo_seat(pid: int) -> Seat:
    return Seat(f"solo:{os.uname().nodename}.{pid}", 0, 1)


def is_no_rank(command: Sequence[str], env: Mapping[str, str]) -> bool:
    """Tells whether this process is a launcher or its helper, or one of MXNet's servers."""
    # horovodrun starts each ssh from a process of its own, which then waits for ever.
    spawned = any(word.startswith("from multiprocessing.") for word in command)
    if spawned and BELOW_LAUNCHER in env:
        return True
    if env.get("DMLC_ROLE", "worker") != "worker":
        return True
    if "".join(command[:1]).rpartition("/")[2] in known("servers"):
        return True
    program = next((word for word in command[1:] if not word.startswith("-")), "")
    return is_of_cluster(command) or program.rpartition("/")[2] in known("launchers")


def is_of_cluster(command: Sequence[str]) -> bool:
    """Tells whether this process is one of Ray's daemons or workers, which serve any job."""
    first = "".join(command[:1])
    program = next((word for word in command[1:] if not word.startswith("-")), "")
    return is_in(f"{first} {program}", known("daemons")) or is_in(first, known("titles"))
