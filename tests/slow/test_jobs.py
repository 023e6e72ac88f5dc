"""Real jobs that lose speed, and some that only seem to. A file tells them when to."""

import json
import sys

from tests.harness import blamed, hangwatch, mpirun, python_in
from tests.limits import REAL
from tests.slow.live import await_speed, await_usual_speed
from tests.verdicts import assert_has_words, bundle_of

LOOP = """
    import gc, os, time
    from mpi4py import MPI

    comm = MPI.COMM_WORLD

    def tidy():
        end = time.monotonic() + 0.5
        while time.monotonic() < end:
            gc.collect()

    while not comm.allreduce(os.path.exists("end")):
        time.sleep(0.1)
        if os.path.exists("straggle") and comm.rank == 1:
            tidy()
        if os.path.exists("heavier"):
            time.sleep(0.4)
"""


def test_a_straggler_is_one_incident_that_kills_nothing_and_resolves(jobs):
    job = jobs.run(*mpirun(2), jobs.script(LOOP), options=["--kill-after", "0"], limits=REAL)
    await_usual_speed(job)
    (job.folder / "straggle").touch()
    incident = job.incident()
    assert blamed(incident) == ("straggler", [1], {"tidy"}), job.stderr
    since = bundle_of(incident).evidence.loss.after[1]
    assert since.collecting > since.seconds / 3
    assert {rank["stack_source"] for rank in incident["ranks"]} == {"py-spy"}
    (job.folder / "straggle").unlink()
    job.await_output("RESOLVED")
    (job.folder / "end").touch()
    assert job.wait() == 0

    report = job.report()
    (incident,), (run,) = report["incidents"], report["runs"]
    assert incident["resolved"] and incident["step"] is not None
    assert 0 < incident["began"] < incident["began"] + incident["lost"] < run["seconds"]
    first, second = run["speed"]["shares"]
    assert first["phases"]["communication"] > second["phases"]["communication"]
    text = hangwatch("report", job.out).stdout
    for part in ("SLOWDOWN", "Bottleneck:", "Hottest lines:", "to slowdown 1 (straggler)"):
        assert part in text


def test_heavier_steps_on_every_rank_get_a_notice_and_no_incident(jobs):
    job = jobs.run(*mpirun(2), jobs.script(LOOP))
    await_usual_speed(job)
    (job.folder / "heavier").touch()
    job.await_output("heavier steps from step")
    (job.folder / "end").touch()
    job.assert_healthy()


def test_the_summary_of_a_slow_loader_names_the_line_in_its_worker(jobs):
    script = jobs.script("""
        import itertools, os, torch

        class Samples(torch.utils.data.IterableDataset):
            def __iter__(self):
                return (decode() for _ in itertools.count())

        def decode():
            return torch.full([4], float(sum(range(2_000_000))))

        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
            model(batch).sum().backward()
            optimizer.step()
            if os.path.exists("end"):
                break
    """)
    job = jobs.run(python_in("torch"), script)
    speed = await_speed(job, lambda speed: speed.hottest, "a profile")
    assert speed.bound == "input-bound", speed
    assert_has_words(speed.bottleneck, "decode", "1 worker", "busy")


def test_timing_the_garbage_collector_does_not_swallow_an_interrupt(jobs):
    script = jobs.script("""
        import _thread, gc, json

        class Interrupts:
            __del__ = staticmethod(_thread.interrupt_main)

        def collect():
            garbage = Interrupts()
            garbage.itself = garbage
            del garbage
            gc.collect()
            for _ in range(1000):
                pass

        try:
            collect()
        except KeyboardInterrupt:
            print(json.dumps({"callbacks": len(gc.callbacks)}))
    """)
    job = jobs.run(sys.executable, script)
    job.assert_healthy()
    assert json.loads(job.stdout) == {"callbacks": 1}
