"""Samples a real process whose threads wait in a library with the name of a GPU's driver."""

import subprocess
import sys
import time

import pytest

from hangwatch.agent.sampler import Sampler, ThreadRoles
from hangwatch.diagnosis.liveness.idleness import may_wake
from tests.harness import program, wait_until

DRIVER = """
#include <pthread.h>
#include <semaphore.h>
static sem_t kernel, never;
void synchronize(void) { sem_wait(&kernel); }
void finish(void) { sem_post(&kernel); }
static void *events(void *unused) { sem_wait(&never); return unused; }
void init(void) { pthread_t thread; pthread_create(&thread, 0, events, 0); }
"""
ENGINE = """
#include <pthread.h>
void synchronize(void);
static void *backward(void *unused) { synchronize(); for (;;) {} return unused; }
void run(void) { pthread_t own; pthread_create(&own, 0, backward, 0); pthread_join(own, 0); }
"""
PRELUDE = """
import ctypes, glob, os, threading
driver = ctypes.CDLL(*glob.glob("./lib*.so.1"), ctypes.RTLD_GLOBAL)
engine = ctypes.CDLL("./libengine.so")
driver.init()
print(flush=True)
"""


@pytest.fixture(scope="module", params=["libcuda.so.1", "libhsa-runtime64.so.1"])
def folder(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("driver")
    for name, source in ((request.param, DRIVER), ("libengine.so", ENGINE)):
        command = [program("gcc"), "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", folder / name]
        subprocess.run(command, input=source, text=True, check=True)
    return folder


@pytest.fixture
def started(folder, request):
    command = [sys.executable, "-Sc", PRELUDE + request.param]
    with subprocess.Popen(command, cwd=folder, stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield process
        process.kill()


def at_rest(sampler, pid):
    """Returns two samples between which no thread has woken."""
    roles = ThreadRoles({pid: "user"})
    while True:
        before = sampler.take(time.monotonic(), roles, closely=True)
        time.sleep(0.3)
        now = sampler.take(time.monotonic(), roles, closely=True)
        threads = [list(sample.processes[pid].threads.values()) for sample in (before, now)]
        is_asleep = not any(t.blocker and t.blocker.kind == "running" for t in threads[0])
        same = [t.wakes for t in threads[0]] == [t.wakes for t in threads[1]]
        if same and is_asleep and now.processes[pid].is_whole:
            return before, now


@pytest.mark.parametrize(
    ("started", "expected"),
    [("driver.synchronize()", True), ("engine.run()", True), ("threading.Event().wait()", False)],
    indirect=["started"],
)
def test_only_a_wait_inside_the_driver_is_open(started, expected):
    assert may_wake(*at_rest(Sampler(started.pid), started.pid), None) is expected


FINISHES = """
threading.Thread(target=lambda: (os.read(0, 1), driver.finish())).start()
engine.run()
"""


@pytest.mark.parametrize("started", [FINISHES], indirect=True, ids=["backward"])
def test_a_thread_that_has_left_the_driver_works_for_the_job(started):
    sampler, pid = Sampler(started.pid), started.pid
    at_rest(sampler, pid)
    started.stdin.close()

    def running_roles():
        sample = sampler.take(0, ThreadRoles({pid: "user"}), closely=True)
        threads = sample.processes[pid].threads.values()
        return {
            t.role for t in threads if t.blocker and t.blocker.kind == "running" and t.ran > 0.1
        }

    assert wait_until(running_roles) == {"other"}
