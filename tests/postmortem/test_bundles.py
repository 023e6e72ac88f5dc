"""What a bundle holds, what it must not, and which files are refused."""

import asyncio
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from hangwatch.bundle.folder import RunFolder
from hangwatch.bundle.format import VERSION
from hangwatch.bundle.read import MAX_FILE_BYTES, MAX_MEMBER_BYTES
from hangwatch.bundle.write import write_bundle
from hangwatch.coordinator.outputs.destinations import NOWHERE
from hangwatch.coordinator.outputs.incident_log import IncidentLog
from hangwatch.coordinator.outputs.remote import Remote
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Plan, Policy
from hangwatch.model.rank import RankState
from hangwatch.model.run import Bundle, Incident, Run
from hangwatch.model.verdict import Verdict
from hangwatch.probe.process.exits import message_of
from hangwatch.redact import redact_text
from tests.harness import HANGWATCH, hangwatch, lacking, mpirun, program, python_in
from tests.postmortem.support import attach, mpi_script, need_root, pids_of, release, report

RUN = Run("id", "job", ("train",), "2030-01-01T00:00:00Z")
VERDICT = Verdict("hang", "unknown", "possible", "it stands still", "look")
EVIDENCE = Evidence(1, {0: RankState("w", 0, 1, "node", 7)})


def everything_under(folder):
    text = ""
    for path in folder.rglob("*.*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                text += "".join(archive.read(name).decode() for name in archive.namelist())
        else:
            text += path.read_text()
    return text


@pytest.mark.parametrize("command", ["run", "attach"])
def test_no_planted_secret_is_kept(jobs, tmp_path, command):
    source = """
        def leak(*_):
            if os.environ["COMMAND"] == "run":
                sys.stdin.readline()
                raise OSError(f"refused: {sys.argv} {os.environ['HF_TOKEN']}")
            signal.pause()

        def then(rank):
            number = 4815162342
            leak("planted-in-env", dict(password="planted-in-source"))
    """
    env = {"COMMAND": command, "HF_TOKEN": "planted-in-env", "NCCL_DEBUG": "INFO"}
    env |= {"NCCL_VAULT": "planted-in-family", "ANYTHING": "planted-unnamed"}
    words = ["--api-key", "planted-in-option", "--db=https://me:planted-in-url@db", "--lr", "0.125"]
    line = [*mpirun(1), mpi_script(jobs, source), *words]
    if command == "run":
        job = jobs.run(*line, env=env)
        release(job, ranks=1)
        assert job.wait() != 0
    else:
        job = jobs.bare(*line, env=env)
        attach(job.out, pids_of(job, 1)[0])
    kept = everything_under(job.out)
    assert "planted-" not in kept and "4815162342" not in kept
    for fact in ('"NCCL_DEBUG": "INFO"', "0.125", "leak(", '"mpi4py"', '"python"'):
        assert fact in kept
    assert job.bundles()[0].stat().st_mode & 0o077 == 0


LATE_SECRETS = """
    import os, sys, threading
    from unittest import mock

    p = "planted"
    os.environ["HUB_TOKEN"] = f"{p}-late\\n"
    os.putenv("DB_PASSWORD", f"{p}-below")
    os.environ["DATASET"] = "imagenet-" + "1k"
    with mock.patch.dict(os.environ, API_KEY=f"{p}-briefly"):
        values = [os.environ[name] for name in ("HUB_TOKEN", "API_KEY", "OLD_KEY", "DATASET")]
        raise OSError(f"refused: {values} {sys.argv[2]} {p}-below")
"""


def test_secrets_that_only_the_rank_knew_are_not_kept_or_told(jobs):
    wrapper = 'p=planted; OLD_KEY=$p-by-script exec "$@" --secret $p-as-option'
    options = ["--on-incident", "cat >out/hook.json", "--verdict-file", "out/verdict.txt"]
    script = jobs.script(LATE_SECRETS)
    job = jobs.run("sh", "-c", wrapper, "sh", sys.executable, script, options=options)
    assert job.wait() == 1
    told = everything_under(job.out) + job.stderr.partition("CRASH")[2]
    assert "planted-" not in told
    assert "imagenet-1k" in (job.out / "hook.json").read_text()


def test_a_hang_keeps_no_secret_in_the_names_of_threads_sections_and_files(jobs):
    source = """
        import os, threading, hangwatch
        key = os.environ["API_KEY"] = "planted" + "-late"
        threading.Thread(target=threading.Event().wait, name=f"fetch {key}", daemon=True).start()
        os.mkfifo(f"shard-{key}")
        with hangwatch.section("fetch https://me:" + "planted" + "-in-url@store", timeout=2):
            open("shard-planted-late")
    """
    job = jobs.run(python_in("python3.8"), jobs.script(source), options=["--kill-after=0"])
    assert job.wait() == 124
    kept = everything_under(job.out) + job.stderr
    assert "planted-" not in kept
    for shown in ("fetch [redacted]", "shard-[redacted]", "https://[redacted]@store"):
        assert shown in kept


@pytest.mark.parametrize("filler", ["x ", "x,"])
def test_a_long_message_is_never_cut_inside_a_secret(filler):
    secret = "'--password', 'zzzzzzzz', " if " " in filler else "'--password','zzzzzzzz',"
    for shift in range(40):
        near_head = (filler * 500)[: 1000 - shift] + " " * (" " in filler) + "["
        near_tail = (filler * 1500)[: 3000 - shift]
        message = message_of(OSError(near_head + secret + filler * 100 + secret + near_tail))
        assert "z" not in redact_text(message)


def test_a_bundle_is_read_elsewhere_and_its_names_stay_text(jobs, tmp_path):
    name = "<b>\x1b[31m.py"
    job = jobs.run(sys.executable, jobs.script("raise ValueError('\\x1b]0;title\\x07')", name))
    job.wait()
    moved = shutil.move(job.bundles()[0], tmp_path / "moved.zip")
    (tmp_path / name).unlink()
    text = hangwatch("report", moved).stdout
    assert "raise ValueError(" in text and r"<b>\x1b[31m.py" in text
    texts = [zipfile.Path(moved, member).read_text() for member in ("verdict.txt", "stacks.txt")]
    assert not any("\x1b" in each for each in (text, *texts))


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def setting(member, **fields):
    return lambda path: rewritten(path, member, lambda old: json.dumps(json.loads(old) | fields))


def enlarge(path):
    with path.open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)


def pad(path):
    rewritten(path, "evidence.json", lambda old: old.ljust(MAX_MEMBER_BYTES + 1))


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "is no bundle": lambda path: path.write_text("plain text"),
    "not a hangwatch bundle": setting("manifest.json", format="other"),
    "upgrade hangwatch": setting("manifest.json", version=VERSION + 1, run="of another shape"),
    "larger than": enlarge,
    "unpacks to over": pad,
    "the most is": setting("evidence.json", size=10**9),
    "damaged": setting("evidence.json", ranks=[]),
    "is damaged": lambda path: rewritten(path, "stacks.json", lambda _: '{"a":' + "[" * 10**6),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_bad_file_is_refused_in_one_line(tmp_path, words):
    path = tmp_path / "01-hang.zip"
    write_bundle(path, Bundle(RUN, Incident(1, "job", RUN.started, VERDICT), EVIDENCE))
    DAMAGE[words](path)
    done = hangwatch("report", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_one_bad_file_does_not_hide_the_rest_of_a_folder(tmp_path):
    write_bundle(tmp_path / "a.zip", Bundle(RUN, Incident(1, "job", "", VERDICT), EVIDENCE))
    (tmp_path / "b.zip").write_text("broken")
    assert len(report(tmp_path)["incidents"]) == 1
    assert "left out" in hangwatch("report", tmp_path).stderr


def test_a_full_disk_harms_neither_the_job_nor_the_verdict(jobs):
    need_root()
    apart = [program("unshare"), "--mount", "sh", "-c"]
    if subprocess.run([*apart, "true"]).returncode:
        lacking("the right to make a mount namespace")
    source = """
        import os, sys
        def fetch():
            sys.stdin.readline()
        os.system("cat /dev/zero > out/filler")
        fetch()
        print("finished", os.listdir("out"), [n for _, _, names in os.walk("out") for n in names])
    """
    small = 'mkdir out && mount -t tmpfs -o size=256k tmpfs out && exec "$@"'
    watch = [HANGWATCH, "run", "--out", "out", "--timeout", "2s", "--"]
    job = jobs.bare(
        *apart,
        small,
        "sh",
        *watch,
        sys.executable,
        jobs.script(source),
        env={"TMPDIR": str(jobs.folder)},
    )
    job.await_output("in fetch")
    (kept,) = jobs.folder.glob("hangwatch-bundles-*/*.zip")
    assert "No space left" in job.stderr and str(kept) in job.stderr
    assert "in fetch" in hangwatch("report", kept).stdout
    job.process.stdin.close()
    assert job.wait() == 0
    assert "finished" in job.stdout and ".zip" not in job.stdout
    assert "Traceback" not in job.stderr


def test_a_job_that_stalls_all_week_keeps_its_first_and_last_bundles(tmp_path):
    async def week():
        plan = Plan(RUN, Policy(), "", "", "run", ".")
        incident_log = IncidentLog(plan, RunFolder(tmp_path), lambda: RUN, Remote(NOWHERE))
        for _ in range(60):
            await incident_log.resolve(await incident_log.open(VERDICT, EVIDENCE, ()), 1.0)

    asyncio.run(week())
    numbers = sorted(int(path.name[:2]) for path in tmp_path.glob("*.zip"))
    assert numbers == [*range(1, 6), *range(46, 61)]
    assert len(report(tmp_path)["incidents"]) == 60
