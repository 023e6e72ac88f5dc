"""Builds a healthy job from parts, by a seed. Each job has one outcome, however fast it runs."""

import json
import shlex
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.frameworks.running import elastic_torchrun
from tests.harness import mpirun, python_in

PROGRAMS = Path(__file__).with_name("programs")
LONG_S = 12  # more than a rank may be idle, and than any grace period


class Parts(NamedTuple):
    launcher: str
    wrapper: str  # a shell script that runs the launcher as its `child`, or by `exec`
    helper: str  # which that script starts
    detaches: str  # how a server is started that has to outlive the job
    library: bool
    pause: str  # a long and healthy one
    signal: str
    to_group: bool
    moment: str  # what the ranks do when it comes
    delay: float  # for how long they have done so
    handles: bool
    save_seconds: float
    status: int
    options: tuple[str, ...]

    @property
    def size(self):
        return 1 if self.launcher == "python" else 2


def parts_of(seed):
    rng = Random(seed)
    launcher = rng.choices(["python", "mpich", "openmpi", "torchrun"], [4, 2, 3, 1])[0]
    wrapper = rng.choice(["", "child", "child", "exec"])
    signal = rng.choice(["", "", "SIGTERM", "SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"])
    to_group, handles = rng.random() < 0.5, bool(signal) and rng.random() < 0.8
    if signal == "SIGINT":  # a shell ignores one that its command has not had too
        to_group = True
    if signal and launcher in ("mpich", "openmpi"):
        # Their ranks race with SIGKILL after any other, even when nothing watches.
        signal, handles = "SIGUSR1", True
    if (signal, launcher) == ("SIGUSR1", "torchrun"):  # which would die of it
        signal = "SIGTERM"
    status = rng.choice([0, 0, 3]) if launcher == "python" else 0
    options = [(), ("--kill-after=0",)]
    if signal or not status:
        options.append(("--restart=1", "--kill-after=0"))
    return Parts(
        launcher=launcher,
        wrapper=wrapper,
        helper=rng.choice(["", "idle", "monitor"]) if wrapper else "",
        detaches=rng.choice(["", "rank", *["setsid", "nohup"] * bool(wrapper)]),
        library=rng.random() < 0.4,
        pause=rng.choices(["", "pipe", "upload"], [6, 1, wrapper == "child"])[0],
        signal=signal,
        to_group=to_group,
        moment=rng.choice(["sleeping", "computing", "saving"]),
        delay=rng.choice([0.0, 3.0]),
        handles=handles,
        save_seconds=rng.choices([0.3, 3, LONG_S], [3, 2, 1])[0],
        status=status,
        options=rng.choice(options),
    )


def command_of(parts, libraries):
    if parts.launcher == "python":
        launch = [python_in("mpich")]
    elif parts.launcher == "torchrun":
        launch = elastic_torchrun(python_in("torch"), 2)
    else:
        launch = mpirun(2, {"mpich": "mpich", "openmpi": "torch"}[parts.launcher])
    settings = json.dumps(parts._asdict() | {"libraries": str(libraries)})
    command = [*map(str, launch), str(PROGRAMS / "train.py"), settings]
    return ["bash", "-c", _script(parts, shlex.join(command))] if parts.wrapper else command


def _script(parts, command):
    def started(name, words, before=""):
        begin = shlex.quote(f"echo $$ >{name}.pid; exec {words}")
        quiet = "</dev/null >/dev/null 2>&1"
        return f"{before} sh -c {begin} {quiet} & until [ -s {name}.pid ]; do sleep 0.05; done"

    lines = []
    if parts.helper:
        idle = "import threading; threading.Event().wait()"
        monitor = "import time\nwhile True: print(time.time()); time.sleep(0.5)"
        source = idle if parts.helper == "idle" else monitor
        lines.append(started("helper", shlex.join([python_in("mpich"), "-c", source])))
    if parts.detaches in ("setsid", "nohup"):
        lines.append(started("server", "sleep 600", parts.detaches))
    if parts.wrapper == "exec":
        return "\n".join([*lines, f"exec {command}"])
    lines.append(f"{command}; status=$?")
    if parts.pause == "upload":
        lines.append(f"for _ in $(seq {LONG_S}); do gzip -n <model.0 >>upload; sleep 1; done")
    return "\n".join([*lines, "echo job: done; exit $status"])
