"""No command shows a URL that it was given, or reads an endless file to its end."""

import os
import socket
import sys

import psutil
import pytest

from tests.harness import HANGWATCH, PATIENCE_S, hangwatch, wait_until

DATABASE = "postgresql://me:hunter2@127.0.0.1:1/runs"
WEBHOOK = "http://127.0.0.1:1/hunter2"


def test_a_run_hides_its_urls_and_the_job_inherits_what_it_would_without_them(jobs):
    source = """
        import os, signal, sys
        print(sorted(name for name in os.environ), os.listdir("/proc/self/fd"), sys.argv[1:])
        print(signal.pthread_sigmask(0, ()), [signal.getsignal(n) for n in range(1, 16)])
        print("hunter2" in str(os.environ), "ready", flush=True)
        sys.stdin.readline()
    """
    command = sys.executable, jobs.script(source), "s3://bucket/data"
    options = ["--notify", WEBHOOK, f"--history={DATABASE}", "--on-incident", f"curl {WEBHOOK}"]
    job, plain = jobs.run(*command, options=options), jobs.run(*command)
    for each in (job, plain):
        each.await_output("False ready\n")
    assert job.helper("coordinator").environ()["HANGWATCH_NOTIFY"] == WEBHOOK
    assert "hunter2" not in job.command_lines()
    assert psutil.Process(job.process.pid).cmdline()[-3:] == list(command)
    assert job.stdout == plain.stdout


@pytest.mark.parametrize(
    "words", [["history"], ["history", ".", "--into"], ["coordinator", "--history"]], ids=" ".join
)
def test_other_commands_hide_their_urls(jobs, words):
    env = {"HANGWATCH_JOB_ID": "a", "HANGWATCH_LISTEN": "127.0.0.1:0"}
    env["XDG_CONFIG_HOME"] = str(jobs.folder)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = DATABASE.replace(":1/", f":{server.getsockname()[1]}/")
        job = jobs.bare(HANGWATCH, *words, url, env=env)
        command_line = psutil.Process(job.process.pid).cmdline
        wait_until(lambda: job.process.poll() is not None or "://***" in " ".join(command_line()))
        assert job.process.poll() is None and "hunter2" not in job.command_lines()
        if words[0] == "history":  # it still knows the URL itself
            server.settimeout(PATIENCE_S)
            server.accept()[0].close()


@pytest.mark.real
@pytest.mark.parametrize(
    "words",
    [
        ["history", DATABASE.replace("://", ":/")],
        ["history", "me:hunter2@127.0.0.1//runs.db"],
        ["history", "host=127.0.0.1 password=hunter2"],
        ["history", DATABASE.replace("hunter2", "1/a@hunter2")],
        ["history", f"{DATABASE}?plugin=x"],
        ["history", f"{DATABASE}?sslmode=hunter2"],
        ["run", "--history", f"{DATABASE}?port=x", "--", "true"],
        ["report", DATABASE],
        [WEBHOOK],
        ["report", "a" * 300],
        ["inject", "/dev/zero"],
        ["run", "--secret-file", "/dev/zero", "--", "true"],
        ["run", "--tls-cert", "/dev/zero", "--tls-key", "/dev/zero", "--", "true"],
    ],
    ids=lambda words: " ".join(words)[:70],
)
def test_a_mistake_gets_one_line_with_no_password(tmp_path, words):
    done = hangwatch(*words, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), os.listdir(tmp_path)) == (2, 1, [])
    assert "hunter2" not in done.stderr


@pytest.mark.real
def test_an_endless_file_in_a_runs_folder_is_not_read(tmp_path):
    (tmp_path / "live.json").symlink_to("/dev/zero")
    assert hangwatch("coordinator", "--run", tmp_path).returncode == 2
