"""What a site's prolog and epilog add to a step that is no training job. Needs root."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure, Options
from tests.cluster.rig.hosts import Network
from tests.cluster.rig.jobs import HANGWATCH, tool
from tests.cluster.rig.slurm import start_slurm

# Slurm logs when it begins a batch job and when it is done with it, to the millisecond.
_BATCH = """
job=$(sbatch --parsable --nodelist=node1 --output=/dev/null --wrap true)
while [ "$(squeue --noheader --jobs=$job)" ]; do sleep 0.25; done
echo $job
"""


def _step_ms(network: Network, *command: object) -> float:
    began = time.perf_counter()
    network.head.run("srun", "--nodes=2", *command)
    return 1000 * (time.perf_counter() - began)


def _batch_ms(network: Network) -> float:
    job = network.head.shell(_BATCH).strip()
    lines = network.head.shell("cat /var/log/slurmctld.log").splitlines()
    own = [line for line in lines if f"JobId={job} " in line and "submit" not in line]
    times = [datetime.fromisoformat(line[1:].partition("]")[0]) for line in own]
    return 1000 * (max(times) - min(times)).total_seconds()


def measure(options: Options) -> Iterator[Figure]:
    kinds = {
        "srun hostname": lambda network: _step_ms(network, "hostname"),
        "srun python -c pass": lambda network: _step_ms(network, tool("mpich"), "-c", "pass"),
        "a batch script that does nothing": _batch_ms,
    }
    with ExitStack() as held:
        networks = []
        for is_watched in (False, True):
            shared = Path(held.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            network = held.enter_context(closing(Network(shared, true_names=True)))
            lines = network.head.run(*HANGWATCH, "slurm", shared / "site").stdout
            start_slurm(network, lines * is_watched + "\nSlurmctldLogFile=/var/log/slurmctld.log")
            networks.append(network)
        for name, time_it in kinds.items():
            pairs = [list(map(time_it, networks)) for _ in range(options.share(20))]
            bare, watched = map(median, zip(*pairs, strict=True))
            note = f"{watched / bare:.2f} times {bare:.0f} ms"
            yield Figure(f"added to {name}", watched - bare, "ms", at_most=50, note=note)
