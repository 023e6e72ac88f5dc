"""To read one rank of each class changes no verdict."""

from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.fleet_ranks import FleetJob, FleetRank
from hangwatch.diagnosis import classes
from hangwatch.diagnosis.classes import Classes, signature_of
from hangwatch.model.evidence import Evidence
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.generated.heartbeats import Heartbeats
from tests.generated.trials import simulated


def with_signatures(states, sign):
    ranks = {state.rank: replace(state, signature=sign(state)) for state in states}
    return Evidence(len(ranks), ranks, {rank: state.marker for rank, state in ranks.items()})


def without_chain(verdict):
    """A chain is one way of several, and a class shows more ranks on it."""
    return verdict and replace(verdict, chain=bool(verdict.chain))


def count_classes(states):
    """Asserts that the verdicts are the same with classes as without."""
    folded, plain = with_signatures(states, signature_of), with_signatures(states, lambda _: 0)
    for judge in (diagnose, diagnose_stall):
        assert without_chain(judge(folded)) == without_chain(judge(plain))
    return len(Classes(folded).firsts)


@pytest.mark.parametrize("small", [0, 3, 64])
def test_generated_faults_get_the_same_verdicts(small, monkeypatch):
    monkeypatch.setattr(classes, "SMALL_COMMUNICATOR", small)
    folded = 0
    for seed in range(1, 300, 2):
        history = simulated(seed).history
        now = history.ended + Random(seed).choice((2, 20, 400))
        ranks = range(history.program.size)
        states = [Heartbeats(history, rank).at(now, asked=True) for rank in ranks]
        folded += count_classes(states) < len(states)
    assert folded > 20


@pytest.mark.parametrize("fault", ["idle", "mismatch"])
def test_a_large_job_has_far_fewer_classes_than_ranks(fault):
    job = FleetJob(2048, fault, began=0.0, failed_at=100.0)
    states = [FleetRank(job, rank, f"node-{rank // 8}").state(120.0, True) for rank in range(2048)]
    assert diagnose(with_signatures(states, signature_of)).culprits[0].rank == job.culprit
    assert count_classes(states) < 512
