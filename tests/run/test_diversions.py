"""What diverted a rank, in real jobs."""

import textwrap

import pytest

from tests.frameworks.running import assert_unharmed
from tests.harness import PYTHONS, blamed, mpirun, python_in
from tests.verdicts import assert_mentions, state_of

PRELUDE = """
import atexit, gc, os, signal, sys, threading, time
from array import array
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank = comm.rank
def sync():
    comm.Barrier()
def reduce():
    comm.Allreduce(MPI.IN_PLACE, array("d", [0] * 8))
def load(step):
    if (rank, step) == (1, 5):
        raise OSError("shard 5 is gone from https://me:hunter2hunter2@store/x")
sync()
"""


def incident_of(jobs, source, environment="mpich", ranks=2):
    script = jobs.script(PRELUDE + textwrap.dedent(source))
    return jobs.run(*mpirun(ranks, environment), script).incident()


def assert_names_the_lost_shard(incident):
    assert incident["culprits"][0]["line"] == 13
    assert_mentions(incident, "OSError", "shard 5 is gone from https://[redacted]@store/x")


def test_an_exit_hook_that_communicates_is_traced_to_the_exception(jobs):
    source = """
        atexit.register(sync)
        for step in range(10):
            load(step)
            reduce()
    """
    incident = incident_of(jobs, source)
    assert blamed(incident) == ("rank-exited", [1], {"load"})
    assert_names_the_lost_shard(incident)


@pytest.mark.parametrize("environment", PYTHONS)
def test_a_barrier_in_finally_is_traced_to_the_exception_in_flight(jobs, environment):
    source = """
        for epoch in range(2):
            try:
                for step in range(5):
                    load(5 * epoch + step)
                    reduce()
            finally:
                sync()
    """
    incident = incident_of(jobs, source, environment)
    assert blamed(incident) == ("collective-mismatch", [1], {"load"})
    assert_names_the_lost_shard(incident)


def test_a_swallowed_exception_is_told_from_those_that_skip_no_call(jobs):
    source = """
        def train():
            for step in range(40):
                try:
                    load(step)
                except KeyError:
                    raise
                except OSError:
                    continue
                try:
                    {}["routine"]
                except KeyError:
                    pass
                try:
                    assert (rank, step) != (1, 39), "harmless"
                except AssertionError:
                    pass
                reduce()
        train()
        sync()
    """
    incident = incident_of(jobs, source, "python3.13")
    assert blamed(incident) == ("collective-mismatch", [1], {"load"})
    assert_names_the_lost_shard(incident)
    assert_mentions(incident, "train.py:22")


@pytest.mark.parametrize("environment", PYTHONS)
def test_a_signal_handler_that_communicates_is_named(jobs, environment):
    source = """
        def on_warning(*_):
            sync()
        signal.signal(signal.SIGUSR1, on_warning)
        for step in range(10):
            if (rank, step) == (1, 5):
                signal.raise_signal(signal.SIGUSR1)
            reduce()
    """
    incident = incident_of(jobs, source, environment)
    assert blamed(incident) == ("collective-mismatch", [1], {"sync"})
    assert_mentions(incident, "SIGUSR1", "train.py:16", "on_warning")


def test_a_finalizer_that_the_collector_runs_is_named(jobs):
    source = """
        class Writer:
            def __del__(self):
                sync()
        gc.disable()
        writer = Writer()
        writer.itself = writer
        del writer
        for step in range(10):
            if (rank, step) == (1, 5):
                gc.collect()
            reduce()
    """
    incident = incident_of(jobs, source)
    assert blamed(incident) == ("collective-mismatch", [1], {"sync"})
    assert state_of(incident, 1).diversions.collecting
    assert_mentions(incident, "train.py:18", "__del__")


def test_two_threads_on_one_communicator_are_named(jobs):
    source = """
        reduce()
        if rank == 1:
            threading.Thread(target=sync, name="saver").start()
            time.sleep(1)
        reduce()
    """
    incident = incident_of(jobs, source)
    assert blamed(incident) == ("collective-mismatch", [1], {"sync"})
    assert_mentions(incident, "saver")


def test_a_worker_that_raised_is_found_behind_a_master_that_polls(jobs):
    source = """
        if rank == 0:
            while not comm.Iprobe(source=MPI.ANY_SOURCE):
                time.sleep(0.01)
        load(5)
        comm.recv(source=0)
    """
    incident = incident_of(jobs, source, ranks=3)
    assert blamed(incident) == ("rank-exited", [1], {"load"})
    assert incident["confidence"] == "likely"


def test_the_job_can_have_every_monitoring_id_and_catches_what_it_would_alone(jobs):
    source = """
        import gc, sys, weakref
        from mpi4py import MPI
        class Batch: pass
        def fail(batch):
            raise MemoryError
        def dive(depth):
            try:
                return dive(depth + 1)
            except RecursionError:
                return "bottom"
        def attempt():
            batch = Batch()
            try:
                fail(batch)
            except MemoryError:
                MPI.COMM_WORLD.Barrier()
            return weakref.ref(batch)
        gc.disable()
        print("result", attempt()(), dive(0))
        LINE = sys.monitoring.events.LINE
        for tool in range(6):
            sys.monitoring.use_tool_id(tool, "the job")
            print("result", sys.monitoring.get_local_events(tool, attempt.__code__))
            print("result", sys.monitoring.register_callback(tool, LINE, None))
        MPI.COMM_WORLD.Barrier()
        print("result", attempt()(), [sys.monitoring.get_tool(tool) for tool in range(6)])
    """
    assert_unharmed(jobs, python_in("python3.13"), jobs.script(source))
