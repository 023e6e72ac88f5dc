"""What the probe adds to an mpi4py call, in bare one-element Allreduces, and to an `except`."""

from collections.abc import Iterator
from statistics import median

from benchmarks.figures import Figure, Options
from benchmarks.jobs import PROGRAMS, Rivals, result_of, started_jobs
from hangwatch.probe.native.compiled import VARIABLE
from tests.harness import mpirun

_TARGETS = {"Allreduce": 0.5, "Bcast": 0.5, "Send and Recv": 1, "Irecv, Isend and Waitall": 2}


def _added(probe: str, pure: bool) -> Iterator[Figure]:
    with started_jobs() as jobs:
        job = jobs.run(*mpirun(1, "torch"), PROGRAMS / "calls.py", env={VARIABLE: "1" * pure})
        turns = result_of(job)
    yardsticks = [bare for bare, _ in turns["Allreduce"]]
    yield Figure("a bare Allreduce", median(yardsticks) / 1000, "µs")
    for name, pairs in turns.items():
        added = [watched - bare for bare, watched in pairs]
        ratio = median(ns / yardstick for ns, yardstick in zip(added, yardsticks, strict=True))
        most, note = None if pure else _TARGETS[name], f"{median(added) / 1000:.2f} µs"
        yield Figure(f"{probe} adds to {name}", ratio, "times", at_most=most, note=note)


def _from_outside(options: Options) -> Figure:
    """Within one job, the wrappers can only be left out by calling in a slower way than usual."""
    ratios, bare_times = [], []
    for _ in range(options.share(3)):
        with started_jobs() as jobs:
            rivals = Rivals(jobs, *mpirun(1, "torch"), PROGRAMS / "allreduces.py")
            for bare, watched in (rivals.turn() for _ in range(100)):
                ratios.append(watched / bare - 1)
                bare_times.append(bare)
    what, note = "a watched job adds to a bare job's Allreduce", f"of {median(bare_times):.0f} ns"
    return Figure(what, median(ratios), "times", at_most=_TARGETS["Allreduce"], note=note)


def measure(options: Options) -> Iterator[Figure]:
    yield _from_outside(options)
    yield from _added("the compiled probe", pure=False)
    yield from _added("pure Python", pure=True)
    with started_jobs() as jobs:
        pairs = result_of(jobs.run(*mpirun(1, "python3.13"), PROGRAMS / "catches.py"))
    ratio = median(watched / bare for bare, watched in pairs)
    yield Figure("a caught exception on 3.13, against bare", ratio, "times", at_most=1.05)
