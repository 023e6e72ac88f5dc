"""A real Prometheus scrapes a real job, through a hang and its launcher's next try."""

import shlex

import psutil

from tests.frameworks.running import free_address
from tests.harness import HANGWATCH, mpirun, wait_until
from tests.metrics.prometheus import Prometheus, get, panel_queries, promtool

TRAINS = """
    import os, sys, time, hangwatch
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    while True:
        time.sleep(0.05)
        if world.allreduce(os.path.exists(sys.argv[1])):
            world.recv(source=1 - world.rank)
        hangwatch.step()
"""


def test_the_alert_fires_while_a_job_hangs_and_every_panel_has_data(jobs):
    of_run, of_agent = free_address(), free_address()
    prometheus, panels = Prometheus(jobs, of_run, of_agent), panel_queries("nightly")
    train = shlex.join([*mpirun(2), jobs.script(TRAINS)])
    options = ["--job-id=nightly", f"--metrics={of_run}"]
    job = jobs.run("sh", "-c", f"{train} block; {train} never", options=options)
    options = [f"--coordinator={free_address()}", f"--metrics={of_agent}", f"--logs={jobs.folder}"]
    secret = jobs.script("a secret of the test's own", "secret")
    jobs.bare(HANGWATCH, "agent", "--job-id=nightly", f"--secret-file={secret}", *options)

    wait_until(lambda: prometheus.values("hangwatch_step > 20"), "the job's steps")
    assert (prometheus.firing(), prometheus.values(panels["Open hangs"])) == ([], [0])

    (job.folder / "block").touch()
    (alert,) = wait_until(prometheus.firing, "the alert")
    assert alert["labels"]["alertname"] == "TrainingJobHangs"
    assert alert["annotations"]["summary"] == "Job nightly hangs: wait-cycle"
    assert prometheus.values(panels["Open hangs"]) == [1]
    for address in (of_run, of_agent):
        answer = wait_until(lambda address=address: get(address, "/metrics"), "the metrics")
        promtool("check", "metrics", text=answer.text)
    for title, query in panels.items():
        wait_until(lambda query=query: prometheus.values(query), f"data in the panel {title}")

    psutil.Process(job.incident()["ranks"][0]["pid"]).kill()
    wait_until(lambda: not prometheus.firing(), "the alert to end with the job that hung")
    assert job.process.poll() is None
    wait_until(lambda: prometheus.values(panels["Open hangs"]) == [0], "no open hang")
