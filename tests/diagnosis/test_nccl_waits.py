"""NCCL's watchdog, first connection and queued messages, on evidence written by hand."""

import pytest
from msgspec.structs import replace

from hangwatch.coordinator.unconfirmed import settled
from hangwatch.model.operation import Channel
from hangwatch.model.rank import Activity, Exit
from hangwatch.model.timeouts import Timeouts
from hangwatch.probe.flightlog.layout import CONNECTING
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import SPINNING, blame, call, evidence_of, rank
from tests.golden.wording import assert_carries, assert_golden

ALL_REDUCE = call("all_reduce", mode="queued", age=659)


def on_nccl(number, quiet, *pending, **fields):
    activity = Activity(SPINNING, 1.0, frozen_for=quiet)
    state = rank(number, 3, quiet, *pending, activity=activity, **fields)
    return replace(state, communicators=(replace(state.communicators[0], timeout=600),))


def died(state, signal, age):
    return replace(state, life="gone", activity=None, exit=Exit(age, signal=signal, at=1000 - age))


def aborted(number, quiet=660, *pending):
    return died(on_nccl(number, quiet, *pending), "SIGABRT", 2)


def torn_down(number, *pending):
    return died(on_nccl(number, 660, *pending), "SIGTERM", 1)


def test_the_watchdogs_abort_is_laid_on_the_rank_that_was_awaited():
    ranks = aborted(0, 660, ALL_REDUCE), torn_down(1), torn_down(2, ALL_REDUCE)
    verdict = diagnose(evidence_of(*ranks))
    assert (verdict.kind, blame(*ranks)) == ("crash", ("timeout", [1]))
    assert_carries(verdict, "10 min", "all_reduce", "#5")
    assert_golden("crashes", verdict)


@pytest.mark.parametrize(("since", "found"), [(3, ("timeout", [1])), (200, ("signal", [0]))])
def test_a_rank_may_run_on_a_little_once_its_communicator_is_aborted(since, found):
    released = replace(ALL_REDUCE, age=660 + since, duration=660)
    ran_on = replace(aborted(0, 2.5), recent=(released,))
    assert blame(ran_on, torn_down(1), torn_down(2, ALL_REDUCE)) == found


def test_ranks_that_abort_together_blame_one_that_still_lives():
    waiters = (aborted(number, 660, ALL_REDUCE) for number in (0, 1))
    assert blame(*waiters, on_nccl(2, 660)) == ("timeout", [2])


def test_a_timeout_with_no_rank_missing_blames_nobody():
    others = (torn_down(number, ALL_REDUCE) for number in (1, 2))
    assert blame(aborted(0, 660, ALL_REDUCE), *others) == ("timeout", [])


def test_with_the_recorder_off_the_aborted_rank_is_still_not_blamed():
    verdict = diagnose(evidence_of(aborted(0), torn_down(1), torn_down(2)))
    assert (verdict.cause, verdict.confidence, verdict.culprits) == ("timeout", "possible", ())


def test_an_abort_long_before_the_timeout_is_the_ranks_own():
    ranks = aborted(0, 30, ALL_REDUCE), torn_down(1), torn_down(2, ALL_REDUCE)
    assert blame(*ranks) == ("signal", [0])


def test_an_abort_of_the_rank_that_was_awaited_is_its_own():
    assert blame(aborted(0), torn_down(1, ALL_REDUCE), torn_down(2, ALL_REDUCE)) == ("signal", [0])


def unconfirmed(name, kind="collective", **details):
    return call(name, kind, mode="async", unconfirmed=True, age=659, **details)


UNSEEN = unconfirmed("an unseen operation", "external", seq=0)


def once_settled(*ranks):
    return settled({state.rank: state for state in ranks}, Timeouts()).values()


def test_a_collective_whose_end_nothing_reports_is_a_wait_for_the_ranks_that_have_not_begun_it():
    last, before = unconfirmed("all_reduce"), unconfirmed("all_reduce", seq=4)
    ranks = once_settled(aborted(0, 660, last), torn_down(1, before), torn_down(2, last))
    assert blame(*ranks) == ("timeout", [1])


def test_it_is_no_wait_once_all_have_begun_it():
    """This is a healthy job whose ranks all compute for a long time."""
    ranks = once_settled(*(on_nccl(number, 660, unconfirmed("all_reduce")) for number in range(3)))
    assert [state.pending for state in ranks] == [()] * 3


@pytest.mark.parametrize(("sent", "modes"), [(2, ["queued"]), (3, [])])
def test_such_a_receive_is_a_wait_until_its_message_has_been_sent(sent, modes):
    receive = unconfirmed("recv", "receive", seq=0, peer=1)
    receiver = on_nccl(0, 660, receive, channels=[Channel(1, 0, received=3)])
    sender = on_nccl(1, 660, channels=[Channel(0, 0, sent=sent), Channel(2, 0, sent=9)])
    receiver, _ = once_settled(receiver, sender)
    assert [operation.mode for operation in receiver.pending] == modes


@pytest.mark.parametrize(("quiet", "found"), [(660, ("timeout", [1])), (30, ("signal", [0]))])
def test_an_awaited_rank_that_may_have_waited_unseen_is_not_blamed_for_a_timeout(quiet, found):
    ranks = aborted(0, quiet, UNSEEN), torn_down(1, UNSEEN), torn_down(2, ALL_REDUCE, UNSEEN)
    assert blame(*once_settled(*ranks)) == found


def test_a_timeout_with_no_wait_in_sight_blames_nobody():
    ranks = once_settled(aborted(0, 660, UNSEEN), torn_down(1, UNSEEN), torn_down(2, UNSEEN))
    verdict = diagnose(evidence_of(*ranks))
    assert (verdict.cause, verdict.confidence, verdict.culprits) == ("timeout", "possible", ())


def test_a_rank_that_aborts_unseen_is_not_blamed_by_those_that_abort_waiting_for_it():
    waiters = (aborted(number, 660, ALL_REDUCE) for number in (1, 2))
    verdict = diagnose(evidence_of(*once_settled(aborted(0, 660, UNSEEN), *waiters)))
    assert (verdict.cause, verdict.confidence, verdict.culprits) == ("timeout", "possible", ())


def connecting(quiet):
    from_cpp = call(CONNECTING, "init", seq=1, mode="queued")
    calls = from_cpp, from_cpp, call("all_gather", "init", seq=1)
    return [on_nccl(number, quiet, each, seq=0) for number, each in enumerate(calls)]


def test_a_first_connection_of_minutes_is_no_fault_of_the_transport():
    assert blame(*connecting(150)) is None
    stall = diagnose_stall(evidence_of(*connecting(150)))
    assert stall.cause == "unknown"
    assert_golden("stalls", stall)


def test_a_connection_that_never_comes_about_is():
    assert blame(*connecting(400)) == ("transport", [])


@pytest.mark.parametrize(("quiet", "found"), [(60, None), (400, ("wait-cycle", [0, 1, 2]))])
def test_queued_sends_in_a_ring_may_only_be_behind_long_kernels(quiet, found):
    def sending(number):
        peer = (number + 1) % 3
        send = call("send", "send", seq=0, peer=peer, tag=0, mode="queued")
        return on_nccl(number, quiet, send, channels=[Channel(peer, 0, sent=1)])

    assert blame(*map(sending, range(3))) == found
