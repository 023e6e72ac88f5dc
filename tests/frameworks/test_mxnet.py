import shlex

from tests.frameworks.running import EXAMPLES, PROGRAMS, assert_unharmed, free_port
from tests.harness import blamed, python_in
from tests.verdicts import waiters

STORE = PROGRAMS / "mxnet_store.py"


def test_an_output_that_never_comes_is_traced_to_its_operator(jobs):
    incident = jobs.run(python_in("horovod"), EXAMPLES / "mxnet_forward.py").incident()
    assert blamed(incident) == ("rank-blocked", [0], {"forward"})
    assert (incident["culprits"][0]["phase"], incident["step"]) == ("forward", 20)


def test_a_prefetching_iterator_is_followed_into_its_thread(jobs):
    script = jobs.script(
        """
        import queue
        import mxnet as mx

        class Records(mx.io.NDArrayIter):
            def next(self):
                return queue.Queue().get() if self.cursor == 8 else super().next()

        list(mx.io.PrefetchingIter(Records(mx.nd.ones((40, 2)), batch_size=4)))
        """
    )
    incident = jobs.run(python_in("horovod"), script).incident()
    assert blamed(incident) == ("rank-blocked", [0], {"next"})
    assert incident["culprits"][0]["phase"] == "data"


def test_dist_sync_gives_the_same_weights_as_it_does_unwatched(jobs):
    run = assert_unharmed(jobs, python_in("horovod"), STORE, free_port(), "healthy")
    assert (run["ranks_seen"], run["steps"]) == (2, 6)


def test_a_dist_sync_worker_stuck_in_its_iterator_is_blamed_alone(jobs):
    incident = jobs.run(python_in("horovod"), STORE, free_port(), "stuck").incident()
    assert blamed(incident) == ("rank-blocked", [1], {"next"})
    assert waiters(incident) == [0]
    assert incident["culprits"][0]["phase"] == "data"


def test_eight_separate_runs_that_stick_in_turn_each_get_their_own_verdict(jobs):
    script = jobs.script(
        """
        import os, sys, threading, time
        import mxnet as mx

        def stick():
            threading.Event().wait()

        executor = (mx.sym.var("x") * 2).bind(mx.cpu(), {"x": mx.nd.ones(4)})
        os.write(1, f"run {sys.argv[1]} is {os.getpid()}\\n".encode())
        while not os.path.exists(f"stick{sys.argv[1]}"):
            executor.forward()[0].wait_to_read()
            time.sleep(0.05)
        stick()
        """
    )
    run = shlex.join([python_in("horovod"), script])
    job = jobs.run("sh", "-c", f"for n in 0 1 2 3 4 5 6 7; do {run} $n & done; wait")
    for number in range(8):
        job.await_output(f"run {number} is")
    pids = {int(words[1]): int(words[3]) for words in map(str.split, job.stdout.splitlines())}

    (job.folder / "stick5").touch()
    assert job.incident(1)["culprits"][0]["pid"] == pids[5]
    assert len(job.bundles()) == 1
    for number in range(8):
        (job.folder / f"stick{number}").touch()
    job.incident(8)

    incidents = job.report()["incidents"]
    assert sorted(c["pid"] for i in incidents for c in i["culprits"]) == sorted(pids.values())
    assert all(blamed(i) == ("rank-blocked", [0], {"stick"}) for i in incidents)
    assert all(len(incident["ranks"]) == 1 for incident in incidents)
