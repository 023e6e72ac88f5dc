"""hangwatch finds the rank, line and cause of a hung distributed training job.

A training script needs neither of the two calls here. They let a loop say more than hangwatch can
see by itself, and do nothing when the script is not being watched.
"""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Iterator

from hangwatch.durations import parse_duration

__all__ = ["section", "step"]
__version__ = "0.2.0"

# The probe is loaded under a name of its own, since the job's Python need not have hangwatch.
_PROBE_MARKS = "_hangwatch_probe.marks"


def step(samples: int | None = None) -> None:
    """Marks the end of one training step, in which this rank processed `samples` samples."""
    marks = sys.modules.get(_PROBE_MARKS)
    if marks:
        marks.user_step(samples)


@contextmanager
def section(name: str, timeout: str | float | None = None) -> Iterator[None]:
    """Names a stretch of code, which may be silent for `timeout` (such as "20m") but no longer."""
    seconds = 0.0 if timeout is None else parse_duration(str(timeout))
    marks = sys.modules.get(_PROBE_MARKS)
    outer = marks.enter_section(name, seconds) if marks else None
    try:
        yield
    finally:
        if marks:
            marks.leave_section(outer)
