"""Python ranks whose compiled libraries call MPI."""

import pytest

from tests.frameworks.running import assert_unharmed
from tests.harness import blamed, mpirun
from tests.native.building import LIBRARIES, build
from tests.verdicts import assert_waits_in

MIXED = """
    import ctypes, os, sys, threading, time
    import numpy as np
    solver = ctypes.CDLL(sys.argv[1])
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    solver.open_solver()
    mine = world.Split(0)

    def write(step):
        if (sys.argv[2], world.rank, step) != ("skips", 2, 5):
            solver.residual()

    if sys.argv[2] == "background":
        solver.start_background()
    for step in range(10):
        time.sleep(0.1)
        total = np.ones(1, "i")
        for comm in (world, mine):  # from Python on some ranks, and from C on the others
            if (world.rank + step) % 2:
                comm.Allreduce(MPI.IN_PLACE, total)
            else:
                total[0] = solver.sum_over(comm.py2f(), int(total[0]))
        if sys.argv[2] != "background":
            write(step)
        elif (world.rank, step) == (1, 8):
            threading.Event().wait()
    if sys.argv[2] == "barrier" and world.rank == 1:
        mine.Barrier()
    solver.sum_over(mine.py2f(), 1)
    os.write(1, f"result {total} {solver.exchange()}\\n".encode())
"""


def mixed(jobs, mpi, trouble, *flags):
    folder = jobs.folder / "envs/horovod/lib"  # whose name does not make the library Horovod's
    library = build(folder, mpi, "solver.c", "-shared", *flags)
    return *mpirun(3, mpi), jobs.script(MIXED), library, trouble


@pytest.mark.parametrize("mpi", LIBRARIES, ids=LIBRARIES.values())
def test_c_and_mpi4py_share_one_numbering(jobs, mpi):
    *command, _ = mixed(jobs, mpi, "none")
    run = assert_unharmed(jobs, *command, "none")
    assert run["operations"] == 3 * (1 + 3 + 10 * 3 + 1 + 89 + 1)
    incident = jobs.run(*command, "barrier").incident()
    assert blamed(incident)[:2] == ("collective-mismatch", [1])
    assert_waits_in(incident, 1, name="Barrier", seq=11)


def test_a_rank_that_leaves_out_a_librarys_call_is_blamed(jobs):
    job = jobs.run(*mixed(jobs, "torch", "skips"))
    assert blamed(job.incident())[:2] == ("wait-cycle", [2])
    assert "in write" in job.announced()


def test_a_native_thread_that_keeps_calling_mpi_does_not_hide_a_blocked_rank(jobs):
    job = jobs.run(*mixed(jobs, "mpich", "background"), options=["--timeout=5"])
    assert blamed(job.incident())[:2] == ("rank-blocked", [1])


@pytest.mark.parametrize("how", ["preloaded", "linked"])
def test_a_tool_of_the_users_keeps_working(jobs, how):
    tool = build(jobs.folder, "torch", "tool.c", "-shared")
    launcher, *rest = mixed(jobs, "torch", "none", *[tool] * (how == "linked"))
    preload = ["-x", f"LD_PRELOAD={tool}"] * (how == "preloaded")
    assert assert_unharmed(jobs, launcher, *preload, *rest)["operations"] > 0
    assert "the tool saw" in jobs.started[-1].stdout


def test_stubs_beside_a_real_mpi_keep_their_own_calls(jobs):
    stubs = build(jobs.folder, None, "serial.c", "-shared")
    source = f"""
        import ctypes, os
        stubs = ctypes.CDLL("{stubs}", os.RTLD_NOW)
        from mpi4py import MPI
        MPI.COMM_WORLD.Barrier()
        os.write(1, f"result {{stubs.use_stubs()}}\\n".encode())
    """
    assert_unharmed(jobs, *mpirun(2), jobs.script(source))
    assert "result 42" in jobs.started[-1].stdout


H5PY = """
    import os, sys, h5py, numpy as np
    from mpi4py import MPI
    rank = MPI.COMM_WORLD.rank

    def write(data, step):
        if (sys.argv[1], rank, step) != ("empty", 2, 3):
            with data.collective:
                data[rank] = np.full(1000, step)

    with h5py.File("out.h5", "w", driver="mpio", comm=MPI.COMM_WORLD) as file:
        for step in range(6):
            write(data := file.create_dataset(f"step{step}", (3, 1000), "f"), step)
            MPI.COMM_WORLD.Barrier()
        os.write(1, f"result {data[rank].sum()}\\n".encode())
"""


def test_parallel_hdf5_writes_the_same_and_a_rank_with_nothing_to_write_is_blamed(jobs):
    command = *mpirun(3, "h5py"), jobs.script(H5PY)
    assert_unharmed(jobs, *command, "none")
    job = jobs.run(*command, "empty")
    assert blamed(job.incident())[:2] == ("wait-cycle", [2])
    assert "data[rank] = " in job.announced() or "in write" in job.announced()
