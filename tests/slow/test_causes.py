import pytest

from hangwatch.model.profile import DiskWait, Gpu
from hangwatch.model.stack import Blocker
from hangwatch.report.wording.slow.slowdowns import slowdown_verdict
from tests.golden.wording import assert_carries, assert_golden
from tests.slow.virtual import Watched, blamed, line, profile

USUAL = {"data": 0.005, "forward": 0.02, "backward": 0.02, "running": 0.04, "nbytes": 1000}
IN_LOADER = line("train", library="torch")
IN_BACKWARD = line("step", library="torch")


def slowed(extra, ranks=None, size=4, **options):
    def work(step, rank):
        more = extra if step >= 200 and (ranks is None or rank in ranks) else {}
        return {name: USUAL.get(name, 0) + more.get(name, 0) for name in USUAL | more}

    return Watched(work, size, **options)


def loading(**fields):
    fields = {"workers": 2, "worker_lines": (line("read"),), "blocker": Blocker("pipe")} | fields
    return profile(IN_LOADER, **fields)


@pytest.mark.parametrize("wait_in", ["communication", "backward", "device"])
def test_a_straggler_is_blamed_on_the_line_where_its_peers_spend_no_time(wait_in):
    job = slowed({"other": 0.4, "running": 0.4}, ranks=[2], wait_in=wait_in)
    profiles = {
        2: profile(line("step", 0.55), line("augment", 0.45)),
        0: profile(line("step", 1.0, "torch")),
    }
    verdict = job.verdict(profiles)
    assert blamed(verdict) == ("straggler", [2], {"augment"})
    assert [(each.ranks, each.frame.function) for each in verdict.bystanders] == [("0-1,3", "step")]
    assert_carries(verdict, "90%")


def test_a_straggler_in_the_garbage_collector_is_said_to_be():
    verdict = slowed({"forward": 0.4, "running": 0.4, "collecting": 0.4}, [1]).verdict()
    assert blamed(verdict)[:2] == ("straggler", [1])
    assert_golden("slowdowns", verdict)


def test_a_rank_that_is_idle_in_a_backward_hook_is_told_from_those_that_wait_for_it():
    job = slowed({"backward": 0.4}, ranks=[1], size=2, wait_in="backward")
    verdict = job.verdict({0: profile(IN_BACKWARD), 1: profile(line("hook"))})
    assert blamed(verdict) == ("straggler", [1], {"hook"})


def test_ranks_that_wait_for_their_gpus_in_no_phase_are_not_blamed_for_a_slow_loader():
    job = slowed({"data": 0.4}, ranks=[0], size=2, wait_in="other")
    assert blamed(job.verdict({0: loading()})) == ("straggler", [0], {"read"})


def test_ranks_that_take_turns_at_being_late_are_not_bound_by_communication():
    def work(step, rank):
        return {"other": 0.45 if step >= 200 and step % 4 == rank else 0.05}

    verdict = Watched(work, size=4).verdict()
    assert verdict.cause == "straggler"
    assert_golden("slowdowns", verdict)


SLOW_INPUTS = {
    "a disk": (
        loading(disk=DiskWait("/data/train.rec", "/dev/sdb1 (ext4)", 0.9, 12e6)),
        ["/data/train.rec", "/dev/sdb1 (ext4)", "12 MB/s"],
    ),
    "too few workers": (loading(worker_load=1, cores={"used": 2}), []),
    "no core for more workers": (loading(worker_load=1, cores={"used": 2, "quota": 2}), []),
    "a server": (loading(worker_blocker=Blocker("socket", "10.0.0.7:443")), ["10.0.0.7:443"]),
    "no workers": (profile(line("read"), cores={"main": 1, "used": 1}), []),
}


@pytest.mark.parametrize("reason", SLOW_INPUTS)
def test_each_reason_for_slow_input_has_its_own_cure(reason):
    found, facts = SLOW_INPUTS[reason]
    verdict = slowed({"data": 0.4}).verdict({0: found})
    assert blamed(verdict) == ("input-bound", [0, 1, 2, 3], {"read"})
    assert {culprit.phase for culprit in verdict.culprits} == {"data"}
    assert_carries(verdict, *facts)
    assert_golden("slowdowns", verdict)


def test_a_loader_that_is_a_batch_ahead_is_as_slow_as_the_one_that_it_waits_for():
    job = slowed({"data": 0.4}, ranks=[1], size=2, wait_in="backward")
    both = {0: loading(), 1: loading()}
    assert blamed(job.verdict(both)) == ("input-bound", [0, 1], {"read"})
    both[0] = loading(worker_lines=(line("read", 0.1),))
    assert blamed(job.verdict(both)) == ("straggler", [1], {"read"})


def test_a_loop_with_no_phases_that_waits_for_a_disk_is_input_bound():
    found = profile(line("load"), disk=DiskWait("/data/", "nas:/data (nfs4)", 0.9, 1e6))
    verdict = slowed({"other": 0.4}).verdict({0: found})
    assert verdict.cause == "input-bound"
    assert_carries(verdict, "/data/", "nas:/data")
    assert_golden("slowdowns", verdict)


def test_ranks_that_all_wait_longer_are_bound_by_communication():
    verdict = slowed({"communication": 0.4, "running": 0.4}).verdict()
    assert blamed(verdict) == ("communication-bound", [0, 1, 2, 3], {None})
    assert_golden("slowdowns", verdict)


def test_messages_that_have_grown_are_not_blamed_on_the_network():
    verdict = slowed({"communication": 0.4, "nbytes": 80_000_000}).verdict()
    assert_carries(verdict, "80 MB", "1,000 bytes")
    assert_golden("slowdowns", verdict)


@pytest.mark.parametrize(
    "cores",
    [
        pytest.param({"quota": 0.5, "throttled": 0.9}, id="a quota"),
        pytest.param({"allowed": "3", "threads": 4}, id="bound to one core"),
        pytest.param({"threads": 8, "used": 2}, id="too many threads"),
        pytest.param({"threads": 8, "used": 0.1}, id="other processes"),
    ],
)
def test_a_want_of_cores_is_explained_and_has_to_last_longer(cores):
    job = slowed({"forward": 0.4, "queued": 0.4})
    slowdown = job.judge({0: profile(line("forward"), cores=cores)})
    assert slowdown.bottleneck.cause == "cpu-contention"
    assert slowdown.bottleneck.is_crowded
    assert not job.pace.has_lasted(crowded=True)
    assert job.until(lambda: job.pace.has_lasted(crowded=True))
    assert_golden("slowdowns", slowdown_verdict(slowdown))


def test_a_rank_that_does_new_work_on_a_busy_host_is_a_straggler():
    slowdown = slowed({"other": 0.8, "running": 0.2, "queued": 0.6}, ranks=[1]).judge()
    assert (slowdown.bottleneck.cause, slowdown.bottleneck.is_crowded) == ("straggler", False)


def test_more_work_on_every_rank_is_no_incident():
    assert slowed({"forward": 0.2, "backward": 0.2, "running": 0.4}).judge().is_own_work


def test_a_gpu_that_is_held_back_is_not_taken_for_more_work():
    hot = Gpu(0, "A100", 1.0, 400, 1410, ("heat",))
    slowdown = slowed({"device": 0.4}).judge({0: profile(line("step"), gpus=(hot,))})
    assert not slowdown.is_own_work
    assert blamed(slowdown_verdict(slowdown)) == ("unknown", [], set())
    assert_carries(slowdown_verdict(slowdown), "400", "1,410", "heat")
    assert_golden("slowdowns", slowdown_verdict(slowdown))


@pytest.mark.parametrize(("busy", "bound"), [(0.12, "dispatch-bound"), (0.95, None)])
def test_a_saturated_python_thread_is_the_bottleneck_only_while_its_gpus_idle(busy, bound):
    job = Watched(lambda step, rank: {"forward": 0.03, "running": 0.03}, size=1, seconds=20)
    gpus = tuple(Gpu(index, "V100", busy) for index in range(4))
    speed = job.speed({0: profile(IN_BACKWARD, cores={"main": 1, "used": 1}, gpus=gpus)})
    assert speed.bound == bound
    assert ("12%" in speed.bottleneck) == bool(bound)
    assert_golden("slowdowns", f"Bottleneck: {speed.bottleneck}\nNext: {speed.advice}")


def test_the_summary_groups_ranks_that_spend_their_time_alike():
    job = Watched(lambda step, rank: {"forward": 0.1 if rank == 5 else 0.04}, size=64, seconds=20)
    speed = job.speed({5: profile(line("forward"))})
    assert [group.ranks for group in speed.shares] == ["0-4,6-63", "5"]
    assert speed.shares[0].phases["communication"] == pytest.approx(0.6)
    assert (speed.bound, speed.step) == ("straggler", pytest.approx(0.1))
    assert [(hot.frame.function, hot.share) for hot in speed.hottest] == [("forward", 0.9)]
