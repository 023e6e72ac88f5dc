"""Real jobs under --restart and --kill ranks, on one host."""

import os
import shlex
import signal
import sys

import psutil
import pytest

from hangwatch.bundle.folder import RunFolder
from tests.coordinator.webhook import TOKEN
from tests.frameworks.running import elastic_torchrun
from tests.harness import HANGWATCH, blamed, hangwatch, mpirun, python_in, wait_until

# It saves every 5 steps, and fails as its argument says: at a step of all, or of each attempt.
RESUMES = """
    import os, sys, time, hangwatch
    first = int(open("checkpoint").read()) if os.path.exists("checkpoint") else 0
    with open("history.txt", "a") as history:
        print("attempt", os.environ["HANGWATCH_ATTEMPT"], "from", first, file=history)
    for step in range(first, 15):
        if eval(sys.argv[1]):
            raise OSError("bad shard")
        hangwatch.step()
        if step % 5 == 4:
            open("checkpoint", "w").write(str(step + 1))
"""


def outcomes(job):
    return [(run["attempt"], run["status"]) for run in job.report()["runs"]]


def messages(server):
    return [(post["attempt"], post["kind"], post["action"]) for post in server.posts]


def resuming(jobs, server, fails):
    env = {"HANGWATCH_RESTART": "9", "HANGWATCH_NOTIFY": server.url}
    job = jobs.run(python_in("mpich"), jobs.script(RESUMES), fails, env=env)
    return job, job.wait()


def test_a_fault_that_comes_back_with_no_progress_is_given_up_on(jobs, server):
    job, status = resuming(jobs, server, "step == 7")
    assert (status, outcomes(job)) == (1, [(0, 1), (1, 1), (2, 1)])
    assert "not restarting: two attempts ended in a crash (exception) at " in job.stderr
    assert "train.py:8" in job.stderr.partition("not restarting")[2]
    crashes = [(attempt, "crash", "restart") for attempt in range(3)]
    assert messages(server) == [*crashes, (2, "gave-up", "give-up")]
    *_, crash, last = server.posts
    assert "as attempt 4 of 10, unless a fault has come back" in crash["text"]
    assert "attempt 3 of 10\nhangwatch has given up: two attempts" in last["text"]
    assert (last["cause"], last["path"]) == ("exception", str(job.bundles()[-1].parent))
    stored = (path.read_bytes() for path in job.folder.rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in data for data in stored)


def test_a_leak_that_strikes_after_as_many_steps_each_time_is_outrun(jobs, server):
    job, status = resuming(jobs, server, "step - first == 6")
    assert (status, outcomes(job)) == (0, [(0, 1), (1, 1), (2, 0)])
    assert (job.folder / "history.txt").read_text().endswith("attempt 2 from 10\n")
    assert "not restarting" not in job.stderr
    assert messages(server) == [(0, "crash", "restart"), (1, "crash", "restart")]


def test_a_hang_is_ended_and_the_job_starts_again_once_its_bundle_is_safe(jobs, server):
    source = """
        import glob, os, time
        from mpi4py import MPI
        world, attempt = MPI.COMM_WORLD, os.environ["HANGWATCH_ATTEMPT"]
        os.write(1, f"attempt {attempt} finds {len(glob.glob('out/*/*.zip'))}".encode())
        for step in range(30):
            time.sleep(0.05)
            if step == 25 and attempt == "0":
                world.recv(source=1 - world.rank)
            world.allreduce(1)
    """
    options = ["--restart=1", "--kill-after=0", f"--notify={server.url}"]
    options.append("--page-url=http://127.0.0.1:8000/?secret=hunter2")
    job = jobs.run(*mpirun(2), jobs.script(source), options=options)
    assert job.wait() == 0, job.stderr
    assert job.stdout.count("attempt 1 finds 1") == 2
    assert outcomes(job) == [(0, 124), (1, 0)]
    assert job.incident()["cause"] == "wait-cycle"
    hung, whole = job.report()["runs"]
    assert hung["job_id"] == whole["job_id"]
    assert 0 < hung["goodput"] < 1 and 0 < whole["goodput"] < 1
    assert hung["downtime"]["hangs"] > 0 and whole["downtime"]["hangs"] == 0
    for run in (hung, whole):
        assert run["goodput"] * run["seconds"] + sum(run["downtime"].values()) < run["seconds"] + 1
    assert "hangwatch: goodput: " in job.stderr
    assert messages(server) == [(0, "hang", "restart")]
    first = RunFolder(job.bundles()[0].parent).read_summary().run
    assert server.posts[0]["text"].endswith(f"\n<http://127.0.0.1:8000/runs/{first.id}>")


def test_what_an_attempt_leaves_is_ended_and_named_once_it_has_done_its_work(jobs, server):
    script = """
        if [ $HANGWATCH_ATTEMPT = 0 ]; then
            sh -c 'trap "" TERM; echo $$ >left; kill -STOP $$; exec sleep 600' &
            for part in 1 2 3 4 5 6 7 8; do head -c 1000 /dev/zero >>copy; sleep 1; done &
            until [ -s left ]; do sleep 0.05; done
            exit 3
        fi
        grep -s State /proc/$(cat left)/status | grep -v zombie
        wc -c <copy
        sleep 3  # on a busy machine, the coordinator that records the status is slow to start
        exit 4
    """
    options = ["--restart=1", f"--notify={server.url}"]
    job = jobs.run("sh", jobs.script(script, "job.sh"), options=options)
    assert (job.wait(), job.stdout, outcomes(job)) == (4, "8000\n", [(0, 3), (1, 4)])
    left = (job.folder / "left").read_text().strip()
    assert f"ending what the job has left: pid {left} (sh)\n" in job.stderr
    assert "not restarting: --restart 1 allows no more attempts" in job.stderr
    assert (messages(server), server.posts[0]["status"]) == ([(1, "gave-up", "give-up")], 4)
    assert "allows no more attempts" in server.posts[0]["text"]


def test_an_attempt_that_cannot_start_is_given_up_on(jobs, server):
    script = jobs.script('#!/bin/sh\nrm "$0"; exit 3', "job.sh")
    os.chmod(script, 0o700)
    job = jobs.run(script, options=["--restart=3", f"--notify={server.url}"])
    assert (job.wait(), messages(server)) == (3, [(0, "gave-up", "give-up")])
    assert "the next attempt did not start: cannot run" in server.posts[0]["text"]
    assert [server.posts[0]["path"]] == list(map(str, job.out.iterdir()))


def test_a_restart_ends_nothing_that_is_not_the_jobs(jobs):
    source = """
        import os, subprocess, time
        if os.environ["HANGWATCH_ATTEMPT"] == "0":
            stay = "echo $$ >{}.pid; exec sleep 600"
            subprocess.Popen(["sh", "-c", stay.format("setsid")], start_new_session=True)
            subprocess.Popen(["nohup", "sh", "-c", stay.format("nohup")])
            open("began", "w").close()
            while not all(os.path.exists(f"{name}.pid") for name in ("setsid", "nohup", "orphan")):
                time.sleep(0.05)
            1 / 0
    """
    hook = "--on-incident='sleep 600 & echo $! >hook.pid'"
    run = f"{HANGWATCH} run --out out --restart 1 {hook} -- {sys.executable} {jobs.script(source)}"
    orphan = "until [ -e began ]; do sleep 0.05; done; sleep 600 & echo $! >orphan.pid"
    job = jobs.bare("sh", "-c", f"({orphan}) & sleep 600 & echo $! >beside.pid; exec {run}")
    assert (job.wait(), outcomes(job)) == (0, [(0, 1), (1, 0)])
    pids = {path.stem: int(path.read_text()) for path in job.folder.glob("*.pid")}
    states = {name: psutil.Process(pid).status() for name, pid in pids.items()}
    names = ("setsid", "nohup", "orphan", "beside", "hook")
    assert states == dict.fromkeys(names, psutil.STATUS_SLEEPING)
    left = job.stderr.partition("leaving alone what the job has detached: ")[2].splitlines()[0]
    assert left == ", ".join(f"pid {p} (sleep)" for p in sorted([pids["setsid"], pids["nohup"]]))


def test_what_a_rank_detaches_does_not_take_its_seat_and_a_bare_worker_is_ended(jobs):
    source = """
        import os, time
        os.system("nohup sleep 600 >/dev/null 2>&1 & echo $! >upload")
        time.sleep(6)
        1 / 0
    """
    rank = f"RANK=0 WORLD_SIZE=1 {sys.executable} {jobs.script(source)}"
    script = f"[ $HANGWATCH_ATTEMPT = 1 ] && exit; env -i sleep 300 & echo $! >worker; {rank}"
    job = jobs.run("sh", "-c", script, options=["--restart=1"])
    assert (job.wait(), outcomes(job)) == (0, [(0, 1), (1, 0)])
    upload, worker = (int((job.folder / name).read_text()) for name in ("upload", "worker"))
    assert psutil.Process(upload).status() == psutil.STATUS_SLEEPING
    assert f"ending what the job has left: pid {worker} (sleep)\n" in job.stderr
    assert blamed(job.report()["incidents"][0])[:2] == ("exception", [0])


SAVES_ON_SIGTERM = """
    import os, signal, sys, time, hangwatch
    asked = []
    signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
    open(f"ready.{os.environ['RANK']}", "w").close()
    while not (asked or os.path.exists("finish")):
        hangwatch.step()
        time.sleep(0.05)
"""


@pytest.mark.parametrize("is_signalled", [True, False])
def test_ranks_that_obey_their_launchers_signal_are_told_from_those_that_finish(jobs, is_signalled):
    launch = shlex.join([*elastic_torchrun(python_in("torch"), 2), jobs.script(SAVES_ON_SIGTERM)])
    script = f"[ $HANGWATCH_ATTEMPT = 1 ] && exit; {launch} & echo $! >launcher; wait; exit 1"
    job = jobs.run("sh", "-c", script, options=["--restart=1"])
    wait_until(lambda: len(list(job.folder.glob("ready.*"))) == 2, "the ranks")
    if is_signalled:
        os.kill(int((job.folder / "launcher").read_text()), signal.SIGTERM)
        assert (job.wait(), outcomes(job)) == (1, [(0, 1)])
        assert "not restarting: the job was ended by SIGTERM" in job.stderr
    else:
        (job.folder / "finish").touch()
        assert (job.wait(), outcomes(job)) == (0, [(0, 1), (1, 0)])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_job_that_obeys_a_signal_is_not_restarted(jobs, server, number):
    script = "trap 'exit 5' TERM USR1; echo ready; while :; do sleep 0.05; done"
    job = jobs.run("sh", "-c", script, options=["--restart=3", f"--notify={server.url}"])
    job.await_output("ready")
    job.process.send_signal(number)
    assert (job.wait(), outcomes(job)) == (5, [(0, 5)])
    assert f"not restarting: the job was ended by {number.name}" in job.stderr
    assert messages(server) == [(0, "gave-up", "give-up")]


def test_a_signal_between_two_attempts_calls_the_restart_off(jobs):
    hook = "--on-incident=touch hooked; sleep 600"
    job = jobs.run(sys.executable, "-c", "1 / 0", options=["--restart=3", hook])
    wait_until((job.folder / "hooked").exists, "the hook")
    job.process.send_signal(signal.SIGINT)
    assert (job.wait(), outcomes(job)) == (1, [(0, 1)])


TORCH = """
    import os, sys, threading, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")

    def load_batch(step):
        time.sleep(0.05)
        if (step, dist.get_rank(), os.environ["TORCHELASTIC_RESTART_COUNT"]) == (20, 1, "0"):
            threading.Event().wait()

    for step in range(10**6):
        load_batch(step)
        dist.all_reduce(torch.ones(1))
        if step == 40:
            print("past the hang", flush=True)
"""


def test_kill_ranks_leaves_the_restart_to_torchrun_whose_own_signal_is_obeyed(jobs, server):
    job = jobs.run(
        *elastic_torchrun(python_in("torch"), 2), "--max-restarts=1", jobs.script(TORCH),
        options=["--kill=ranks", "--kill-after=0", "--restart=1", f"--notify={server.url}"],
        env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )  # fmt: skip
    job.await_output("past the hang")
    assert blamed(job.incident()) == ("rank-blocked", [1], {"load_batch"})
    (launcher,) = [p for p in job.processes() if "--nproc-per-node=2" in p.cmdline()[:4]]
    launcher.terminate()
    assert (job.wait(), outcomes(job)) == (1, [(0, 1)])
    assert "not restarting: the job was ended by SIGTERM" in job.stderr
    report = job.report()
    assert len(report["incidents"]) == 1
    assert messages(server) == [(0, "hang", "end-ranks"), (0, "gave-up", "give-up")]
    assert min(report["runs"][0]["downtime"][name] for name in ("hangs", "restarts")) > 0


@pytest.mark.real
@pytest.mark.parametrize(
    ("option", "words"),
    [("--restart=-1", "whole number"), ("--restart=2.5", "whole number"), ("--kill=30s", "job or")],
)
def test_a_bad_option_is_refused_before_the_job_starts(tmp_path, option, words):
    done = hangwatch("run", option, "--", "touch", "started", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert words in done.stderr
