"""A machine of its own: private namespaces and cgroups, which vanish with all that ran in them."""

import contextlib
import os
import subprocess
import sys
import uuid
from pathlib import Path

import psutil

from tests.harness import ENVIRONMENTS, PATIENCE_S, ROOT, lacking, wait_until

PATH = f"{ENVIRONMENTS}/kubernetes/bin:/usr/sbin:/usr/bin:{Path(sys.executable).parent}"
ENVIRONMENT = {"PATH": PATH, "HOME": "/run/home", "LANG": "C.UTF-8"}


class Sandbox:
    """Of the caller's /tmp it sees only `shared`, which stands for a network file system."""

    def __init__(self, name, shared, clock_offset=0):
        if os.geteuid() or not (ENVIRONMENTS / "debian/.ready").exists():
            lacking("root, or what tests/cluster/tools.sh fetches,")
        self.name = name
        self.shared = shared
        self._cgroups = _make_cgroups(f"hangwatch-test-{uuid.uuid4().hex[:8]}")
        self._children = []
        namespaces = ["--mount-proc", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--time"]
        clocks = [f"--monotonic={clock_offset}", f"--boottime={clock_offset}"]
        boot = [Path(__file__).with_name("boot.sh"), name, ENVIRONMENTS / "debian"]
        visible = [shared, ROOT, ENVIRONMENTS, sys.prefix]
        self._unshare = subprocess.Popen(
            self._in_cgroups("unshare", *namespaces, *clocks, "--kill-child", *boot, *visible),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
        )
        assert self._unshare.stdout.readline() == b"ready\n", f"{name} did not boot"
        self.pid = psutil.Process(self._unshare.pid).children()[0].pid

    def _in_cgroups(self, *command):
        join = "".join(f"echo $$ >{cgroup}/cgroup.procs; " for cgroup in self._cgroups)
        return ["sh", "-ec", f'{join}exec "$@"', "sh", *map(str, command)]

    def start(self, *command, env=None, cwd=None, **streams):
        enter = ["nsenter", f"--target={self.pid}", "--all", f"--wdns={cwd or self.shared}"]
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        child = subprocess.Popen(
            self._in_cgroups(*enter, "env", *variables, *command),
            env=ENVIRONMENT,
            text=True,
            **{"stdin": subprocess.DEVNULL, **streams},
        )
        self._children.append(child)
        return child

    def serve(self, *command, env=None):
        with (self.shared / f"{self.name}-{Path(command[0]).name}.log").open("a") as log:
            return self.start(*command, env=env, stdout=log, stderr=log)

    def run(self, *command, env=None, stdin="", check=True, patience=PATIENCE_S):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        child = self.start(*command, env=env, **pipes)
        out, err = child.communicate(stdin, timeout=patience)
        assert not (check and child.returncode), f"{command} on {self.name}:\n{out}{err}"
        return subprocess.CompletedProcess(command, child.returncode, out, err)

    def shell(self, script):
        return self.run("sh", "-ec", script).stdout

    def write(self, path, text):
        self.run("sh", "-ec", 'mkdir -p "${1%/*}"; cat >"$1"', "sh", path, stdin=text)

    def connect(self, interface, other, other_interface):
        """Lay a cable between two sandboxes. Neither end is ever in the caller's network."""
        here = ["nsenter", f"--net=/proc/{self.pid}/ns/net", ENVIRONMENTS / "debian/usr/bin/ip"]
        peer = ["peer", other_interface, "netns", str(other.pid)]
        subprocess.run([*here, "link", "add", interface, "type", "veth", *peer], check=True)

    def processes(self, words=""):
        """Those whose command line holds `words`, under the ids that the caller knows them by."""
        own = os.readlink(f"/proc/{self.pid}/ns/pid")
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                inside = os.readlink(f"/proc/{process.pid}/ns/pid") == own
                if inside and words in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        self._unshare.stdin.close()
        for child in self._children:
            child.wait(PATIENCE_S)
        self._unshare.wait(PATIENCE_S)
        self._unshare.stdout.close()
        for cgroup in self._cgroups:
            wait_until(lambda cgroup=cgroup: _remove_cgroup(cgroup), f"{cgroup} to empty")


def _make_cgroups(name):
    """One in each hierarchy, below the caller's own, so that the caller's limits still hold."""
    root = Path("/sys/fs/cgroup")
    made = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = root / (controllers.removeprefix("name=") or "unified")
        if not hierarchy.exists():
            continue
        cgroup = hierarchy / path.lstrip("/") / name
        cgroup.mkdir()
        # A whole machine gets a few times the share of one test job, which is three sessions.
        if "cpu" in controllers.split(","):
            (cgroup / "cpu.shares").write_text(str(4 * 1024))
        if controllers == "cpuset":
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (cgroup / setting).write_text((cgroup.parent / setting).read_text())
        made.append(cgroup)
    return made


def _remove_cgroup(cgroup):
    with contextlib.suppress(OSError):
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    return not cgroup.exists()
