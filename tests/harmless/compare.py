"""Runs one job bare and watched, side by side, and says how the two differ."""

import hashlib
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from tests.harmless.parts import LONG_S, PROGRAMS, command_of, parts_of
from tests.harness import wait_until

_NOT_THE_JOBS = ("out", "stdout", "stderr", "feed")


def differences(seed, jobs):
    """Returns, for each thing that differs, what it was bare and what it was watched."""
    parts = parts_of(seed)
    for version in (1, 2) if parts.library else ():
        library = jobs.folder / f"plugin{version}.so"
        build = ["cc", "-shared", "-fPIC", f"-DVERSION={version}", "-o", library]
        subprocess.run([*build, PROGRAMS / "plugin.c"], check=True)
    command, env = command_of(parts, jobs.folder), {"site": "lab"}
    both = jobs.bare(*command, env=env), jobs.run(*command, options=parts.options, env=env)
    with ThreadPoolExecutor(2) as pool:
        bare, watched = pool.map(_outcome, both, [parts] * 2, [False, True])
    assert "results.0" in bare, both[0].stderr
    names = bare.keys() | watched.keys()
    return {n: (bare.get(n), watched.get(n)) for n in names if bare.get(n) != watched.get(n)}


def _outcome(job, parts, is_watched):
    def await_file(name):
        wait_until(lambda: (job.folder / name).exists() or job.process.poll() is not None, name)

    os.mkfifo(job.folder / "feed")
    if parts.pause == "pipe":
        await_file("hungry")
        time.sleep(LONG_S)
        with suppress(OSError):  # if its reader has been ended
            feed = os.open(job.folder / "feed", os.O_WRONLY | os.O_NONBLOCK)
            os.write(feed, b"fed")
            os.close(feed)
    if parts.signal:
        for rank in range(parts.size):
            await_file(f"up.{rank}")
        if is_watched:
            job.await_output("watching")
        time.sleep(parts.delay)
        (os.killpg if parts.to_group else os.kill)(job.process.pid, signal.Signals[parts.signal])
    status = job.wait()
    (job.folder / "over").touch()
    pids = {path.stem: int(path.read_text()) for path in job.folder.glob("*.pid")}
    wait_until(lambda: {p.pid for p in job.processes()} <= {*pids.values()}, "the rest to end")
    files = (path for path in job.folder.iterdir() if path.name not in _NOT_THE_JOBS)
    return {
        "status": status if status >= 0 else 128 - status,  # as a shell has it
        "output": sorted(line for line in job.stdout.splitlines() if line.startswith("job:")),
        "survivors": sorted(name for name, pid in pids.items() if _is_alive(pid)),
        **{path.name: _content(path) for path in files if path.suffix != ".pid"},
    }


def _content(path):
    data = path.read_bytes()
    return data if len(data) < 500 else (len(data), hashlib.sha256(data).hexdigest()[:12])


def _is_alive(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
