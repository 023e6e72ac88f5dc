"""Healthy jobs that wait for something out of sight, under --kill-after. All run at once."""

import os
import signal

import pytest

from hangwatch.bundle.folder import RunFolder
from tests.harness import Crowd, blamed, mpirun, python_in
from tests.verdicts import assert_mentions, await_stall

HANDLER = """
    import os, signal, threading
    from mpi4py import MPI
    MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank:
        resume = threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: resume.set())  # which MPICH has handled so far
        print(os.getpid(), flush=True)
        resume.wait()
    MPI.COMM_WORLD.Barrier()
"""
# The third process is no rank, and is in a group of two with rank 0.
PEER = """
    import datetime, os, sys, time
    import torch, torch.distributed as dist
    from torch.distributed.distributed_c10d import _new_process_group_helper as new_world
    def meet(member):
        store, hour = dist.FileStore("side", 2), datetime.timedelta(hours=1)
        bare = dist.ProcessGroupGloo(dist.PrefixStore("bare", store), member, 2, hour)
        return bare, new_world(2, member, [], "gloo", store, "weights", timeout=hour)[0]
    def push(group):
        group.allreduce([torch.ones(1)]).wait()
    if sys.argv[1] == "peer":
        for group in meet(1):
            while not os.path.exists("go"):
                time.sleep(0.1)
            os.remove("go")
            push(group)
        sys.exit()
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=int(sys.argv[1]),
                            world_size=2)
    if dist.get_rank() == 0:
        bare, second = meet(0)
        def push_bare(): bare.allreduce([torch.ones(1)]).wait()
        push_bare()
        dist.barrier()
        push(second)
    else:
        dist.barrier()
    dist.barrier()
    dist.destroy_process_group()
"""
IDLE = """
    import threading
    def idle():
        print("idle", flush=True)
        threading.Event().wait()
    idle()
"""
# Each takes the command of a Python that is idle for good.
SCRIPTS = {
    "works": '"$@" & until [ -e go ]; do echo x | gzip >shard; sleep 2; done; kill $!',
    "sleeps": '("$@" & echo $! >pid); sleep 20; kill $(cat pid)',
    "waits for it": '"$@" | cat & sleep 1; wait',
    "monitors it": 'while sleep 1; do :; done & "$@"; true',
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    jobs, options = Crowd(tmp_path_factory.mktemp("open")), ["--kill-after", "0s"]
    idle, peer = jobs.script(IDLE, "idle.py"), (python_in("torch"), jobs.script(PEER, "peer.py"))
    three = 'env -u HANGWATCH_PROBE -u OMPI_HANGWATCH_PROBE "$@" peer & "$@" 1 & "$@" 0; wait'
    commands = {
        "peer": ("bash", "-c", three, "bash", *peer),
        "handler": (*mpirun(2), jobs.script(HANDLER, "handler.py")),
        **{
            name: ("bash", "-c", script, "bash", python_in("mpich"), idle)
            for name, script in SCRIPTS.items()
        },
    }
    # Where the tests themselves run in a shell's background, every process would seem to.
    in_foreground = "env", "--default-signal=QUIT"
    yield {
        name: jobs.run(*in_foreground, *line, options=options) for name, line in commands.items()
    }
    jobs.clean_up()


def test_a_wait_for_the_users_handler_of_a_signal_is_a_stall(started):
    job = started["handler"]
    assert_mentions(await_stall(job, rank=1, source="resume.wait()"), "Event.wait")
    os.kill(int(job.stdout), signal.SIGUSR1)
    job.assert_healthy()


def test_a_wait_for_a_peer_outside_the_job_is_a_stall(started):
    job = started["peer"]
    for function in ("push_bare", "push"):
        job.await_output(f"in {function} ")
        (job.folder / "go").touch()
    job.assert_healthy()
    assert 'waiting for another process in the group "bare"' in job.stderr
    (summary,) = job.out.glob("*/summary.json")
    stall = RunFolder(summary.parent).read_summary().stalls[-1]
    assert stall.evidence.ranks[0].group_timeout == 3600


@pytest.mark.parametrize("name", ["waits for it", "monitors it"])
def test_a_stuck_process_is_no_helper_if_its_script(started, name):
    assert blamed(started[name].incident()) == ("rank-blocked", [0], {"idle"})


@pytest.mark.parametrize("name", ["works", "sleeps"])
def test_an_idle_helper_is_no_hang_while_its_script(started, name):
    started["sleeps"].wait()  # which outlasts the limit
    (started[name].folder / "go").touch()
    started[name].assert_healthy()
