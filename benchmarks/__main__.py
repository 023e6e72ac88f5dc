"""python -m benchmarks [NAME...]"""

import argparse
import importlib
import os
import signal
import sys
import time

import pytest

from benchmarks.figures import Options
from tests.harness import stop_ignoring_signals

QUICK = (
    "call",
    "communicators",
    "startup",
    "step",
    "lines",
    "agent",
    "latency",
    "nccl",
    "coordinator",
    "growth",
    "diagnosis",
    "ranks64",
    "simulated",
    "page",
    "history",
    "serve",
)
LONG = (
    "real",
    "harmless",
    "restart",
    "largest",
    "inspector",
    "soak",
    "suites",
    "gpu",
    "reports",
    "systems",
    "vllm",
    "explain",
    "slurm",
)


def _run(name: str, options: Options) -> bool:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"{name}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
    began, held = time.monotonic(), True
    try:
        for figure in module.measure(options):
            print(figure, flush=True)
            held &= figure.holds
    except pytest.skip.Exception as missing:
        print(f"  not measured: {missing}; run tests/environments.sh")
        return False
    seconds, load = time.monotonic() - began, os.getloadavg()[0]
    print(f"  ({seconds:.0f} s; load average {load:.1f} on {os.cpu_count()} cores)\n", flush=True)
    return held


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Exits with 1 if a target is missed."
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"by default {', '.join(QUICK)}; only when named: {', '.join(LONG)}",
    )
    parser.add_argument(
        "--fraction", type=float, default=1.0, help="of the programs, repeats or minutes"
    )
    parser.add_argument(
        "--load",
        type=int,
        default=2 * (os.cpu_count() or 1),
        help="busy processes beside the soak; by default two a core",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*QUICK, *LONG}:
        parser.error(f"there is no benchmark {min(unknown)}; see --help")
    stop_ignoring_signals()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that jobs are ended too
    options = Options(arguments.fraction, arguments.load)
    held = [_run(name, options) for name in arguments.names or QUICK]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
