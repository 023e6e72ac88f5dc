"""Evidence written by hand. Time is whatever the test says that it is."""

from hangwatch.model.evidence import Evidence
from hangwatch.model.operation import Communicator, Operation
from hangwatch.model.rank import Activity, Progress, RankState
from hangwatch.model.stack import Blocker, Frame
from hangwatch.verdicts import diagnose

WORLD = 7
SPINNING = Blocker("running")


def call(name, kind="collective", seq=5, index=5, **details):
    site = Frame(f"calls_{name}", "/app/train.py", 1)
    return Operation(index, name, kind, comm=WORLD, seq=seq, site=site, **details)


def rank(number, size, quiet, *pending, seq=4, channels=(), **fields):
    """A rank that has finished `seq` collectives, and begun the `pending` operations."""
    seq = max([seq, *(operation.seq for operation in pending)])
    world = Communicator(WORLD, "COMM_WORLD", f"0-{size - 1}", seq, channels=tuple(channels))
    defaults = {
        "host": "node",
        "activity": Activity(SPINNING, idle_for=quiet, frozen_for=quiet),
        "free_threads": 0 if pending else 1,
        "communicators": (world,),
    }
    return RankState(
        "job", number, size, pid=100 + number, joined=True, marker=1, quiet_for=quiet,
        pending=pending, progress=Progress(operations=seq, steps=seq), **defaults | fields,
    )  # fmt: skip


def idle(seconds, kind="pipe", may_wake=False):
    return Activity(Blocker(kind), idle_for=seconds, frozen_for=seconds, may_wake=may_wake)


def evidence_of(*ranks, **fields):
    """With a second round in which nothing has moved."""
    defaults = {"earlier": {state.rank: state.marker for state in ranks}}
    return Evidence(ranks[0].size, {state.rank: state for state in ranks}, **defaults | fields)


def blame(*ranks, **fields):
    verdict = diagnose(evidence_of(*ranks, **fields))
    return verdict and (verdict.cause, [culprit.rank for culprit in verdict.culprits])
