from tests.frameworks.running import EXAMPLES, PROGRAMS, assert_unharmed, torchrun
from tests.harness import blamed, mpirun, python_in
from tests.limits import SHORT_STALL
from tests.verdicts import assert_has_words, assert_mentions, assert_waits_in, await_stall, waiters

FAULTS = PROGRAMS / "torch_faults.py"


def test_training_gives_the_same_weights_graphs_and_warnings_as_it_does_unwatched(jobs):
    run = assert_unharmed(jobs, *torchrun(2), PROGRAMS / "torch_healthy.py")
    assert (run["ranks_seen"], run["steps"]) == (2, 25)


def test_the_all_reduces_that_ddp_begins_in_cpp_count_as_operations(jobs):
    script = jobs.script(
        """
        import time, torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        for _ in range(100):
            model(torch.ones(2)).sum().backward()
        time.sleep(1)  # see the end of torch_healthy.py
        """
    )
    assert 200 <= jobs.run(*torchrun(2), script).assert_healthy()["operations"] < 230


def test_a_stuck_loader_is_followed_into_its_worker(jobs):
    incident = jobs.run(*torchrun(2), EXAMPLES / "torch_loader.py").incident()
    assert blamed(incident) == ("rank-blocked", [1], {"refill_cache"})
    assert (incident["culprits"][0]["phase"], incident["step"]) == ("data", 20)
    assert waiters(incident) == [0]


def test_a_thread_that_shares_metrics_does_not_speak_for_a_blocked_main_thread(jobs):
    script = jobs.script(
        """
        import queue, threading, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        def share(group):
            while True:
                dist.barrier(group)
                time.sleep(0.7)
        def starve():
            queue.Queue().get()
        threading.Thread(target=share, args=(dist.new_group(),), daemon=True).start()
        for step in range(30):
            time.sleep(0.05)
            if (dist.get_rank(), step) == (0, 25):
                starve()
            dist.all_reduce(torch.ones(1))
        """
    )
    job = jobs.run(*torchrun(2), script, limits=SHORT_STALL)
    stall = await_stall(job, function="starve")
    assert blamed(stall) == ("rank-blocked", [0], {"starve"})
    assert_mentions(stall, "Queue.get")
    assert job.bundles() == []


def test_a_barrier_among_ddps_all_reduces_is_a_mismatch_under_spawn(jobs):
    incident = jobs.run(python_in("torch"), FAULTS, "log_on_one_rank", 3).incident()
    assert blamed(incident) == ("collective-mismatch", [2], {"log_on_one_rank"})
    assert_has_words(incident["culprits"][0]["doing"], "barrier")
    assert_mentions(incident, "all_reduce")


def test_receives_in_a_sub_group_are_a_cycle_under_mpirun(jobs):
    incident = jobs.run(*mpirun(3, "torch"), FAULTS, "receive_first").incident()
    assert blamed(incident) == ("wait-cycle", [1, 2], {"receive_first"})
    assert_waits_in(incident, 1, name="recv", peer=2)


def test_a_rank_that_skips_a_new_group_call_is_a_mismatch(jobs):
    incident = jobs.run(*mpirun(3, "torch"), FAULTS, "make_only_own_groups").incident()
    assert blamed(incident) == ("collective-mismatch", [2], {"make_only_own_groups"})
    assert_has_words(incident["culprits"][0]["doing"], "new_group([1, 2])")
    assert_mentions(incident, "new_group([0, 1])")


def test_a_rank_that_waits_on_the_store_waits_for_one_whose_worker_has_an_empty_queue(jobs):
    command = (*mpirun(2, "torch"), FAULTS, "starve_while_one_waits_on_the_store")
    incident = jobs.run(*command).incident()
    assert blamed(incident) == ("rank-blocked", [0], {"__iter__"})
    assert_waits_in(incident, 1, name="store.get")


def test_a_stuck_forward_pass_names_its_module_under_fsdp(jobs):
    incident = jobs.run(*mpirun(2, "torch"), FAULTS, "stick_in_sharded_forward").incident()
    assert blamed(incident) == ("rank-blocked", [1], {"forward"})
    assert incident["culprits"][0]["phase"] == "forward"
    assert_mentions(incident, "Gate")


def test_ranks_that_wait_in_ddp_are_not_blamed_when_pytorchs_recorder_is_off(jobs):
    command = (*mpirun(2, "torch"), FAULTS, "stick_in_forward")
    incident = jobs.run(*command, env={"TORCH_FR_BUFFER_SIZE": "0"}).incident()
    assert blamed(incident) == ("rank-blocked", [1], {"forward"})


def test_a_rank_that_starts_the_others_as_lightning_does_is_still_a_rank(jobs):
    script = jobs.script(
        """
        import os, subprocess, sys, threading
        import torch.distributed as dist

        rank = len(sys.argv) - 1
        if rank == 0:
            subprocess.Popen([sys.executable, __file__, "second"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        if rank == 0:
            threading.Event().wait()
        dist.barrier()
        """
    )
    incident = jobs.run(python_in("torch"), script).incident()
    assert blamed(incident) == ("rank-blocked", [0], {"<module>"})
    assert waiters(incident) == [1]


def test_a_gloo_timeout_is_laid_on_the_rank_that_was_awaited(jobs):
    job = jobs.run(*torchrun(2), FAULTS, "time_out")
    assert job.wait() != 0
    (incident,) = job.report()["incidents"]
    assert blamed(incident)[:2] == ("rank-blocked", [1])
    assert_mentions(incident, "Root Cause")  # torchrun's heading, under which it names rank 0


def test_each_of_torchruns_attempts_gets_its_own_verdict(jobs):
    job = jobs.run(*torchrun(2, "--max-restarts", 1), FAULTS, "fail_then_disagree")
    second = job.incident(2)
    assert blamed(job.incident(1)) == ("exception", [1], {"fail_then_disagree"})
    assert blamed(second) == ("collective-mismatch", [0, 1], {"fail_then_disagree"})


def test_forward_passes_on_one_rank_are_progress_while_the_other_waits(jobs):
    script = jobs.script(
        """
        import os, threading, time
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo", "file://" + os.path.abspath("store"), world_size=2,
                                rank=int(os.environ["OMPI_COMM_WORLD_RANK"]))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))

        import hangwatch

        with hangwatch.section("evaluation", timeout="4s"):
            end = time.monotonic() + 7
            while dist.get_rank() == 0 and time.monotonic() < end:
                model.module(torch.ones(8))
                time.sleep(0.1)
            model(torch.ones(8)).backward()
        time.sleep(1)  # see the end of torch_healthy.py
        """
    )
    assert jobs.run(*mpirun(2, "torch"), script).assert_healthy()["ranks_seen"] == 2
