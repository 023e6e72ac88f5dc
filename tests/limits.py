"""Shorter limits of time for real jobs, so that a test does not wait out the real ones.

One test of each tier runs with REAL: a proof, an idle rank, a stall and a slowdown.
"""

import msgspec
from msgspec.structs import replace

from hangwatch.cli.options import TIMEOUTS_VARIABLE
from hangwatch.model.timeouts import Limit, Timeouts

REAL = Timeouts()


def changed(table, **seconds):
    for name, value in seconds.items():
        old = getattr(table, name)
        new = replace(old, seconds=value) if isinstance(old, Limit) else value
        table = replace(table, **{name: new})
    return table


# Limits that allow for a slow start or exit stay as they are, or a busy machine would reach them.
# Those for taking stacks grow, for the same reason: a job that has its stacks waits no longer.
SHORT = changed(REAL, idle=4, polling=8, back_at_work=2, stacks=30, native_stacks=30)
# For tests that wait for a stall. It still comes after an idle rank's hang would have.
SHORT_STALL = changed(SHORT, stall=7)
SHORT_LOSS = changed(SHORT, large_loss=5)  # for tests that wait for a slowdown


def variables(table):
    return {TIMEOUTS_VARIABLE: msgspec.json.encode(table).decode()}
