"""The step time of a real DDP and a real Horovod model, watched against bare.

Both jobs live at once and take turns of ten steps, so that the machine's moods fall on both.
Two jobs differ by more than the target even so, and Horovod's cycle rounds a step to a millisecond.
So the watched job also takes turns with itself, with the probe's wrappers and without, by CPU time.
"""

import json
import socket
from collections.abc import Iterator
from statistics import mean, median

from benchmarks.figures import Figure, Options, interval
from benchmarks.jobs import PROGRAMS, started_jobs
from tests.harness import PATIENCE_S, Jobs, mpirun, python_in

_RANKS = 2
_MOST_CPU_US = 100  # 0.5% of 20 ms; a busy machine stretches a step, and would flatter a share
Turn = tuple[list[float], list[float]]  # the steps of the bare job, and of the watched one


class _Trainer:
    def __init__(self, jobs: Jobs, framework: str, watched: bool) -> None:
        address = str(jobs.folder / f"{watched}.socket")
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        self._listener.settimeout(PATIENCE_S)
        if framework == "ddp":
            launcher = [python_in("torch"), "-m", "torch.distributed.run", "--standalone"]
            launcher += ["--local-addr=127.0.0.1", f"--nproc-per-node={_RANKS}"]
        else:
            launcher = mpirun(_RANKS, "horovod")
        start = jobs.run if watched else jobs.bare
        start(*launcher, PROGRAMS / "training.py", framework, address)

    def meet_ranks(self) -> None:
        with self._listener:
            self._ranks = [self._listener.accept()[0].makefile("rw") for _ in range(_RANKS)]

    def steps(self, model: str) -> list[float]:
        for rank in self._ranks:
            print(model, file=rank, flush=True)
        answers: list[list[float]] = [json.loads(rank.readline()) for rank in self._ranks]
        return answers[0]


def _turns(framework: str, count: int) -> tuple[dict[str, list[Turn]], list[float]]:
    """The turns of each model, and the CPU that the wrappers added to single steps."""
    probe: list[float] = []
    found: dict[str, list[Turn]] = {"wide": [], "narrow": []}
    with started_jobs() as jobs:
        trainers = [_Trainer(jobs, framework, watched) for watched in (False, True)]
        for trainer in trainers:
            trainer.meet_ranks()
        for number in range(count + 1):
            order = trainers[:: 1 if number % 2 else -1]
            for model, turns in found.items():
                times = {trainer: trainer.steps(model) for trainer in order}
                turns.append((times[trainers[0]], times[trainers[1]]))
            probe += trainers[1].steps("probe")
    return {model: turns[1:] for model, turns in found.items()}, probe  # less the warm-up


def measure(options: Options) -> Iterator[Figure]:
    for framework in ("ddp", "horovod"):
        turns, probe = _turns(framework, options.share(80))
        step = median(time for bare, _ in turns["wide"] for time in bare)
        yield Figure(f"{framework}: a bare step", 1000 * step, "ms")
        more = [
            100 * (sum(watched) - sum(bare)) / len(bare) / step for bare, watched in turns["wide"]
        ]
        yield Figure(f"{framework}: longer when watched", mean(more), "%", note=interval(more))
        # That interval is wider than the target, but the probe's work does not grow with the width.
        added = [median(watched) - median(bare) for bare, watched in turns["narrow"]]
        what = f"{framework}: added to the narrow model, of a wide step"
        yield Figure(
            what, 100 * median(added) / step, "%", 0.5, note=f"{1e6 * median(added):.0f} µs"
        )
        what = f"{framework}: the wrappers' CPU in a narrow step"
        yield Figure(what, 1e6 * median(probe), "µs", _MOST_CPU_US)
