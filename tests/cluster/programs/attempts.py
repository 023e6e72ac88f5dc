"""An all-reduce loop whose first attempt goes wrong as its argument says, and leaves much behind.

Each rank of a later attempt lists what still runs of the first on its host, in `found.RANK`.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

if sys.argv[1] == "stop":
    from mpi4py import MPI

    rank, barrier = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.Barrier
else:
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, barrier = dist.get_rank(), dist.barrier

host = os.uname().nodename
is_first = os.environ["HANGWATCH_ATTEMPT"] == "0"


def is_alive(pid):
    status = subprocess.run(["cat", f"/proc/{pid}/status"], capture_output=True, text=True).stdout
    return bool(status) and "zombie" not in status


if is_first:
    # No launcher ends this: it has no parent, has a group of its own, and ignores SIGTERM.
    orphan = "set -m; trap '' TERM; sleep 600 >/dev/null 2>&1 </dev/null & echo $!"
    pids = f"{os.getpid()} {subprocess.check_output(['bash', '-c', orphan], text=True)}"
    Path(f"pids.{host}.{rank}").write_text(pids)
    detached = orphan.replace("set -m", ":").replace("sleep", "setsid sleep")
    Path(f"detached.{rank}").write_bytes(subprocess.check_output(["bash", "-c", detached]))
else:
    pids = [pid for path in Path().glob(f"pids.{host}.*") for pid in path.read_text().split()]
    Path(f"found.{rank}").write_text(f"{sum(map(is_alive, pids))} of {len(pids)}")
    Path(f"kept.{rank}").write_text(str(is_alive(int(Path(f"detached.{rank}").read_text()))))

for step in range(20):
    time.sleep(0.05)
    while step == 10 and is_first and rank == 3:
        if os.path.exists("strike"):
            os.kill(os.getpid(), signal.SIGSTOP if sys.argv[1] == "stop" else signal.SIGKILL)
        time.sleep(0.05)
    barrier()
if sys.argv[1] != "stop":
    time.sleep(1)  # PyTorch aborts if gloo frees its last work as Python shuts down
