"""The fix for a mismatch between a step of the loop and some other call."""

from msgspec.structs import replace

from hangwatch.model.stack import Dump, Frame, Thread
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import call, evidence_of, rank
from tests.golden.wording import assert_carries, assert_golden, text_of

BARRIER = call("barrier")


def judge(*calls, recent=(), dumps=None):
    states = [rank(n, len(calls), 5, each, recent=recent) for n, each in enumerate(calls)]
    return diagnose(evidence_of(*states, dumps=dumps or {}))


def test_a_backward_pass_that_one_rank_does_not_make_points_to_uneven_batches():
    reduce = call("all_reduce", phase="backward")
    assert_golden("why", judge(reduce, BARRIER, reduce))


def test_ranks_that_differ_inside_the_model_are_not_said_to_lack_a_batch():
    reduce, gather = call("all_reduce", phase="backward"), call("all_gather", phase="backward")
    assert_golden("why", judge(reduce, gather, reduce))


def test_a_broadcast_is_put_down_to_buffers_only_if_the_stack_shows_it():
    calls = call("broadcast", phase="forward"), BARRIER, BARRIER
    syncs = Frame("_sync_buffers", "/env/site-packages/torch/nn/parallel/distributed.py", 1)
    dumps = {0: Dump("py-spy", (Thread(100, "MainThread", (syncs,)),))}
    assert judge(*calls, dumps=dumps).next != judge(*calls).next
    assert_golden("why", judge(*calls, dumps=dumps), "it does")
    assert_golden("why", judge(*calls), "it does not")


def test_a_call_is_said_to_be_left_out_only_by_a_rank_that_has_made_it_before():
    calls = call("Write_all"), call("Write_all"), call("Close")
    earlier = call("Write_all", seq=4, index=4, duration=0.1)
    assert judge(*calls, recent=(earlier,)).next != judge(*calls).next
    assert_golden("why", judge(*calls, recent=(earlier,)), "it has")
    assert_golden("why", judge(*calls), "it has not")


def test_of_several_queued_calls_the_oldest_is_the_one_that_differs():
    queue = [call("all_reduce", seq=n, index=n, mode="queued", phase="backward") for n in (5, 6)]
    verdict = diagnose(evidence_of(rank(0, 2, 20, *queue), rank(1, 2, 20, BARRIER)))
    assert_carries(verdict, "#5")
    assert_golden("why", verdict)


def own(function, line):
    return Frame(function, "/app/train.py", line)


def judge_with_stacks(*stacks, sites=None):
    """Rank 0 is in a barrier and rank 1 in an all-reduce. Stacks are given outermost first."""
    sites = sites or [[frame for frame in stack if frame.is_users][-1] for stack in stacks]
    calls = [replace(c, site=s) for c, s in zip((BARRIER, call("all_reduce")), sites, strict=True)]
    threads = [Thread(100 + n, "MainThread", tuple(reversed(s))) for n, s in enumerate(stacks)]
    return judge(*calls, dumps={n: Dump("py-spy", (each,)) for n, each in enumerate(threads)})


def test_a_call_in_a_helper_is_followed_out_to_the_function_where_the_stacks_part():
    saves = own("<module>", 60), own("main", 50), own("save", 30), own("clean_up", 16)
    verdict = judge_with_stacks(saves, (own("<module>", 60), own("main", 52)))
    assert_carries(verdict, "train.py:50", "train.py:52")
    assert_golden("why", verdict)


def test_no_branch_is_named_in_a_stack_that_has_gone_on_from_its_call():
    stacks = (own("main", 70), own("report", 5)), (own("main", 52),)
    found = text_of(judge_with_stacks(*stacks, sites=[own("clean_up", 16), own("main", 52)]))
    assert ("train.py:16" in found, "train.py:70" in found) == (True, False)


def test_no_branch_is_named_where_a_library_chose_between_two_hooks():
    fit = own("main", 9), Frame("fit", "/env/site-packages/lightning/pytorch/trainer.py", 1)
    saves, steps = (*fit, own("on_save", 20), own("sync", 3)), (*fit, own("step", 40))
    found = text_of(judge_with_stacks(saves, steps))
    assert ("train.py:3" in found, "train.py:20" in found) == (True, False)


def test_sync_dist_is_named_only_if_a_stack_shows_it():
    logs = Frame("update", "/env/site-packages/lightning/pytorch/logger_connector/result.py", 1)
    fit, step = own("main", 9), own("training_step", 20)
    verdict = judge_with_stacks((fit, step, logs), (fit,))
    assert_carries(verdict, "sync_dist")
    assert "sync_dist" not in text_of(judge_with_stacks((fit, step), (fit,)))
    assert_golden("why", verdict)
