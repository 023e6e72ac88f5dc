"""Waits that lead from one program of a command into another."""

import pytest
from msgspec.structs import replace

from hangwatch.diagnosis import is_served
from hangwatch.lifecycle.machine import Event, State, step
from hangwatch.model.stack import Blocker, Dump, Frame, Obstacle, Request, Thread
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.programs import (
    WORKING,
    asking,
    at,
    blocked,
    computing,
    listening,
    process,
    to_server,
    trainers,
    workers,
)
from tests.diagnosis.ranks import evidence_of, idle, rank
from tests.golden.wording import assert_golden

LOOP = listening(200, "rewards.py")
STUCK = blocked(200, "score", "rewards.py", 201, serves=("connection",))
BUSY = computing(200, "score", "rewards.py", 201, serves=("connection",))


def functions(verdict):
    return [link.frame and link.frame.function for link in verdict.chain]


def engine():
    request = Request("queue", "its workers' queue", ("queue",))
    return process("Engine", asking(250, "step", "engine.py", request, serves=("connection",)))


def test_a_stall_ends_in_the_thread_that_has_the_request_and_blames_no_rank():
    bystander = blocked(200, "refresh", "rewards.py", 202)
    verdict = diagnose_stall(trainers(20, process("rewards.py", LOOP, bystander, STUCK)))
    assert functions(verdict) == ["calls_all_reduce", "reward", "score"]
    assert [link.role for link in verdict.chain] == ["train.py", "train.py", "rewards.py"]
    assert (verdict.cause, verdict.culprits) == ("rank-blocked", ())
    assert not any(link.is_guess for link in verdict.chain)
    assert_golden("systems", verdict)


def test_another_client_may_yet_end_a_servers_wait_so_the_hang_is_no_early_one():
    server = process("rewards.py", LOOP, STUCK)
    assert diagnose(trainers(200, server)) is None
    assert functions(diagnose(trainers(400, server)))[-1] == "score"


def test_waiting_for_a_server_that_works_is_a_stall_and_no_hang():
    evidence = trainers(1000, process("rewards.py", LOOP, BUSY, activity=WORKING))
    assert diagnose(evidence) is None
    assert is_served(evidence)
    verdict = diagnose_stall(evidence)
    assert (verdict.cause, functions(verdict)[-1]) == ("rank-working", "score")
    assert_golden("systems", verdict)


def test_a_server_that_has_only_paused_in_its_work_gets_the_whole_limit():
    assert diagnose(trainers(1000, process("rewards.py", LOOP, STUCK, seconds=100))) is None


@pytest.mark.parametrize("seconds, limit", [(4000, None), (61, 60)])
def test_a_servers_work_does_not_outlast_the_longest_limit_or_the_users(seconds, limit):
    server = process("rewards.py", LOOP, BUSY, activity=WORKING)
    verdict = diagnose(trainers(seconds, server, timeout=limit))
    assert (verdict.cause, functions(verdict)[-1]) == ("rank-spinning", "score")


def test_work_in_a_process_that_nobody_has_asked_excuses_nothing():
    monitor = process("monitor.py", computing(400, "poll", "monitor.py", 400), activity=WORKING)
    assert diagnose(trainers(400, process("rewards.py", LOOP, STUCK), monitor)).kind == "hang"


@pytest.mark.parametrize("late", ["the ranks'", "the server's"])
def test_stacks_that_come_late_do_not_make_a_hang_of_a_wait_for_work(late):
    server = process("rewards.py", LOOP, BUSY, activity=WORKING)
    evidence = trainers(400, server)
    (server if late == "the server's" else evidence).dumps = {}
    assert diagnose(evidence) is None


@pytest.mark.parametrize("lack", ["cut short", "late"])
def test_a_stall_whose_chain_may_be_cut_short_is_told_only_after_another_try(lack):
    server = process("rewards.py", LOOP, STUCK)
    server.dumps = {0: replace(server.dumps[0], is_cut_short=True)} if lack == "cut short" else {}
    evidence, state, told = trainers(20, server), State(), []
    for now in (0.0, 1.0):
        state, _ = step(state, Event("look", evidence), now)
        state, actions = step(state, Event("answer", evidence), now)
        told.append([action.kind for action in actions])
    assert told == [[], ["stall"]]


def test_a_server_at_a_debuggers_prompt_is_never_a_hang():
    prompt = (Frame("interaction", "/usr/lib/python3.11/pdb.py", 1), *at("score", "rewards.py"))
    server = process("rewards.py", LOOP, replace(STUCK, frames=prompt), seconds=9000)
    assert diagnose(trainers(9000, server)) is None


def test_a_peer_outside_the_command_is_named_by_its_address():
    verdict = diagnose_stall(trainers(20, process("other.py", LOOP, serves=("another",))))
    assert [culprit.rank for culprit in verdict.culprits] == [1]
    assert (functions(verdict)[-1], verdict.chain[-1].waits) == ("reward", "127.0.0.1:8000")


@pytest.mark.parametrize("handlers, is_guess", [(1, False), (2, True)])
def test_one_of_several_threads_of_the_right_process_is_a_guess(handlers, is_guess):
    threads = [blocked(200, "score", "rewards.py", 201 + n) for n in range(handlers)]
    server = process("rewards.py", LOOP, *threads, serves=("listener",))
    verdict = diagnose_stall(trainers(20, server))
    assert (functions(verdict)[-1], verdict.chain[-1].is_guess) == ("score", is_guess)
    assert ("perhaps" in verdict.summary) == is_guess


def test_a_server_that_has_dropped_the_request_is_said_to_be_idle():
    verdict = diagnose_stall(trainers(20, process("rewards.py", LOOP, serves=("listener",))))
    assert verdict.chain[-1].role == "rewards.py"
    assert_golden("systems", verdict)


def test_a_server_that_waits_for_one_outside_passes_on_its_address():
    asks = asking(200, "judge", "rewards.py", to_server("far", name="10.1.2.3:443"))
    server = process("rewards.py", replace(asks, serves=("connection",)), host="node-2")
    verdict = diagnose_stall(trainers(20, server))
    assert (verdict.chain[-1].host, verdict.chain[-1].waits) == ("node-2", "10.1.2.3:443")
    assert_golden("systems", verdict)


def test_both_jobs_find_the_same_chain_through_an_engine_and_its_workers_collective():
    whole = ["calls_all_reduce", "reward", "step", "calls_all_reduce", "load"]
    from_trainers = diagnose_stall(trainers(20, engine(), workers(20)))
    from_workers = diagnose_stall(workers(20, trainers(20), engine()))
    assert functions(from_trainers) == functions(from_workers) == whole
    assert from_trainers.chain[-1].world == from_workers.chain[-1].world == "engine"
    assert [len(each.culprits) for each in (from_trainers, from_workers)] == [0, 1]
    assert_golden("systems", from_trainers, "trainers")
    assert_golden("systems", from_workers, "workers")


def test_of_several_answers_the_chain_follows_the_one_that_is_stuck():
    busy = computing(400, "generate", "rollout.py", 400, serves=("first",))
    others = process("Rollout", busy, activity=WORKING), process("rewards.py", LOOP, STUCK)
    requests = Request("ray", "Rollout.generate", ("first",)), to_server("connection")
    evidence = trainers(400, *others, requests=requests)
    assert functions(diagnose_stall(evidence))[-1] == "score"
    assert diagnose(evidence) is None  # the one that is stuck may wait for the other, unseen


def test_programs_that_wait_for_each_other_are_a_cycle():
    def asks(pid, name, other):
        request = Request("ray", f"{other}.call", (other,))
        return process(name, asking(pid, "call", f"{name}.py", request, serves=(name,)))

    requests = [Request("ray", "A.call", ("A",))]
    verdict = diagnose_stall(trainers(20, asks(2, "A", "B"), asks(3, "B", "A"), requests=requests))
    assert verdict.cause == "wait-cycle"
    assert [link.role for link in verdict.chain[verdict.cycle.at :]] == ["A", "B"]
    assert_golden("systems", verdict)


@pytest.mark.parametrize(
    "obstacle",
    [
        Obstacle("dead", "actor Scorer", "out of memory"),
        Obstacle("unplaced", "actor Big", "GPU: 8"),
        Obstacle("queued", "actor Next", "GPU: 8"),
    ],
    ids=lambda obstacle: obstacle.kind,
)
def test_an_actor_that_cannot_answer_is_named(obstacle):
    request = Request("ray", "Scorer.score", ("task",), obstacle=obstacle)
    verdict = diagnose_stall(trainers(20, requests=[request]))
    assert (verdict.chain[-1].name, verdict.culprits) == (obstacle.subject, ())
    assert_golden("systems", verdict)


def test_a_rank_that_is_stuck_in_its_own_right_is_blamed_before_those_that_wait_for_a_server():
    evidence = trainers(20, process("rewards.py", LOOP, BUSY, activity=WORKING))
    evidence.ranks[0] = rank(0, 2, 20, activity=idle(20, "lock"))
    evidence.dumps[0] = Dump("py-spy", (blocked(100, "save", "train.py"),))
    assert [culprit.rank for culprit in diagnose_stall(evidence).culprits] == [0]


def test_a_server_with_clients_outside_is_stuck_where_it_has_their_request():
    waits = replace(idle(20, "socket", may_wake=True), needed_for=20)
    state = replace(rank(0, 1, 900, activity=waits), world="solo:200", pid=200, role="rewards.py")
    verdict = diagnose_stall(evidence_of(state, dumps={0: Dump("py-spy", (LOOP, STUCK))}))
    assert functions(verdict)[-1] == "score"
    assert_golden("systems", verdict)


@pytest.mark.parametrize("handler", [STUCK, replace(STUCK, serves=())])
def test_a_server_beside_other_jobs_never_hangs_and_stalls_only_in_a_request(handler):
    state = replace(rank(0, 1, 900, activity=idle(900, "socket")), world="solo:200", pid=200)
    evidence = evidence_of(state, dumps={0: Dump("py-spy", (LOOP, handler))})
    assert diagnose(evidence)
    evidence.is_aside = True
    assert diagnose(evidence) is None
    assert bool(diagnose_stall(evidence)) == bool(handler.serves)


def test_a_server_that_is_no_python_is_named_as_a_process():
    main = Thread(200, "redis-server", tid=200, blocker=Blocker("socket"))
    server = process("redis-server", main, serves=("listener",))
    server.ranks[0].life, server.ranks[0].stopped_by = "stopped", "a signal"
    verdict = diagnose_stall(trainers(20, server))
    assert (verdict.chain[-1].kind, verdict.chain[-1].pid) == ("process", 200)
    assert_golden("systems", verdict)


@pytest.mark.parametrize("ago, is_hang", [(20, False), (400, True)])
def test_ranks_that_keep_getting_small_answers_from_a_sleepy_server_do_not_hang(ago, is_hang):
    evidence = trainers(400, process("rewards.py", LOOP, STUCK))
    evidence.dumps[1].threads[0].heard_ago = ago
    assert bool(diagnose(evidence)) == is_hang


def test_small_answers_from_outside_the_command_may_be_those_of_endless_polling():
    evidence = trainers(400)
    evidence.dumps[1].threads[0].heard_ago = 1
    assert diagnose(evidence).kind == "hang"


@pytest.mark.parametrize("age, is_hang", [(20, False), (400, True)])
def test_a_server_whose_oldest_request_is_new_has_answered_the_others(age, is_hang):
    activity = replace(idle(400, "socket", may_wake=True), held_for=age)
    server = process("rewards.py", LOOP, STUCK, activity=activity)
    assert bool(diagnose(trainers(400, server))) == is_hang
