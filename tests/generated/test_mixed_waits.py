"""What holds for every verdict, whichever kinds of wait meet."""

import gc
import weakref

from msgspec.structs import replace

from hangwatch.diagnosis import find, suspect
from hangwatch.diagnosis.classes import signature_of
from hangwatch.report.wording.verdict import worded
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.generated.mixed_waits import mixed_job

JOBS = [(seed, job) for seed in range(1500) if (job := mixed_job(seed)).ranks]


def signed(job):
    ranks = {rank: replace(s, signature=signature_of(s)) for rank, s in job.ranks.items()}
    return replace(job, ranks=ranks)


def gist(verdict):
    return verdict and (verdict.cause, verdict.confidence, verdict.culprits, bool(verdict.cycle))


def test_a_chain_closes_just_for_a_wait_cycle_and_classes_change_nothing():
    causes = set()
    for seed, job in JOBS:
        for judge in (diagnose, diagnose_stall):
            verdict = judge(job)
            assert gist(verdict) == gist(judge(signed(job))), seed
            if verdict:
                assert bool(verdict.cycle) == (verdict.cause == "wait-cycle"), seed
                causes.add(verdict.cause)
    assert len(causes) >= 10


def test_a_diagnosis_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        for seed, job in JOBS[:300]:
            if finding := find(signed(job)):
                worded(finding)
                parts = [weakref.ref(finding.analysis), weakref.ref(finding.analysis.needs)]
                del finding
                assert [part() for part in parts] == [None, None], seed
    finally:
        gc.enable()


def test_no_proof_rests_on_a_guess_and_every_culprit_is_asked_for_its_stacks():
    for seed, job in JOBS:
        if (verdict := diagnose(job)) and verdict.cycle and verdict.confidence == "proven":
            inside = verdict.chain[verdict.cycle.at + 1 :]
            assert not any(link.is_guess for link in (*inside, verdict.cycle)), seed
        if finding := suspect(signed(job)):
            heard = job.ranks.keys() - job.silent.keys()
            assert finding.culprits.keys() & heard <= finding.witnesses(), seed
