"""A GPU's fault explains a crash or a hang, and is never an incident by itself."""

import pytest
from msgspec.structs import replace

from hangwatch.diagnosis import diagnose, diagnose_stall
from hangwatch.model.gpu import Device, GpuFault
from hangwatch.model.rank import Exit, Failure
from tests.diagnosis.ranks import blame, call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden

CUDA = Failure("AcceleratorError", "CUDA error: unspecified launch failure")
LOST = GpuFault("lost", 2)


def xid(number, age=2):
    return GpuFault("xid", age, number)


def on_gpu(state, *faults, **fields):
    device = Device(state.rank, f"GPU-{state.rank}", faults=faults, **fields)
    return replace(state, gpus=(device,))


def died(number, failure=CUDA, quiet=2, **end):
    end = Exit(1, **end) if end else Exit(1, orderly=True, status=1, failure=failure)
    return rank(number, 2, quiet, life="gone", exit=end)


def waiting(number, quiet=2):
    return rank(number, 2, quiet, call("all_reduce"))


@pytest.mark.parametrize(
    ("fault", "facts", "suspects_code"),
    [
        pytest.param(xid(31), ["Xid 31"], True, id="an illegal access"),
        pytest.param(xid(79), ["Xid 79"], False, id="off the bus"),
        pytest.param(xid(94), ["Xid 94"], False, id="a contained error"),
        pytest.param(xid(9999), ["Xid 9999"], False, id="an unknown Xid"),
        pytest.param(GpuFault("ecc", 2, 1), ["ECC"], False, id="ECC"),
        pytest.param(LOST, [], False, id="lost"),
    ],
)
def test_the_advice_tells_a_fault_of_the_code_from_a_node_to_drain(fault, facts, suspects_code):
    verdict = diagnose(evidence_of(waiting(0), on_gpu(died(1), xid(45, 1), fault)))
    assert (verdict.kind, verdict.cause, verdict.confidence) == ("crash", "gpu-error", "proven")
    assert [(culprit.rank, culprit.host) for culprit in verdict.culprits] == [(1, "node")]
    assert verdict.suspects_code == suspects_code
    assert_carries(verdict, "GPU-1", CUDA.message, *facts)
    assert_golden("gpus", verdict)


def test_a_broken_gpu_outweighs_the_errors_of_the_code_that_it_causes():
    verdict = diagnose(evidence_of(waiting(0), on_gpu(died(1), xid(13, 3), xid(48))))
    assert (verdict.cause, verdict.suspects_code) == ("gpu-error", False)
    assert_carries(verdict, "Xid 48")
    assert_golden("gpus", verdict)


@pytest.mark.parametrize("quiet", [0, 5, 60])
@pytest.mark.parametrize("fault", [xid(31, 0), xid(79, 0), GpuFault("ecc", 0, 1), LOST])
def test_no_fault_makes_an_incident_of_a_job_that_has_none(fault, quiet):
    assert blame(waiting(0, quiet), on_gpu(waiting(1, quiet), fault)) is None


@pytest.mark.parametrize(
    "ranks",
    [
        pytest.param((waiting(0), on_gpu(died(1), xid(79, 600))), id="old"),
        pytest.param((waiting(0), on_gpu(died(1, quiet=900), xid(31, 600))), id="survived"),
        pytest.param((waiting(0), on_gpu(died(1), xid(63), xid(92))), id="harmless"),
        pytest.param((on_gpu(waiting(0), xid(31, 0.5)), died(1)), id="a peer's echo"),
        pytest.param(
            (on_gpu(waiting(0), LOST), died(1, Failure("KeyError", "'label'"))), id="another's"
        ),
        pytest.param(
            (waiting(0), on_gpu(died(1, Failure("KeyError", "'label'")), xid(9999))), id="unrelated"
        ),
        pytest.param(
            (
                waiting(0),
                on_gpu(died(1, Failure("Error", "CUDA out of memory")), xid(31), shared=True),
            ),
            id="a neighbour's",
        ),
    ],
)
def test_a_crash_is_not_put_down_to_a_fault_that_did_not_cause_it(ranks):
    assert blame(*ranks) == ("exception", [1])


def test_a_rank_that_is_killed_is_not_blamed_for_the_fault_that_follows():
    assert blame(waiting(0), on_gpu(died(1, signal="SIGKILL"), xid(31, 0.9))) == ("killed", [1])


def test_the_rank_whose_gpu_was_lost_is_blamed_though_a_peer_fails_first():
    peer = died(0, Failure("DistBackendError", "NCCL error: unhandled system error"))
    assert blame(peer, on_gpu(waiting(1), LOST)) == ("gpu-error", [1])


def test_a_stall_and_a_hang_that_blame_nobody_are_put_down_to_a_lost_gpu():
    def ranks(quiet, **fields):
        return waiting(0, quiet), on_gpu(waiting(1, quiet), GpuFault("lost", quiet), **fields)

    stall = diagnose_stall(evidence_of(*ranks(20)))
    assert (stall.kind, stall.cause, stall.confidence) == ("stall", "gpu-error", "possible")
    assert blame(*ranks(400)) == ("gpu-error", [1])
    assert blame(*ranks(400, unsure=True)) == ("transport", [])


def test_another_ranks_gpu_is_only_a_note_beside_a_blocked_rank():
    blocked = rank(0, 2, 20, activity=idle(20))
    verdict = diagnose(evidence_of(blocked, on_gpu(waiting(1, 20), xid(79, 5))))
    assert (verdict.cause, verdict.culprits[0].rank) == ("rank-blocked", 0)
    plain = diagnose(evidence_of(blocked, waiting(1, 20)))
    assert (verdict.summary, verdict.next) == (plain.summary, plain.next)
    assert_carries(verdict, "Xid 79")
