"""Running programs/train.py under hangwatch on the hosts, and reading what came of it."""

import json
import sys
from pathlib import Path

from tests.harness import PATIENCE_S, ROOT, python_in, wait_until
from tests.limits import REAL, SHORT_STALL, changed, variables
from tests.naps import napping

HANGWATCH = [sys.executable, "-m", "hangwatch"]
TRAIN = ROOT / "tests/cluster/programs/train.py"
# The coordinator waits out the time for stacks when a host has been cut off.
LIMITS = changed(SHORT_STALL, stacks=REAL.stacks, native_stacks=REAL.native_stacks)


def tool(environment, name="python"):
    return Path(python_in(environment)).with_name(name)


def open_mpi(*options, python=None, spins=False):
    hosts = ["-H", "node1:2,node2:2", "-np", "4"]
    command = ["mpirun", "--allow-run-as-root", *hosts, *options, python or tool("torch")]
    return [*(command if spins else napping(command)), TRAIN, "mpi4py"]


class Job:
    """What the ranks of train.py, and those who watch them, leave in the shared folder."""

    def __init__(self, shared):
        self.shared = shared
        self.out = shared / "hangwatch-out"
        self.log = shared / "job.log"
        self.log.touch()

    def start(self, host, *words, env=None):
        # As if the user's home were on the shared file system.
        env = {"XDG_CONFIG_HOME": self.shared, **variables(LIMITS), **(env or {})}
        with self.log.open("a") as log:
            return host.start(*HANGWATCH, *words, env=env, stdout=log, stderr=log)

    def run(self, host, *options, command, env=None):
        self.process = self.start(host, "run", *options, "--", *command, env=env)
        return self.process

    def output(self):
        return self.log.read_text()

    def says(self, words):
        wait_until(lambda: words in self.output(), lambda: f"{words} in\n{self.output()}")

    def steps(self):
        counter = self.shared / "steps"
        return counter.stat().st_size if counter.exists() else 0

    def advances(self, steps=20):
        """A step takes at least 50 ms, so this also lets a known time pass."""
        goal = self.steps() + steps
        wait_until(lambda: self.steps() >= goal, lambda: f"step {goal}\n{self.output()}")

    def block(self, rank):
        (self.shared / f"block.{rank}").touch()

    def finish(self):
        (self.shared / "finish").touch()
        return self.status()

    def status(self):
        wait_until(lambda: self.process.poll() is not None, lambda: f"the end of\n{self.output()}")
        return self.process.wait(PATIENCE_S)

    def report(self, host, out=None):
        return json.loads(host.run(*HANGWATCH, "report", out or self.out, "--format=json").stdout)

    def incident(self, host, out=None):
        """Waits for the verdict on the job's one hang."""
        self.says("HANG")
        (incident,) = wait_until(lambda: self.report(host, out)["incidents"], "a bundle")
        return incident


def culprits(incident):
    return [(culprit["rank"], culprit["host"]) for culprit in incident["culprits"]]


def ranks_with_stacks(incident):
    return [rank["rank"] for rank in incident["ranks"] if rank["stack_source"] == "py-spy"]


def assert_blames_the_lock(incident, rank, host):
    assert (incident["cause"], culprits(incident)) == ("rank-blocked", [(rank, host)])
    assert incident["culprits"][0]["function"] == "load_batch"
    assert ranks_with_stacks(incident) == [0, 1, 2, 3]
