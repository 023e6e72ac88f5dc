"""Makes waiting ranks sleep where they would spin, since spinning takes the other tests' cores.

Open MPI, NCCL and the stand-in GPU all yield while they wait. Each of them has tests that leave
this out, to show that a rank that spins is understood too.
"""

import hashlib
import os
import subprocess
from pathlib import Path

from tests.harness import ENVIRONMENTS, program

SOURCE = Path(__file__).with_name("naps.c")


def library():
    built = ENVIRONMENTS / f"naps-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]}.so"
    if not built.exists():
        own = built.with_suffix(f".{os.getpid()}")  # other tests may be building it too
        subprocess.run([program("cc"), "-shared", "-fPIC", SOURCE, "-o", own], check=True)
        own.rename(built)
    return built


def napping(command):
    """Takes a command that ends with a rank's interpreter."""
    *launcher, python = command
    return [*launcher, "env", f"LD_PRELOAD={library()}", python]
