"""The loader does for a watched rank what it does for a bare one, and calls are still followed."""

import subprocess

import pytest

from hangwatch.probe.native.mpi_shim import LIBRARY
from tests.frameworks.running import assert_unharmed, results
from tests.harness import mpirun, program
from tests.native.building import LIBRARIES, build

START_AND_END = 2


def compiled(jobs, mpi, source, *flags):
    return *mpirun(1, mpi)[:-1], build(jobs.folder, mpi, source, *flags)


def test_the_shim_has_no_name_of_mpis_and_brings_no_library_that_a_job_may_have_its_own_of():
    listed = subprocess.check_output([program("nm"), "-D", "--defined-only", LIBRARY], text=True)
    assert {line.split()[-1] for line in listed.splitlines()} == {
        "__gmon_start__",
        "hangwatch_follow",
    }
    assert "libgcc_s" not in subprocess.check_output(["ldd", LIBRARY], text=True)


def test_a_library_that_is_replaced_runs_its_new_code_also_in_a_constructors_thread(jobs):
    flags = "-shared", "-DON_LOAD", "-Wl,-z,now"
    for value in (1, 2, 3):
        build(jobs.folder / str(value), "mpich", "plugin.c", f"-DVALUE={value}", *flags)
    source = f"""
        import _ctypes, ctypes, os, shutil
        from mpi4py import MPI
        sums, path = [], f"./plugin{{MPI.COMM_WORLD.rank}}.so"
        for value in 1, 2, 3:
            shutil.copy(f"{jobs.folder}/{{value}}/libplugin.so", path)
            plugin = ctypes.CDLL(path)
            sums.append(plugin.sum())
            _ctypes.dlclose(plugin._handle)
            os.remove(path)
        os.write(1, f"result {{sums}}\\n".encode())
    """
    run = assert_unharmed(jobs, *mpirun(2, "mpich"), jobs.script(source))
    assert results(jobs.started[-1]) == [" [2, 4, 6]"] * 2
    assert run["operations"] == 2 * (START_AND_END + 3 * 2)


def test_a_library_gets_the_same_answers_from_the_loader_with_mpi_and_without(jobs):
    flags = "-shared", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
    for name in ("before", "after"):
        build(jobs.folder / name, None, "curious.c", *flags)
    plugin = build(jobs.folder / "before", None, "serial.c", "-shared")
    plugin.rename(plugin.with_name("libbeside.so"))
    source = f"""
        import ctypes, os

        def look(name):
            library = ctypes.CDLL(f"{jobs.folder}/{{name}}/libcurious.so")
            library.look_around.restype = ctypes.c_char_p
            os.write(1, b"result %s %s\\n" % (name.encode(), library.look_around()))

        look("before")
        ctypes.CDLL("libmpi.so.40", os.RTLD_GLOBAL)
        from mpi4py import MPI
        look("after")
    """
    assert_unharmed(jobs, *mpirun(1, "torch"), jobs.script(source))
    after, before = results(jobs.started[-1])
    assert before == " before no error none none none 1 1"
    assert after.count("libmpi.so") == 2


@pytest.mark.parametrize(
    "flags",
    ["-fno-plt -Wl,-z,now,-z,relro", "-fno-pic -no-pie -Wl,-z,lazy,--hash-style=sysv"],
)
def test_the_address_of_a_function_is_the_same_and_the_other_calls_are_followed(jobs, flags):
    run = assert_unharmed(jobs, *compiled(jobs, "mpich", "pointers.c", *flags.split()))
    assert results(jobs.started[-1])[0].startswith(" 1 1 r")
    # With no PIE, the function's address is that of the program's PLT, which is followed.
    assert run["operations"] == START_AND_END + 1 + ("-no-pie" in flags)


def test_the_counts_of_a_rank_with_calls_that_go_unseen_prove_nothing(jobs):
    source = """
        import ctypes, os, sys
        from mpi4py import MPI
        from _hangwatch_probe.flightlog import layout, writer

        for library in sys.argv[1:]:
            ctypes.CDLL(library)
            os.write(1, b"result %d\\n" % bool(writer.log.words[layout.AT_FLAGS] & layout.PARTIAL))
    """
    names = "plugin.c", "pointers.c"
    libraries = [build(jobs.folder, "mpich", name, "-shared", "-fno-plt") for name in names]
    job = jobs.run(*mpirun(1, "mpich"), jobs.script(source), *libraries)
    job.assert_healthy()
    assert job.stdout.split() == ["result", "0", "result", "1"]


def test_a_plugin_that_is_loaded_lazily_is_followed(jobs):
    plugin = build(jobs.folder, "mpich", "plugin.c", "-shared", "-Wl,-z,lazy")
    run = assert_unharmed(jobs, *compiled(jobs, "mpich", "host.c"), plugin)
    assert run["operations"] == START_AND_END + 1


@pytest.mark.parametrize("case", ["earlier stubs", "later stubs"])
def test_a_lazy_import_goes_where_the_loader_sends_it(jobs, case):
    source = """
        import ctypes, os
        dlopen = ctypes.CDLL(None).dlopen
        dlopen.restype = ctypes.c_void_p
        modes = {"lazy": os.RTLD_LAZY, "global": os.RTLD_LAZY | os.RTLD_GLOBAL}
        handles = {mode: dlopen(path.encode(), modes[mode]) for mode, path in LOADS}
        os.write(1, b"result %d\\n" % ctypes.CDLL(None, handle=handles["lazy"]).sum())
    """
    loads = [
        ("global", str(build(jobs.folder, None, "serial.c", "-shared"))),
        ("lazy", str(build(jobs.folder, "mpich", "plugin.c", "-shared", "-Wl,-z,lazy"))),
    ]
    if case == "later stubs":
        loads.reverse()
    assert_unharmed(jobs, *mpirun(1, "mpich"), jobs.script(source.replace("LOADS", repr(loads))))
    assert results(jobs.started[-1]) == [" 42"]


@pytest.mark.parametrize("mpi", LIBRARIES, ids=LIBRARIES.values())
def test_a_program_that_gets_over_its_mistakes_meets_no_more_errors_than_bare(jobs, mpi):
    run = assert_unharmed(jobs, *compiled(jobs, mpi, "mistakes.cc", "-lstdc++"))
    assert results(jobs.started[-1]) == [" 3 1"]
    assert run["operations"] == START_AND_END + 6
