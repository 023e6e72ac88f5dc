"""Times mpi4py calls with the probe's wrappers and without, in turns, and prints nanoseconds."""

import json
import time
import timeit
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
from mpi4py import MPI

# Each statement, and how many calls it makes.
STATEMENTS = {
    "Allreduce": ("Allreduce(a, b)", 1),
    "Bcast": ("Bcast(a, 0)", 1),
    "Send and Recv": ("Send(a, 0); Recv(b, 0)", 2),
    "Irecv, Isend and Waitall": ("Waitall([Irecv(b, 0), Isend(a, 0)])", 3),
}
REPEATS, TURNS = 2000, 41


def names(choose: Callable[[Any], Any]) -> dict[str, Any]:
    owners = dict.fromkeys(("Allreduce", "Bcast", "Send", "Recv", "Isend", "Irecv"), MPI.COMM_SELF)
    methods = {name: getattr(owner, name) for name, owner in owners.items()}
    methods["Waitall"] = MPI.Request.Waitall
    found = {name: MethodType(choose(m.__func__), m.__self__) for name, m in methods.items()}
    return {**found, "a": np.ones(1), "b": np.ones(1)}


def main() -> None:
    sides = names(lambda wrapper: wrapper.__wrapped__), names(lambda wrapper: wrapper)
    found: dict[str, list[list[float]]] = {name: [] for name in STATEMENTS}
    for _ in range(TURNS):
        for name, (statement, calls) in STATEMENTS.items():
            timers = [timeit.Timer(statement, timer=time.thread_time, globals=s) for s in sides]
            found[name].append([1e9 * timer.timeit(REPEATS) / REPEATS / calls for timer in timers])
    print(json.dumps(found))


main()
