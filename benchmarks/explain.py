"""`hangwatch explain` on real dumps, on made-up dead jobs, and on large input.

The dumps from real GPUs are NVIDIA's. Set REAL_DUMPS to the folder
tests/attribution/unit/fr_traces of nvidia-resiliency-ext.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import MB, Figure, Options
from tests.explain import dead_jobs, simulator
from tests.harness import lacking, python_in

_WORDS = ("the", "loss", "step", "rank", "epoch", "grad", "norm", "error", "time", "out", "NCCL")


class _Run(NamedTuple):
    output: str
    seconds: float
    peak: float  # bytes, of its largest process


def _run(*command: object) -> _Run:
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.monotonic() - began
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed: {text[-500:]}")
    return _Run(text, seconds, usage.ru_maxrss * 1024)


def _explain(path: Path) -> tuple[set[int], _Run]:
    run = _run(sys.executable, "-m", "hangwatch", "explain", path, "--format", "json")
    incidents = json.loads(run.output)["incidents"]
    return {culprit["rank"] for each in incidents for culprit in each["culprits"]}, run


def _torchfrtrace(folder: Path) -> tuple[set[int], _Run]:
    run = _run(Path(python_in("torch")).with_name("torchfrtrace"), folder)
    lists = re.findall(r"(?:missing ranks|Culprit ranks?):? ([\[{][\d, ]+|\d+)", run.output, re.I)
    return {int(rank) for each in lists for rank in re.findall(r"\d+", each)}, run


def _real(scratch: Path) -> Iterator[Figure]:
    folder = Path(os.environ.get("REAL_DUMPS") or lacking("REAL_DUMPS"))
    answers = sorted(folder.glob("*/fault_injection.log"))
    if not answers:
        lacking(f"{folder}/*/fault_injection.log")
    for answer in answers:
        struck = set(map(int, re.findall(r"Rank (\d+), fault_type", answer.read_text())))
        dumps = scratch / answer.parent.name
        shutil.copytree(answer.parent, dumps, ignore=shutil.ignore_patterns(answer.name))
        ours, theirs = _explain(dumps)[0], _torchfrtrace(dumps)[0]
        what = f"{dumps.name}: ranks judged wrongly"
        yield Figure(what, len(ours ^ struck), at_most=0, note=f"blamed {sorted(ours)}")
        yield Figure("  by torchfrtrace", len(theirs ^ struck), note=f"blamed {sorted(theirs)}")


def _generated(scratch: Path, count: int) -> Iterator[Figure]:
    outcomes = [dead_jobs.tried(seed, scratch / f"job-{seed}") for seed in range(count)]
    wrong = [each.confidence for each in outcomes if each.blames_innocent]
    yield Figure(f"of {count} dead jobs, an innocent rank proven", wrong.count("proven"), at_most=0)
    yield Figure("  called likely", wrong.count("likely"))
    yield Figure("  called possible", wrong.count("possible"))
    named = sum(bool(each.blamed) and not each.blames_innocent for each in outcomes)
    guilty = sum(bool(each.guilty) for each in outcomes)
    yield Figure("  only guilty ranks named", named, note=f"of {guilty} that have any")


def _large_log(scratch: Path, size: float) -> Iterator[Figure]:
    """Its lines are progress, NCCL's debugging, and a caught exception every 6,000."""
    chance, job = random.Random(0), simulator.late(simulator.Job(1, 1, 64), 37, 0)
    lines = []
    for number in range(30_000):
        rank = number % job.size
        if number % 3000 == 0:
            lines += dead_jobs.traceback_lines(rank, "OSError: retrying", "fetch")
        lines.append(f"{rank:2}: \x1b[32m{' '.join(chance.choices(_WORDS, k=12))}\x1b[0m {number}")
        lines.append(f"node-1:{1000 + rank}:77 [0] NCCL INFO AllReduce: opCount {number:x} count 4")
    block, path = "\n".join([*lines, ""]).encode(), scratch / "job.out"
    with path.open("wb") as file:
        file.writelines([block] * int(size // len(block) + 1))
        for rank in filter(job.stuck_in, job.world):
            file.write("\n".join([*dead_jobs.watchdog_lines(job, rank), ""]).encode())
    blamed, run = _explain(path)
    if blamed != {37}:
        raise RuntimeError(f"it blamed {blamed}")
    yield Figure(f"a log of {path.stat().st_size / MB:,.0f} MB", run.seconds, "s", at_most=20)
    yield Figure("  its memory", run.peak / MB, "MB", at_most=200)
    path.unlink()


def _many_dumps(scratch: Path, data: int) -> Iterator[Figure]:
    job = simulator.Job(tensor=8, pipeline=1, data=data, steps=28)
    folder = simulator.late(job, 11, 2).write_dumps(scratch / "dumps")
    (blamed, ours), (named, theirs) = _explain(folder), _torchfrtrace(folder)
    if blamed != {11}:
        raise RuntimeError(f"it blamed {blamed}")
    what = f"{job.size:,} dumps of {len(job.entries(0))} entries"
    note = f"{ours.seconds:.1f} s and {ours.peak / MB:,.0f} MB"
    note += f", against {theirs.seconds:.1f} s and {theirs.peak / MB:,.0f} MB"
    note += f"; it blamed {len(named - blamed):,} other ranks"
    ratio = theirs.seconds / ours.seconds
    yield Figure(f"{what}, as fast as torchfrtrace", ratio, "times", at_least=5, note=note)


def measure(options: Options) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from _large_log(Path(scratch), options.fraction * 1e9)
        yield from _generated(Path(scratch), options.share(200))
        yield from _many_dumps(Path(scratch), options.share(512))
        yield from _real(Path(scratch))
