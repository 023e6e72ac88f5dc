"""A loop in which the last rank makes, at one step, the mistake that the argument names."""

import sys
import threading
import time
from pathlib import Path

from mpi4py import MPI

world, fault = MPI.COMM_WORLD, sys.argv[1]
for step in range(100):
    time.sleep(0.02)
    if step == 50 and world.rank == world.size - 1:
        Path("fault").write_text(str(time.monotonic()))
        if fault == "mismatch":
            world.Barrier()
        elif fault == "exit":
            sys.exit()
        elif fault == "idle":
            threading.Event().wait()
    world.Allreduce(MPI.IN_PLACE, bytearray(1024))
