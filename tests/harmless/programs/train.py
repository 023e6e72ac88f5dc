"""A healthy job, which does what the parts in its argument say. Each rank has files of its own."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

parts = SimpleNamespace(**json.loads(sys.argv[1]))
asked = []
if parts.handles:
    signal.signal(signal.Signals[parts.signal], lambda number, _: asked.append(number))

if parts.launcher == "torchrun":
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()

    def total(value):
        dist.all_reduce(tensor := torch.tensor(value))
        return int(tensor)
elif parts.launcher == "python":
    rank, total = 0, int
else:
    from mpi4py import MPI

    rank, total = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.allreduce


def say(*words):
    line = " ".join(map(str, ("job:", rank, *words))) + "\n"
    with open(f"results.{rank}", "a") as file:
        file.write(line)
    os.write(1, line.encode())


def use_library():
    import _ctypes

    for version in (1, 2):
        link = Path(f"../{os.getpid()}.so").absolute()
        link.symlink_to(Path(parts.libraries, f"plugin{version}.so"))
        plugin = ctypes.CDLL(str(link))
        say("plugin", plugin.version(), plugin.has_mpi())
        _ctypes.dlclose(plugin._handle)
        link.unlink()


def save(seconds, pieces=20):
    with open(f"model.{rank}", "r+b" if Path(f"model.{rank}").exists() else "wb", 0) as file:
        for piece in range(pieces):
            file.write(bytes([piece]) * 5000)
            time.sleep(seconds / pieces)


def pass_time(how):
    if how == "saving":
        save(0.2)
    elif how == "computing":
        zlib.compress(bytes(1_000_000))
    else:
        time.sleep(0.05)


if parts.library:
    use_library()
if parts.detaches == "rank" and rank == 0:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    server = subprocess.Popen(["sleep", "600"], start_new_session=True, **quiet)
    Path("server.pid").write_text(str(server.pid))
say(sum(total(step) for step in range(20)), os.environ.get("site"))  # noqa: SIM112

if parts.pause == "pipe" and rank == 0:
    Path("hungry").touch()
    say(Path("feed").read_text())
save(0)
say(total(1))

if parts.signal:
    Path(f"up.{rank}").touch()
    ends_only_the_script = parts.wrapper == "child" and not parts.to_group
    while not (asked or (ends_only_the_script and Path("over").exists())):
        pass_time(parts.moment)
    os.remove(f"model.{rank}")
    save(parts.save_seconds, 30)
    say("saved", asked)
if parts.launcher == "torchrun":
    os._exit(parts.status)  # PyTorch aborts if gloo frees its last work as Python shuts down
sys.exit(parts.status)
