"""The flight log's writer in C, beside the one in Python."""

import subprocess
import sys
from pathlib import Path

import pytest

from hatch_build import NATIVE
from tests import sanitizers
from tests.harness import PATIENCE_S, ROOT, program

pytestmark = pytest.mark.real
PROGRAMS = Path(__file__).with_name("programs")
SOURCES = [ROOT / NATIVE / name for name in ("flightlog.c", "tables.c")]


@pytest.mark.parametrize(
    "sanitizer", [sanitizers.MEMORY, sanitizers.THREADS], ids=["memory", "threads"]
)
def test_c_and_python_write_to_one_log(tmp_path, sanitizer):
    writer = tmp_path / "writer.so"
    build = [program("cc"), *sanitizer.flags, "-shared", "-fPIC", "-o", writer]
    subprocess.run([*build, *SOURCES, PROGRAMS / "rival.c"], check=True)
    script = PROGRAMS / "two_writers.py"
    command = [sys.executable, script, writer, tmp_path / "rank.log"]
    variables = sanitizer.variables()
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert (done.returncode, sanitizers.races_in(done.stderr)) == (0, []), done.stderr
