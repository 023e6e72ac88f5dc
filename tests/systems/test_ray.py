"""Plain Ray, with no Ray Train, and verl on it. Each runs on a real local cluster."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from hangwatch.agent.rank import RankAgent
from hangwatch.model.stack import innermost_user_frame
from hangwatch.probe.adapters.ray.obstacles import shortened
from hangwatch.probe.launchers import Seat
from tests.frameworks.running import assert_unharmed
from tests.frameworks.test_ray import offline  # noqa: F401
from tests.harness import PATIENCE_S, blamed, python_in, wait_until
from tests.limits import SHORT_STALL

PROGRAMS = Path(__file__).with_name("programs")
KILLING = {"options": ["--kill-after=0"], "limits": SHORT_STALL}

# For each waiting thread of ray_waits.py: the calls on the way, and the functions at its end.
WAYS = {
    "method": (["Scorer.score"], ["block", "score"]),
    "queued": (["Scorer.ping"], ["block", "score"]),
    "task": (["stuck_task"], ["block", "stuck_task"]),
    "polling": (["stuck_task"], ["block", "stuck_task"]),
    "argument": (["consume(stuck_task)"], ["block", "stuck_task"]),
    "threaded": (["Threaded.serve"], ["block", "wanted", "serve"]),
    "relayed": (["Threaded.relay", "Scorer"], ["block", "score"]),
    "asynchronous": (["Engine.generate"], ["wanted", "generate"]),
    "main": (["Engine.ask", "Scorer"], ["block", "score"]),
}
OBSTACLES = {
    "unplaced_actor": ("Learner", "{CPU: 1, GPU: 2}; usage: 0/2 CPU, 0/0 GPU"),
    "unplaced_task": ("on_gpu", "{CPU: 1, GPU: 1}; usage: 0/2 CPU, 0/0 GPU"),
    "unplaced_group": ("placement group pool", "{CPU: 2} * 2; usage: 0/2 CPU"),
}


def start(jobs, request, program, environment="stack", **more):
    command = python_in(environment), PROGRAMS / program
    return jobs.run(*command, **more, **request.getfixturevalue("offline"))


def threads_of(driver):
    """Those of a driver and of its workers, read as for a verdict."""

    def dump(process):
        agent = RankAgent(process.pid, "host", Seat("world", 0, 1))
        return agent.dump(time.monotonic() + PATIENCE_S, interrupt=False)

    workers = [each for each in driver.children(recursive=True) if each.name().startswith("ray::")]
    with ThreadPoolExecutor(2) as pool:
        return [thread for each in pool.map(dump, [driver, *workers]) for thread in each.threads]


def functions(thread):
    return [frame.function for frame in thread.frames if frame.is_users]


def way_from(thread, threads):
    names = []
    while exact := [request for request in thread.requests if request.keys]:
        (request,) = exact
        names.append(request.name)
        servers = ([each for each in threads if key in each.serves] for key in request.keys)
        found = next(filter(None, servers), [])
        if len(found) != 1:
            return names, None
        thread = found[0]
    return names, functions(thread)


def test_each_wait_leads_to_its_call_or_to_what_keeps_it_from_running(jobs, request, monkeypatch):
    monkeypatch.setattr("hangwatch.agent.stacks.taker._SEARCH_S", PATIENCE_S)
    job = start(jobs, request, "ray_waits.py")
    job.await_output("driver")
    driver = psutil.Process(int(job.stdout.partition("driver")[2].split()[0]))
    threads, waiters, ways = [], {}, {}

    def all_are_stuck():
        threads[:] = threads_of(driver)
        own = [t for t in threads if t.pid == driver.pid and t.requests]
        waiters.update({innermost_user_frame(t.frames).function: t for t in own})
        ways.update({name: way_from(waiters[name], threads) for name in WAYS.keys() & waiters})
        return ways == WAYS and OBSTACLES.keys() <= waiters.keys()

    wait_until(all_are_stuck, lambda: f"the waits, and not {ways}")
    for name, (subject, detail) in OBSTACLES.items():
        (obstacle,) = (each.obstacle for each in waiters[name].requests)
        assert (obstacle.kind, obstacle.subject, obstacle.detail) == ("unplaced", subject, detail)

    # A dead actor may be why one with several calls at once waits, and is nothing to any other.
    _, died = waiters["asynchronous"].requests
    assert (died.name, died.is_guess, died.obstacle.kind) == ("Producer.produce", True, "dead")
    assert "its worker process has died" in died.obstacle.detail
    assert len(waiters["method"].requests) == 1

    workers = [thread for thread in threads if thread.pid != driver.pid]
    assert any(thread.awaits_request for thread in workers)
    assert not any(thread.awaits_request for thread in workers if functions(thread))
    assert not any(thread.awaits_request for thread in threads if thread.pid == driver.pid)


def test_a_long_cause_of_death_is_never_cut_inside_a_secret():
    words = "refused " * 36
    assert shortened(words + "short") == words + "short"
    assert shortened(words + "a-token-that-crosses-the-limit") == words.strip()


def test_results_errors_and_pickles_are_the_same(jobs, request):
    command = python_in("stack"), PROGRAMS / "ray_results.py"
    run = assert_unharmed(jobs, *command, **request.getfixturevalue("offline"))
    assert (run["ranks_seen"], run["steps"]) == (1, 0)


def test_idle_actors_and_their_driver_are_healthy_until_a_rank_waits_for_one(jobs, request):
    job = start(jobs, request, "ray_idle.py", **KILLING)
    job.await_output("joined")
    start_up = job.stderr
    job.await_output("rested")
    assert "STALL" not in job.stderr.removeprefix(start_up)
    stalls = start_up.count("STALL") + 1
    wait_until(lambda: len(job.report()["stalls"]) == stalls, "the stall")
    report = job.report()
    first, *_, last = report["stalls"][-1]["chain"]
    assert (first["role"], first["waits"]) == ("ray_idle.py", "Learner.meet")
    assert (last["role"], last["ranks"]) == ("Learner", "1")
    assert "rank 1 is idle" in report["stalls"][-1]["summary"]
    assert report["incidents"] == []


def test_a_driver_that_has_no_actor_to_keep_alive_stalls_like_any_process(jobs, request):
    job = start(jobs, request, "ray_forgotten.py", **KILLING)
    wait_until(lambda: "in collect" in job.stderr, "the stall")
    assert "waiting in Queue.get" in job.stderr


def test_a_wait_for_many_results_stalls_only_when_they_stop_arriving(jobs, request):
    job = start(jobs, request, "ray_batch.py", **KILLING)
    job.await_output("started")
    start_up = job.stderr
    job.await_output("blocking")
    assert "STALL" not in job.stderr.removeprefix(start_up)
    wait_until(lambda: "in block" in job.stderr, "the stall")


def test_room_may_come_from_another_jobs_end_or_from_a_new_node(jobs, request):
    job = start(jobs, request, "ray_room.py")
    assert job.wait() == 0, job.stderr
    kinds = dict(line.split()[1:] for line in job.stdout.splitlines() if line.startswith("result"))
    assert kinds.pop("too-large") == "unplaced"
    assert kinds == dict.fromkeys(("taken", "launching", "starting"), "queued")


def test_verl_is_healthy_until_a_learner_blocks(jobs, request):
    job = start(jobs, request, "verl_steps.py", "systems", **KILLING)
    job.await_output("step 1 done")
    start_up = job.stderr
    job.await_output("step 45 done")  # for longer than a stall takes, in the driver's one call
    assert "STALL" not in job.stderr.removeprefix(start_up)
    (job.folder / "block").touch()
    assert job.wait() == 124
    assert "STALL" not in job.stderr.partition("HANG")[2]
    (incident,) = job.report()["incidents"]
    assert blamed(incident) == ("rank-blocked", [1], {"learn"})
    roles = [link["role"] for link in incident["chain"]]
    assert list(dict.fromkeys(roles)) == ["verl_steps.py", "Runner", "Learner"]
