"""Launch lines, and checks that several frameworks' tests share."""

import socket
from pathlib import Path

from tests.harness import ROOT, python_in

EXAMPLES = ROOT / "examples" / "hangs"
PROGRAMS = Path(__file__).with_name("programs")
C10D_ON_LOOPBACK = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
_reserved = []


def free_port():
    """It stays bound, so the kernel gives it to no other test, yet a server can listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    return holder.getsockname()[1]


def free_address():
    return f"127.0.0.1:{free_port()}"


def elastic_torchrun(python, ranks):
    return [python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *C10D_ON_LOOPBACK]


def torchrun(ranks, *options):
    place = ("--master-addr", "127.0.0.1", "--master-port", free_port())
    launcher = (python_in("torch"), "-m", "torch.distributed.run")
    return [*launcher, "--nproc-per-node", ranks, *place, *options]


def horovodrun(ranks, controller):
    python = python_in("horovod")
    launcher = Path(python).with_name("horovodrun")
    return [launcher, f"--{controller}", "--network-interface", "lo", "-np", ranks, python]


def results(job):
    """What the ranks printed after the word "result", in no rank's order."""
    return sorted(
        line.partition("result")[2] for line in job.stdout.splitlines() if "result" in line
    )


def assert_unharmed(jobs, *command, **options):
    """The job prints the same results with and without hangwatch. Returns the watched run."""
    bare = jobs.bare(*command, **options)
    assert bare.wait() == 0, bare.stderr
    watched = jobs.run(*command, **options)
    run = watched.assert_healthy()
    assert results(watched) == results(bare) != []
    assert "watched from outside" not in watched.stderr
    assert "turned itself off" not in watched.stderr
    return run
