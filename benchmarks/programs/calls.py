"""Times mpi4py calls with the probe's wrappers and without, in turns, and prints nanoseconds."""

import json
import time
from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np
from mpi4py import MPI

CALLS, TURNS = 1200, 31
a, b = np.ones(1), np.ones(1)


# Written out, since the probe would take timeit's code for a library's and look past it.
def allreduce(mpi: Any) -> None:
    for _ in range(CALLS):
        mpi.Allreduce(a, b)


def bcast(mpi: Any) -> None:
    for _ in range(CALLS):
        mpi.Bcast(a, 0)


def blocking(mpi: Any) -> None:
    for _ in range(CALLS // 2):
        mpi.Send(a, 0)
        mpi.Recv(b, 0)


def requests(mpi: Any) -> None:
    for _ in range(CALLS // 3):
        mpi.Waitall([mpi.Irecv(b, 0), mpi.Isend(a, 0)])


LOOPS = {
    "Allreduce": allreduce,
    "Bcast": bcast,
    "Send and Recv": blocking,
    "Irecv, Isend and Waitall": requests,
}


def methods(choose: Callable[[Any], Any]) -> SimpleNamespace:
    owners = dict.fromkeys(("Allreduce", "Bcast", "Send", "Recv", "Isend", "Irecv"), MPI.COMM_SELF)
    found = {name: getattr(owner, name) for name, owner in owners.items()}
    found["Waitall"] = MPI.Request.Waitall
    return SimpleNamespace(
        **{name: MethodType(choose(each.__func__), each.__self__) for name, each in found.items()}
    )


def nanoseconds(loop: Callable[[Any], None], mpi: SimpleNamespace) -> float:
    began = time.thread_time_ns()
    loop(mpi)
    return (time.thread_time_ns() - began) / CALLS


sides = methods(lambda wrapper: wrapper.__wrapped__), methods(lambda wrapper: wrapper)
turns: dict[str, list[list[float]]] = {name: [] for name in LOOPS}
for _ in range(TURNS):
    for name, loop in LOOPS.items():
        turns[name].append([nanoseconds(loop, side) for side in sides])
print(json.dumps(turns))
