"""Ranks that wait in new_group, each under the name that PyTorch gave it."""

from hangwatch.model.operation import Communicator, Operation
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import evidence_of, rank
from tests.golden.wording import assert_golden


def making(*groups):
    """Each rank makes a group, given as its key and its members."""
    states = []
    for number, (key, members) in enumerate(groups):
        state = rank(number, len(groups), 20, Operation(5, "new_group", "init", comm=key))
        state.communicators = (*state.communicators, Communicator(key, f"group {key}", members))
        states.append(state)
    return diagnose(evidence_of(*states))


def test_the_rank_that_names_a_group_otherwise_is_blamed():
    verdict = making((70, "0-2"), (71, "0-2"), (70, "0-2"))
    assert [culprit.rank for culprit in verdict.culprits] == [1]
    assert_golden("why", verdict)


def test_of_two_ranks_both_are_blamed():
    assert [culprit.rank for culprit in making((70, "0-1"), (71, "0-1")).culprits] == [0, 1]


def test_groups_of_different_members_are_a_plain_cycle():
    verdict = making((70, "0-1"), (71, "1-2"), (72, "0,2"))
    assert (verdict.cause, [c.rank for c in verdict.culprits]) == ("wait-cycle", [0, 1, 2])
    assert_golden("hangs", verdict)


def test_ranks_that_agree_on_the_name_are_healthy():
    assert making((70, "0-1"), (70, "0-1")) is None
