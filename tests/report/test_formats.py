"""Markdown and folded stacks, and the command that writes every format."""

import stat
import sys

import pytest

from hangwatch.model.stack import Dump, Frame, Thread
from hangwatch.report.formats import FORMATS
from tests.golden.wording import assert_golden
from tests.harness import hangwatch, mpirun
from tests.report.samples import READ, blocked, bundle, crashed, findings, slowdown


def test_folded_stacks_count_ranks_and_start_from_the_outermost_frame():
    evidence = blocked(frames=blocked().dumps[1].threads[0].frames[::4])
    assert FORMATS["folded"](findings(bundle(evidence))).splitlines() == [
        "main thread;<module> (/app/train.py:140);read_shard (/app/data.py:88) 1",
        "main thread;<module> (/app/train.py:140);step (/app/train.py:131) 3",
    ]


def test_folded_stacks_keep_incidents_apart_and_include_where_a_rank_raised():
    lines = FORMATS["folded"](findings(bundle(blocked()), bundle(crashed(), 2))).splitlines()
    assert {tuple(line.split(";")[:2]) for line in lines} == {
        ("job 8812 incident 1 at 2026-12-25T03:01:02Z", "main thread"),
        ("job 8812 incident 2 at 2026-12-25T03:02:02Z", "main thread"),
        (
            "job 8812 incident 2 at 2026-12-25T03:02:02Z",
            "Raised ValueError: record 812 has no label",
        ),
    }


def test_a_rank_that_is_blocked_in_its_loader_is_said_to_be_loading_data():
    verdict = bundle(blocked()).incident.verdict
    assert (verdict.cause, verdict.step) == ("rank-blocked", 40)
    assert [(c.rank, c.phase, c.frame) for c in verdict.culprits] == [(1, "data", READ)]
    assert_golden("hangs", verdict)


def test_markdown_leads_with_the_verdict_and_folds_the_stacks():
    found = bundle(blocked())
    verdict = found.incident.verdict
    verdict.summary = "what went wrong"
    verdict.bystanders[0].doing = "in Allreduce #41 on COMM_WORLD"
    blocks = FORMATS["markdown"](findings(found)).split("\n\n")
    assert blocks[0] == "## HANG at step 40"
    assert blocks[1].startswith("**Verdict:** what went wrong")
    assert "`data.py:88 in read_shard`: `fcntl.flock(lock, fcntl.LOCK_EX)`" in blocks[2]
    assert "- **ranks 0,2-3**: in Allreduce `#41` on `COMM_WORLD`" in blocks[2]
    assert blocks[3].startswith("**Next:** ")
    assert "read_shard" in blocks[blocks.index("<details><summary>Stacks</summary>") + 1]


@pytest.mark.parametrize(
    ("advice", "written"),
    [
        ("use `mpirun --bind-to none`, or `srun -c 4`.", None),
        ("on node-1, `kill -CONT 41` lets it go on (see `ps`).", None),
        (
            "raise it (limits.cpu in pods), or --timeout.",
            "raise it (`limits.cpu` in pods), or `--timeout`.",
        ),
        ("see `<b>` @me `x`[a](b) `open", "see `<b>` `` @me `x`[a](b) `open ``"),
    ],
)
def test_markdown_keeps_the_commands_in_advice_and_lets_no_markup_in(advice, written):
    found = bundle(blocked())
    found.incident.verdict.next = advice
    assert f"**Next:** {written or advice}" in FORMATS["markdown"](findings(found)).splitlines()


def test_markdown_has_the_exception_of_a_crash_and_the_summary_of_a_run():
    assert "read_shard  (/app/data.py:88)" in FORMATS["markdown"](findings(bundle(crashed())))
    assert "to slowdown 1 (straggler)" in FORMATS["markdown"](findings(slowdown()))
    assert FORMATS["markdown"](findings()).startswith("## Job 8812: no incident")


def test_text_has_the_stack_of_a_crash():
    text = FORMATS["text"](findings(bundle(crashed())))
    assert "Raised ValueError: record 812 has no label [rank 2]\n  <module>" in text


def test_text_has_the_native_stack_of_a_rank_that_has_no_other():
    evidence = blocked()
    native = (Frame("read_mesh", "solver", 0, native=True),)
    evidence.dumps[1] = Dump("none", (Thread(1001, "solver", tid=1001, native_frames=native),))
    assert "read_mesh  (solver)" in FORMATS["text"](findings(bundle(evidence)))


@pytest.mark.parametrize("name", ["text", "html"])
def test_the_last_recorded_call_does_not_pass_for_the_last_one_made(name):
    evidence = crashed()
    assert "counted but not" not in FORMATS[name](findings(bundle(evidence)))
    for state in evidence.ranks.values():
        state.recent, state.pending = state.recent[:1], ()
    assert "then up to #40 on COMM_WORLD, counted" in FORMATS[name](findings(bundle(evidence)))


def test_a_real_hang_is_reported_in_every_format(jobs, browser, tmp_path):
    script = jobs.script("""
        from mpi4py import MPI

        def log_metrics():
            MPI.COMM_WORLD.Barrier()

        for step in range(10):
            if step == 5 and MPI.COMM_WORLD.rank == 0:
                log_metrics()
            MPI.COMM_WORLD.allreduce(step)
    """)
    job = jobs.run(*mpirun(3), script, options=["--kill-after", "0"])
    assert job.wait() == 124
    for name in FORMATS:
        file = tmp_path / f"report.{name}"
        done = hangwatch("report", job.out, "--format", name, "-o", file)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        assert "log_metrics" in file.read_text()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    page = browser.open((tmp_path / "report.html").read_text())
    assert page.texts(".host .blamed") == ["0"]
    assert page.texts(".guilty code") == ["MPI.COMM_WORLD.Barrier()"]
    last = page.texts(".diverges + tr td")
    assert [cell.split()[:2] for cell in last] == [["Barrier", "#6"], ["allreduce", "#6"]]


def test_folding_a_healthy_run_says_that_there_are_no_stacks(jobs):
    job = jobs.run(sys.executable, "-c", "pass")
    job.assert_healthy()
    done = hangwatch("report", job.out, "--format", "folded")
    assert (done.returncode, done.stdout) == (0, "")
    assert "no stacks" in done.stderr


def test_an_unknown_format_is_refused_with_the_known_ones(tmp_path):
    done = hangwatch("report", tmp_path, "--format", "pdf")
    assert done.returncode == 2
    assert "text, json, markdown, html, folded" in done.stderr
