"""Who is late, where launches return at once and autograd has a thread of its own."""

import pytest

from hangwatch.model.gpu import Device
from hangwatch.model.profile import Gpu
from hangwatch.report.wording.slow.slowdowns import slowdown_verdict
from tests.golden.wording import assert_carries
from tests.slow.test_causes import IN_BACKWARD, USUAL, slowed
from tests.slow.virtual import Watched, blamed, line, profile

BUSY, IDLE = Gpu(0, "A100", 0.99, 1410, 1410), Gpu(0, "A100", 0.1, 1410, 1410)
HOT = Gpu(5, "A100", 1.0, 400, 1410, ("heat",))
CAPPED = Gpu(0, "A100", 1.0, 1290, 1410, ("its power cap",))
SYNCING = profile(line("log_loss"), on_device=True)


def judge(job, gpus, others=BUSY, profiles=None):
    for rank, state in job.states.items():
        state.gpus = (Device(rank, f"GPU-{rank}", reading=gpus.get(rank, others)),)
    return job.judge({0: SYNCING} if profiles is None else profiles)


def waiting_in(*phases):
    """Each rank spends the extra time in its own phase, with its main thread running."""

    def work(step, rank):
        more = {phases[rank]: 0.4, "running": 0.4} if step >= 200 else {}
        return {name: USUAL.get(name, 0) + more.get(name, 0) for name in USUAL | more}

    return Watched(work, len(phases))


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("wait_in", ["other", "forward", "optimizer", "device"])
def test_a_slow_hook_is_blamed_and_not_the_ranks_that_wait_in_their_next_sync(size, wait_in):
    job = slowed({"backward": 0.4}, [1], size, wait_in=wait_in)
    hooked = profile(IN_BACKWARD, on_device=True, device_lines=(line("hook"),))
    profiles = {0: SYNCING, 1: hooked}
    assert blamed(job.verdict(profiles)) == ("straggler", [1], {"hook"})
    verdict = slowdown_verdict(judge(job, {1: IDLE}, profiles=profiles))
    assert (*blamed(verdict), verdict.confidence) == ("straggler", [1], {"hook"}, "likely")


def test_the_rank_whose_gpu_starves_is_late_though_all_spend_the_time_in_one_phase():
    verdict = slowdown_verdict(judge(waiting_in("other", "other"), {1: IDLE}))
    assert blamed(verdict)[:2] == ("straggler", [1])


def test_a_hot_gpu_is_found_on_a_rank_that_was_not_profiled():
    verdict = slowdown_verdict(judge(slowed({"other": 0.4}, size=32), {29: HOT}))
    assert blamed(verdict)[:2] == ("straggler", [29])
    assert_carries(verdict, "GPU 5", "A100", "100%", "400", "1,410", "heat")


@pytest.mark.parametrize("phase", ["other", "device"])
def test_the_one_rank_that_logs_the_loss_is_not_blamed_for_waiting_there(phase):
    job = waiting_in(phase, "forward", "forward", "forward")
    assert blamed(slowdown_verdict(judge(job, {3: HOT})))[:2] == ("straggler", [3])
    assert judge(job, {}).is_own_work


def test_with_no_readings_a_rank_that_may_only_be_waiting_is_a_guess():
    job = waiting_in("other", "forward", "forward", "forward")
    assert job.verdict({0: SYNCING}).confidence == "possible"
    assert job.verdict({0: profile(line("log_loss"))}).confidence == "likely"


@pytest.mark.parametrize("odd", [BUSY, CAPPED, Gpu(0, "A100", 0.7, 1410, 1410)])
def test_heavier_steps_on_busy_gpus_are_no_incident(odd):
    assert judge(slowed({"backward": 0.4}), {2: odd}).is_own_work


@pytest.mark.parametrize("late", [IDLE, BUSY])
def test_waits_that_are_seen_outweigh_the_gpus(late):
    job = slowed({"forward": 0.4, "running": 0.4}, [2], wait_in="communication")
    assert blamed(slowdown_verdict(judge(job, {2: late}, others=IDLE)))[:2] == ("straggler", [2])


def test_ranks_whose_gpus_are_all_idle_do_wait_in_backward_as_over_gloo():
    job = slowed({"other": 0.4, "running": 0.4}, [1], size=2, wait_in="backward")
    assert blamed(slowdown_verdict(judge(job, {}, others=IDLE)))[:2] == ("straggler", [1])
