"""Chains in which several kinds of wait meet, each beside the healthy job that looks like it."""

import concurrent.futures
import queue
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangwatch.diagnosis.graph import solve
from hangwatch.diagnosis.graph.edges import Certainty, Edge
from hangwatch.model.rank import Activity, Exit, Failure
from hangwatch.model.stack import Blocker, Child, Completer, Dump, Frame, Process, Thread
from hangwatch.model.verdict import Closing
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import SPINNING, blame, call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden, text_of

RESULT = Frame("result", concurrent.futures._base.__file__, 1)
GET = Frame("get", queue.__file__, 1)
EVENT = (Frame("wait", threading.__file__, 1), Frame("wait", threading.__file__, 2))
LOADER = Frame("_get_data", "/env/site-packages/torch/utils/data/dataloader.py", 1)


def own(function):
    return Frame(function, "/app/train.py", 1)


def chain_of(verdict):
    return [(link.kind, link.ranks, link.frame and link.frame.function) for link in verdict.chain]


def blamed(verdict):
    return verdict and (verdict.cause, [culprit.rank for culprit in verdict.culprits])


def needing(number, size, holder, quiet=10, kind="file-lock", may_wake=False, **details):
    on = Blocker(kind, f"/data/{holder}.lock", Process(100 + holder, "python"), **details)
    activity = Activity(on, idle_for=quiet, frozen_for=quiet, may_wake=may_wake)
    return rank(number, size, quiet, activity=activity)


def reducing(number, size, quiet=10, **fields):
    return rank(number, size, quiet, call("Allreduce"), **fields)


def test_a_lock_that_is_kept_into_a_collective_is_a_proven_cycle_of_both_holders():
    ranks = reducing(0, 4), reducing(1, 4), needing(2, 4, holder=0), reducing(3, 4)
    verdict = diagnose(evidence_of(*ranks))
    assert (*blamed(verdict), verdict.confidence) == ("wait-cycle", [0, 2], "proven")
    kinds = [(link.kind, link.ranks) for link in verdict.chain]
    assert kinds == [("ranks", "1,3"), ("ranks", "2"), ("lock", "2"), ("ranks", "0")]
    assert verdict.cycle == Closing(1)
    assert_golden("waits", verdict)


def test_a_thread_that_works_beside_the_holders_collective_may_yet_release_the_lock():
    saving = Activity(SPINNING, write_rate=1e6, may_wake=True)
    holder = reducing(0, 2, 200, free_threads=1, activity=saving)
    ranks = holder, needing(1, 2, holder=0, quiet=200, may_wake=True)
    assert blame(*ranks) is None
    assert blamed(diagnose_stall(evidence_of(*ranks))) == ("rank-blocked", [1])


def test_a_holder_that_is_at_work_is_in_no_cycle():
    ranks = (
        writing(0, 3, 200),
        needing(1, 3, holder=0, quiet=200, may_wake=True),
        reducing(2, 3, 200),
    )
    assert blame(*ranks) is None
    assert blamed(diagnose_stall(evidence_of(*ranks))) == ("rank-working", [0])


def writing(number, size, quiet, **fields):
    activity = Activity(SPINNING, write_rate=1e6, may_wake=True)
    return rank(number, size, quiet, activity=activity, **fields)


@pytest.mark.parametrize("kind", ["file-lock", "pipe"])
def test_a_wait_for_several_holders_is_no_hang_while_they_work(kind):
    waiter = needing(2, 4, 0, 400, kind, may_wake=True, co_holders=(101,))
    behind = rank(3, 4, 400, call("Recv", "receive", 0, peer=2, tag=0))
    assert blame(writing(0, 4, 400), writing(1, 4, 400), waiter, behind) is None


def test_a_holder_that_is_saving_on_its_way_out_will_yet_let_go():
    holder = writing(0, 3, 20, life="exiting", exit=Exit(20, orderly=True))
    behind = rank(2, 3, 20, call("Recv", "receive", 0, peer=1, tag=0))
    assert blame(holder, needing(1, 3, 0, 20, may_wake=True), behind) is None


def test_a_lock_between_two_ranks_is_no_hang_while_the_others_make_steps():
    holder = rank(0, 3, 400, activity=idle(400, "socket", may_wake=True))
    stepping = rank(2, 3, 0, activity=None)
    assert blame(holder, needing(1, 3, 0, 400, may_wake=True), stepping) is None


def test_two_locks_in_different_orders_are_a_cycle():
    verdict = diagnose(evidence_of(needing(0, 3, 1), needing(1, 3, 0), reducing(2, 3)))
    assert blamed(verdict) == ("wait-cycle", [0, 1])
    assert_golden("waits", verdict)


def test_a_lock_that_is_kept_into_finalize_is_a_cycle_unless_its_holder_has_raised():
    def ending(failure):
        end = Exit(20, orderly=True, failure=failure)
        return rank(0, 2, 20, call("MPI_Finalize", "finalize", 0), life="exiting", exit=end)

    assert blame(ending(None), needing(1, 2, 0, quiet=20)) == ("wait-cycle", [0, 1])
    raised = ending(Failure("KeyError", "7"))
    assert blame(raised, needing(1, 2, 0, quiet=20)) == ("rank-exited", [0])


def test_a_cycle_through_a_pipe_that_anybody_may_open_is_a_stall_first():
    def after(quiet):
        return reducing(0, 2, quiet), needing(1, 2, 0, quiet, kind="pipe", may_wake=True)

    assert blame(*after(20)) is None
    stall = diagnose_stall(evidence_of(*after(20)))
    assert blamed(stall) == blame(*after(301)) == ("wait-cycle", [0, 1])
    assert_golden("waits", stall)


def test_a_pipe_that_several_ranks_could_write_to_blames_none_of_them():
    reader = needing(1, 3, 0, kind="pipe", co_holders=(102,))
    assert blame(reducing(0, 3), reader, reducing(2, 3)) == ("rank-blocked", [1])


def thread(tid, kind, *frames, completers=(), pid=101, exact=True):
    if completers is not None:
        completers = tuple(Completer(101, each, exact) for each in completers)
    return Thread(pid, f"thread {tid}", frames, tid, Blocker(kind), completers=completers)


def stall_in(*threads, children=(), **fields):
    dump = Dump("py-spy", threads, {child.pid: 101 for child in children}, children=children)
    state = rank(1, 2, 20, activity=idle(20, threads[0].blocker.kind, may_wake=True), **fields)
    return diagnose_stall(evidence_of(reducing(0, 2, 20), state, dumps={1: dump}))


def test_futures_lead_to_the_task_at_the_bottom_past_threads_that_look_worse():
    verdict = stall_in(
        thread(101, "lock", RESULT, own("save"), completers=[3]),
        thread(2, "pipe", own("monitor")),
        thread(3, "lock", RESULT, own("finish"), completers=[4]),
        thread(4, "sleep", own("write")),
    )
    functions = [function for _, _, function in chain_of(verdict)]
    assert functions == ["calls_Allreduce", "save", "finish", "write"]
    assert not any(link.is_guess for link in verdict.chain)
    assert verdict.culprits[0].frame.function == "write"


def test_an_event_that_no_thread_has_leads_into_none():
    verdict = stall_in(
        thread(101, "lock", *EVENT, own("execute")), thread(2, "pipe", own("monitor"))
    )
    assert chain_of(verdict)[-1] == ("ranks", "1", "execute")


def test_the_only_other_thread_is_worded_as_a_guess():
    main = thread(101, "lock", GET, own("take"), completers=None)
    verdict = stall_in(main, thread(2, "pipe", own("produce")))
    assert (verdict.chain[-1].frame.function, verdict.chain[-1].is_guess) == ("produce", True)
    assert_golden("waits", verdict)


def test_threads_that_join_each_other_are_listed_once_and_are_their_ranks_affair():
    verdict = stall_in(
        thread(101, "lock", RESULT, own("save"), completers=[2]),
        thread(2, "lock", RESULT, own("first"), completers=[3]),
        thread(3, "lock", RESULT, own("second"), completers=[2]),
    )
    assert blamed(verdict) == ("rank-blocked", [1])
    assert [function for _, _, function in chain_of(verdict)[1:]] == ["save", "first", "second"]


@pytest.mark.parametrize(("producers", "last"), [([], "load"), ([2], "produce")])
def test_a_dead_thread_ends_the_chain_unless_a_live_one_has_the_queue(producers, last):
    verdict = stall_in(
        thread(101, "lock", GET, own("take"), completers=producers, exact=False),
        thread(2, "socket", own("produce")),
        thread_failure=Failure("KeyError", "7", (own("load"),), "loader"),
    )
    assert chain_of(verdict)[-1] == ("thread", "1", last)
    assert ("KeyError" in verdict.chain[-1].doing) == (last == "load")


@pytest.mark.parametrize("calls", [("Barrier", "Barrier"), ("wait_at_barrier",)])
def test_a_rank_that_has_gone_on_without_its_dead_thread_leads_to_it(calls):
    def job(*failed):
        failure = Failure("OSError", "disk full", (own("commit"),), "saver")
        kind = "collective" if len(calls) > 1 else "external"
        pending = [
            *(call(name, kind, seq=5 * (len(calls) > 1)) for name in calls),
            call("Allreduce"),
        ]
        states = [rank(r, len(pending), 700, each) for r, each in enumerate(pending)]
        for number in failed:
            states[number].thread_failure = failure
        return evidence_of(*states)

    verdict = diagnose(job(-1))
    assert blamed(verdict)[1] == [len(calls)]
    assert (verdict.chain[-1].frame.function, verdict.chain[-1].is_guess) == ("commit", True)
    assert_golden("waits", verdict)
    assert "OSError" not in text_of(diagnose(job(*range(len(calls) + 1))))


def test_a_stopped_worker_is_called_stopped_although_another_is_fetching():
    fetch = Frame("fetch", "/env/site-packages/torch/utils/data/_utils/fetch.py", 1)
    verdict = stall_in(
        thread(101, "pipe", GET, LOADER, own("train")),
        thread(7, "sleep", own("__getitem__"), fetch, pid=7),
        thread(8, "pipe", GET, pid=8),
        children=(Child(7), Child(8, stopped_by="a signal")),
    )
    assert (verdict.chain[-1].kind, verdict.chain[-1].pid) == ("process", 8)
    assert_carries(verdict, "stopped", "kill -CONT 8")


def polling(number, size, quiet=20, blocker=None):
    on = blocker or Blocker("sleep", timed=True)
    activity = Activity(on, 0.01, idle_for=quiet, frozen_for=quiet, may_wake=True, polls=True)
    return rank(number, size, quiet, activity=activity)


def with_lines(*ranks, functions):
    threads = (Thread(100 + at, "", (own(name),), 100 + at) for at, name in enumerate(functions))
    return evidence_of(*ranks, dumps={at: Dump("py-spy", (t,)) for at, t in enumerate(threads)})


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (rank(0, 3, 20, activity=idle(20, "socket", may_wake=True)), "rank-blocked"),
        (rank(0, 3, 20, activity=Activity(SPINNING, 1.0, may_wake=True)), "rank-spinning"),
        (polling(0, 3), "rank-blocked"),
        (reducing(0, 3, 20), "wait-cycle"),
    ],
    ids=["on a socket", "busy", "retrying", "in a collective"],
)
def test_ranks_that_poll_wait_for_the_one_that_differs(odd, cause):
    pollers = polling(1, 3), polling(2, 3, blocker=SPINNING)  # which was caught between two naps
    evidence = with_lines(odd, *pollers, functions=["prepare", "await_file", "await_file"])
    verdict = diagnose_stall(evidence)
    assert blamed(verdict) == (cause, [0])
    assert "1% CPU" not in text_of(verdict)
    assert diagnose(evidence) is None
    assert_golden("waits", verdict)


def test_pollers_make_no_hang_of_work_however_long():
    assert blame(writing(0, 3, 9000), polling(1, 3, 9000), polling(2, 3, 9000)) is None


def test_pollers_that_outlast_the_users_limit_do_not_convict_a_rank_that_has_not():
    ranks = writing(0, 3, 2), polling(1, 3, 70), polling(2, 3, 70)
    assert blame(*ranks, timeout=60) == ("rank-blocked", [1, 2])


def test_ranks_in_a_long_sleep_wait_for_a_stuck_rank_but_not_for_one_in_a_call():
    sleepers = [rank(r, 3, 20, activity=idle(20, "sleep", may_wake=True)) for r in (1, 2)]
    stuck = rank(0, 3, 20, activity=idle(20, "socket", may_wake=True))
    assert blamed(diagnose_stall(evidence_of(stuck, *sleepers))) == ("rank-blocked", [0])
    waiting = reducing(0, 3, 20)
    assert blamed(diagnose_stall(evidence_of(waiting, *sleepers))) == ("rank-blocked", [1, 2])


def test_one_rank_that_retries_is_to_blame_while_the_others_wait_for_it():
    ranks = polling(0, 3), reducing(1, 3, 20), reducing(2, 3, 20)
    assert blamed(diagnose_stall(evidence_of(*ranks))) == ("rank-blocked", [0])


def test_ranks_that_all_poll_alike_are_all_named():
    evidence = with_lines(polling(0, 2), polling(1, 2), functions=["await_file"] * 2)
    assert blamed(diagnose_stall(evidence)) == ("rank-blocked", [0, 1])


def test_a_long_pipeline_is_a_short_chain():
    stages = [
        rank(r, 500, 20, call("Recv", "receive", 0, peer=r - 1, tag=0)) for r in range(1, 500)
    ]
    verdict = diagnose(evidence_of(rank(0, 500, 20, activity=idle(20)), *stages))
    assert [link.ranks for link in verdict.chain] == ["1-499", "0"]


def test_a_long_queue_behind_a_cycle_stays_apart_from_it():
    peers = [1, 0, *range(1, 99)]
    calls = (call("Recv", "receive", 0, peer=peer, tag=0) for peer in peers)
    verdict = diagnose(evidence_of(*(rank(r, 100, 20, each) for r, each in enumerate(calls))))
    assert [link.ranks for link in verdict.chain] == ["2-99", "1", "0"]
    assert verdict.cycle == Closing(1)


NODES = st.integers(0, 5)
EDGES = st.builds(Edge, st.frozensets(NODES), st.sampled_from(Certainty), st.booleans())


@given(st.dictionaries(NODES, st.tuples(st.lists(EDGES, max_size=3), st.booleans())))
def test_the_deadlocked_are_those_that_no_order_of_events_releases(waits):
    edges = {
        node: [edge._replace(is_optional=is_optional) for edge in own]
        for node, (own, is_optional) in waits.items()
    }
    stuck = set(edges)

    def holds(edge):
        held = [target in stuck for target in edge.targets]
        return edge.certainty == Certainty.EXACT and any(held) and (edge.every or all(held))

    for _ in edges:
        for node, own in edges.items():
            if not any(map(holds, own)) or (own[0].is_optional and not all(map(holds, own))):
                stuck.discard(node)
    assert solve.deadlocked(edges, ()) == stuck


def test_pollers_of_a_lock_wait_for_its_holder_although_only_those_on_its_host_can_see_it():
    naps = Activity(Blocker("sleep", timed=True), idle_for=20, may_wake=True, polls=True)
    seen = Blocker("file-lock", "/data/cache.lock", Process(100), timed=True)
    dumps = {
        number: Dump("py-spy", (Thread(100 + number, "main", (own("need"),), 100 + number, on),))
        for number, on in ((1, seen), (2, naps.blocker), (3, naps.blocker))
    }
    ranks = reducing(0, 4, 20), *(rank(number, 4, 20, activity=naps) for number in dumps)
    assert blamed(diagnose_stall(evidence_of(*ranks, dumps=dumps))) == ("wait-cycle", [0, 1])


def test_pollers_that_read_are_waiters_in_a_stall_and_at_work_for_a_hang():
    def after(quiet, **rates):
        naps = Activity(Blocker("sleep", timed=True), may_wake=True, polls=True, **rates)
        pollers = (rank(number, 3, quiet, activity=naps) for number in (0, 2))
        return rank(1, 3, quiet, activity=idle(quiet)), *pollers

    stall = diagnose_stall(evidence_of(*after(20, read_rate=14)))
    assert (blamed(stall), [link.ranks for link in stall.chain]) == (
        ("rank-blocked", [1]),
        ["0,2", "1"],
    )
    assert blame(*after(400, read_rate=14)) is None
    writers = diagnose_stall(evidence_of(*after(20, write_rate=1e6)))
    assert [link.ranks for link in writers.chain] == ["1"]


@pytest.mark.parametrize("read_rate", [0, 40])
def test_a_poller_that_is_caught_awake_is_still_a_waiter(read_rate):
    def poller(number, kind):
        naps = Activity(Blocker(kind), may_wake=True, polls=True, read_rate=read_rate)
        naps.idle_for = 0 if read_rate else 20
        return rank(number, 3, 20, activity=naps)

    ranks = poller(0, "sleep"), rank(1, 3, 20, activity=idle(20)), poller(2, "running")
    assert blamed(diagnose_stall(evidence_of(*ranks))) == ("rank-blocked", [1])


def test_what_one_culprit_waits_for_is_not_said_of_those_that_wait_otherwise():
    sleeps = Activity(Blocker("sleep", timed=True), may_wake=True, idle_for=20)
    ranks = rank(0, 2, 20, activity=sleeps), rank(1, 2, 20, activity=idle(20))
    stall = diagnose_stall(evidence_of(*ranks))
    assert blamed(stall) == ("rank-blocked", [0, 1])
    assert_golden("waits", stall)
