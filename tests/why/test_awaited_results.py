"""JAX records a wait for a result under the number of the call that makes it."""

from msgspec.structs import replace

from hangwatch.model.stack import Frame
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import call, evidence_of, rank
from tests.golden.wording import assert_carries, assert_golden


def made(*calls):
    """Each is a number, a program and a line. The last has not finished."""
    *done, last = (
        replace(
            call("all-gather" if label == "sync" else "all-reduce", seq=seq, index=index),
            label=label,
            site=Frame("main", "/app/train.py", line),
        )
        for index, (seq, label, line) in enumerate(calls, 1)
    )
    return last, tuple(replace(each, duration=0.1) for each in done)


def test_a_rank_that_alone_prints_a_result_has_made_no_extra_call():
    steps = [((2 * n + 1, "descend", 93), (2 * n + 2, "mean", 94)) for n in range(6)]
    printing = []
    for step, is_ready in zip(steps, (True, False, False, True, False, False), strict=True):
        printing += step if is_ready else (*step, (step[1][0], "mean", 97))
    syncing = [*(each for step in steps[:5] for each in step), (11, "sync", 88)]
    states = (
        rank(number, 2, 5, last, recent=done)
        for number, (last, done) in enumerate((made(*printing), made(*syncing)))
    )
    verdict = diagnose(evidence_of(*states))
    assert (1, 88) in [(culprit.rank, culprit.frame.line) for culprit in verdict.culprits]
    assert_carries(verdict, "sync", "#11", "train.py:88")
    assert_golden("why", verdict)
