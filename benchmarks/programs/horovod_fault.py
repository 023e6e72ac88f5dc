"""mpi_fault.py for Horovod, where a mismatch is one of tensor names."""

import sys
import threading
import time
from pathlib import Path

import horovod.torch as hvd
import torch

hvd.init()
fault = sys.argv[1]
for step in range(100):
    time.sleep(0.02)
    name = "gradients"
    if step == 50 and hvd.rank() == hvd.size() - 1:
        Path("fault").write_text(str(time.monotonic()))
        if fault == "mismatch":
            name = "loss"
        elif fault == "idle":
            threading.Event().wait()
    hvd.allreduce(torch.ones(256), name=name)
