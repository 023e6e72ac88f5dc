"""What the NCCL plugin's trace adds to a verdict, and in which tier, on a virtual clock."""

from msgspec.structs import replace

from hangwatch.coordinator.direct_calls import with_direct_calls
from hangwatch.coordinator.learned_pauses import PauseLearner
from hangwatch.model.evidence import LearnedPauses
from hangwatch.model.gpu import Device
from hangwatch.model.nccl import Link, NcclComm, NcclOperation, NcclTrace
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import blame, call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden, text_of

QUEUED = NcclOperation(5, "AllReduce", seq=5, launched=True)
BEGUN = replace(QUEUED, begun=True)


def job(seconds, *operations, links=(), **trace):
    """Ranks that have all queued one all-reduce. Each has its own host and GPU."""
    size, links = len(operations), dict(links)
    ranks = []
    for number, operation in enumerate(operations):
        comm = NcclComm(1, number, size, 5, operations=(operation,), links=links.get(number, ()))
        ranks.append(
            rank(
                number, size, seconds, call("all_reduce", mode="queued"), host=f"node-{number}",
                gpus=(Device(number, f"GPU-{number}"),),
                nccl=NcclTrace((comm,), **{"complete": True} | trace),
            )
        )  # fmt: skip
    return ranks


def test_a_gpu_that_has_not_begun_is_a_stall_at_15_seconds_and_a_hang_only_at_5_minutes():
    assert diagnose_stall(evidence_of(*job(14, BEGUN, QUEUED, BEGUN))) is None
    stall = diagnose_stall(evidence_of(*job(15, BEGUN, QUEUED, BEGUN)))
    assert (stall.cause, [culprit.rank for culprit in stall.culprits]) == ("gpu-stuck", [1])
    assert_carries(stall, "GPU-1", "node-1")
    assert blame(*job(299, BEGUN, QUEUED, BEGUN)) is None
    assert blame(*job(300, BEGUN, QUEUED, BEGUN)) == ("gpu-stuck", [1])
    assert_golden("gpus", stall)


def test_a_kernel_as_long_as_those_that_have_ended_before_is_no_hang():
    assert blame(*job(500, BEGUN, QUEUED), learned=LearnedPauses(operation=280)) is None


def test_a_long_kernel_is_learned_in_a_job_with_no_framework_too():
    learner = PauseLearner()
    learner.time_standstill([replace(s, pending=()) for s in job(280, BEGUN, QUEUED, direct=True)])
    learner.time_standstill([])
    assert learner.learned.operation == 280


def test_data_that_waits_for_a_stuck_gpu_is_no_fault_of_the_link():
    links = {0: (Link(0, 1, sent=9),), 1: (Link(0, 0, expected=9, received=8),)}
    assert blame(*job(300, BEGUN, QUEUED, links=links)) == ("gpu-stuck", [1])


def test_of_a_ring_that_stands_still_only_the_link_that_lost_data_is_named():
    links = {
        0: (Link(0, 1, sent=9), Link(0, 2, expected=9, received=8)),
        1: (Link(0, 2, sent=8), Link(0, 0, expected=9, received=8)),
        2: (Link(0, 0, sent=8), Link(0, 1, expected=9, received=8)),
    }
    verdict = diagnose(evidence_of(*job(300, BEGUN, BEGUN, BEGUN, links=links)))
    assert (verdict.cause, verdict.culprits) == ("transport", ())
    assert_carries(verdict, "node-0", "node-1")
    assert "node-2" not in text_of(verdict)
    assert_golden("gpus", verdict)


def test_a_trace_with_gaps_blames_no_gpu():
    assert blame(*job(300, BEGUN, QUEUED, complete=False)) == ("transport", [])


def test_gpus_that_wait_for_a_rank_that_has_not_called_are_not_to_blame():
    late = rank(2, 3, 300, activity=idle(300))
    ranks = *job(300, BEGUN, QUEUED, BEGUN)[:2], late
    assert blame(*ranks) == ("rank-blocked", [2])
    verdict = diagnose(evidence_of(*ranks))
    assert [(group.ranks, group.waiting_for) for group in verdict.bystanders] == [("0-1", "2")]
    assert_golden("gpus", verdict)


def test_a_call_whose_end_nccl_does_not_report_lasts_only_while_a_member_is_behind():
    def waiting(*seqs):
        ranks = {}
        for number, seq in enumerate(seqs):
            last = NcclOperation(seq, "Broadcast", seq, peer=0)
            trace = NcclTrace((NcclComm(1, number, 2, seq, operations=(last,)),), True, True)
            ranks[number] = rank(number, 2, 20, nccl=trace)
        return [number for number, state in with_direct_calls(ranks).items() if state.pending]

    assert (waiting(5, 4), waiting(5, 5)) == ([0], [])
