"""A bundle has the end of a real job's output, where that is a file."""

import re
import subprocess
import sys
import zipfile

from tests.harness import HANGWATCH, hangwatch, mpirun, wait_until
from tests.network.test_services import BLOCKS, SECRET, start_coordinator
from tests.postmortem.support import attach, mpi_script, pids_of, release, torchrun

SECRETS = {"HF_TOKEN": "planted-in-env"}
HANGS = """
    def then(rank):
        os.environ["JUDGE_API_KEY"] = late = "-".join(["planted", "by", "rank", str(rank)])
        early = os.environ["HF_TOKEN"]
        line = f"rank {rank} uses {early[:9]}\\x1b[1m{early[9:]} and {late}\\n"
        os.write(1, line.encode())  # in one piece, or another rank's line could cut in
        if rank == 1:
            signal.pause()
        average()
"""


def output_in(path):
    with zipfile.ZipFile(path) as bundle:
        names = [name for name in bundle.namelist() if name.startswith("output/")]
        return {name: bundle.read(name).decode() for name in names}


def test_a_hang_has_this_runs_part_of_the_log_and_the_hook_has_none(jobs, tmp_path):
    log = tmp_path / "job.log"
    log.write_text("an older job\n")
    options = ["--kill-after", "0", "--on-incident", "cat >> hook.json"]
    with log.open("ab") as file:
        line = *mpirun(2), mpi_script(jobs, HANGS)
        job = jobs.run(*line, options=options, env=SECRETS, stdout=file, stderr=file)
    job.wait()
    ((name, text),) = output_in(job.bundles()[0]).items()
    assert name == "output/01-job.log.txt"
    assert text.splitlines()[0].endswith("stdout and stderr of the command")
    assert "rank 1 uses [redacted] and [redacted]\n" in text
    assert "planted" not in text and "older" not in text
    for path in (job.folder / "hook.json", *job.out.rglob("summary.json")):
        assert "rank 1 uses" not in path.read_text()


def test_a_pipe_loses_nothing_and_gives_nothing(jobs):
    line = *mpirun(2), mpi_script(jobs, HANGS)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    job = jobs.run(*line, options=["--kill-after", "0"], env=SECRETS, **pipes)
    job.wait()
    with job.process.stdout as pipe:
        assert pipe.read().count(b" uses ") == 2
    assert output_in(job.bundles()[0]) == {}


def test_a_crash_has_the_dead_ranks_files_first_and_the_launchers_last_words(jobs):
    source = """
        import os, time
        import torch.distributed as dist
        dist.init_process_group("gloo")
        print("rank", dist.get_rank(), "has", os.environ["HF_TOKEN"], flush=True)
        while not os.path.exists("go"):
            time.sleep(0.1)
        dist.barrier()
        if dist.get_rank() == 1:
            raise ValueError("no such shard")
        time.sleep(600)
    """
    redirects = "--redirects", "3", "--log-dir", "logs"
    job = jobs.run(*torchrun(2), *redirects, jobs.script(source), env=SECRETS)
    job.await_output("watching 2/2")
    (job.folder / "go").touch()
    assert job.wait() != 0
    texts = list(output_in(job.bundles()[0]).values())
    assert "stdout of rank 1\nrank 1 has [redacted]\n" in texts[0]
    assert "stderr of rank 1\n" in texts[1] and "ValueError: no such shard" in texts[1]
    assert "stderr of the command\n" in texts[2] and "ChildFailedError" in texts[2]
    assert "rank 0 has [redacted]" in texts[-1] + texts[-2]


def test_a_fatal_signal_has_the_ranks_last_words(jobs):
    source = """
        def then(rank):
            sys.stdin.readline()
            print("last words", flush=True)
            os.abort()
    """
    job = jobs.run(*mpirun(1), mpi_script(jobs, source))
    release(job, ranks=1)
    job.wait()
    assert "last words\n" in output_in(job.bundles()[0])["output/01-stdout.txt"]


def test_open_mpis_files_for_each_rank(jobs):
    launcher, *rest = mpirun(2, "horovod")
    line = launcher, "--output-filename", "logs", *rest, mpi_script(jobs, HANGS)
    job = jobs.run(*line, options=["--kill-after", "0"], env=SECRETS)
    job.wait()
    text = output_in(job.bundles()[0])["output/01-stdout.txt"]
    assert "stdout of rank 1\n" in text and "rank 1 uses [redacted] and [redacted]\n" in text


def test_a_sidecar_reads_it(jobs):
    options = "--job-id=nightly", f"--secret-file={jobs.script(SECRET, 'secret')}"
    coordinator, address = start_coordinator(jobs, *options, "--timeout=2")
    jobs.bare(HANGWATCH, "agent", f"--coordinator={address}", *options, f"--logs={jobs.folder}")
    probe, path = re.search(r"HANGWATCH_PROBE='(.*)' PYTHONPATH=(.*)", coordinator.stderr).groups()
    env = SECRETS | {"HANGWATCH_PROBE": f"{probe}{jobs.folder}", "PYTHONPATH": path}
    (jobs.folder / "block").touch()
    source = f"    import os; print('has', os.environ['HF_TOKEN'], flush=True){BLOCKS}"
    with (jobs.folder / "job.log").open("wb") as log:
        jobs.bare(sys.executable, jobs.script(source), env=env, stdout=log)
    coordinator.incident()
    texts = wait_until(lambda: output_in(coordinator.bundles()[0]), "the output")
    assert texts["output/01-job.log.txt"].endswith("stdout of rank 0\nhas [redacted]\n")


def test_a_snapshot_has_it(jobs):
    source = "import time; print('loading', flush=True); time.sleep(600)"
    job = jobs.run(sys.executable, "-c", source)
    job.await_output("watching")
    assert hangwatch("dump", job.out).returncode == 0
    assert output_in(job.bundles()[0])["output/01-stdout.txt"].endswith("\nloading\n")


def test_attach_reads_the_launchers_file_and_not_that_of_the_shell_above(jobs):
    script = 'echo "of the shell" >&2; "$@" 2>&1; true'
    source = HANGS.replace(" and {late}", "")
    job = jobs.bare("sh", "-c", script, "sh", *mpirun(2), mpi_script(jobs, source), env=SECRETS)
    job.await_output("rank 1 uses")
    attach(job.out, pids_of(job, 2)[0])
    (text,) = output_in(job.bundles()[0]).values()
    assert "may be older than this run" in text and "rank 1 uses [redacted]\n" in text
