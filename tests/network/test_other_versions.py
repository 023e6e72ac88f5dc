"""Parts of two versions meet in one job: one line names both, and the job runs on unwatched."""

import json
import queue
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from hangwatch import __version__
from hangwatch.agent.flightlog.version import other_version
from hangwatch.bundle.folder import PLAN
from hangwatch.probe.flightlog import layout
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.channel import SECRET_KEY, Connection
from hangwatch.rpc.watch_pb2_grpc import CoordinatorServicer, add_CoordinatorServicer_to_server
from tests.frameworks.running import free_address
from tests.harness import HANGWATCH, PATIENCE_S, ROOT, hangwatch, wait_until
from tests.network.test_services import SECRET, start_coordinator

OTHER, OTHER_MAGIC = "9.8.7", 0x68616E6777090807
EAGER = ["--timeout=1", "--kill-after=0", "--restart=1"]
# Once it is told to, it stands still for long enough to be ended as hung, and then fails.
PAUSES = """
    import os, sys, threading, time

    print("began", flush=True)
    while not os.path.exists("../pause"):
        time.sleep(0.05)
    lock = threading.Lock()
    lock.acquire()
    lock.acquire(timeout=4)
    sys.exit(7)
"""


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A folder with a copy of hangwatch that has another version."""
    package = shutil.copytree(ROOT / "hangwatch", tmp_path_factory.mktemp("other") / "hangwatch")
    for name, line in {
        "__init__.py": f"__version__ = {OTHER!r}",
        "probe/flightlog/layout.py": f"MAGIC = {OTHER_MAGIC}",
    }.items():
        with open(package / name, "a") as file:
            print(line, file=file)
    return package.parent


@pytest.fixture
def job_options(jobs):
    return ["--job-id=nightly", f"--secret-file={jobs.script(SECRET, 'secret')}"]


def naming_both(text, version):
    return [line for line in text.splitlines() if version in line and __version__ in line]


def assert_left_alone(job, version):
    assert job.wait() == 7, job.stderr
    assert job.stdout == "began\n"
    (line,) = naming_both(job.stderr, version)
    assert "install the same version" in line and "unwatched" in line
    assert job.bundles() == []
    assert "Traceback" not in job.stderr
    assert not list(job.folder.rglob("hangwatch.log"))
    return line


def test_a_joined_run_of_another_version_leaves_both_nodes_alone(jobs, job_options, other):
    options = [*job_options, f"--coordinator={free_address()}", *EAGER]
    command = "sh", "-c", 'read go; exec "$@"', "-", sys.executable, jobs.script(PAUSES)
    seat = {"WORLD_SIZE": "2", "MASTER_PORT": "1"}
    leader = jobs.run("env", "RANK=0", *command, options=options, env=seat)
    wait_until(leader.out.exists)
    seat["PYTHONPATH"] = str(other)
    joined = jobs.run("env", "RANK=1", *command, options=options, env=seat)
    for job in (leader, joined):
        job.await_output("unwatched")
        job.process.stdin.close()
    agent = joined.helper("agent")

    status = hangwatch("status", leader.out)
    assert (status.returncode, len(naming_both(status.stderr, OTHER))) == (2, 1)
    assert agent.is_running()

    (jobs.folder / "pause").touch()
    assert_left_alone(joined, OTHER)
    line = assert_left_alone(leader, OTHER)
    report = leader.report()
    assert report["incidents"] == []
    assert [run["warnings"] for run in report["runs"]] == [[line.removeprefix("hangwatch: ")]]


def test_a_probe_of_another_version_leaves_the_job_alone(jobs, other):
    path = f"PYTHONPATH={other}:{other}/hangwatch/probe/site"
    job = jobs.run("env", path, sys.executable, jobs.script(PAUSES), options=EAGER)
    job.await_output("unwatched")
    (jobs.folder / "pause").touch()
    assert "the probe" in assert_left_alone(job, OTHER)


def test_the_first_word_of_a_flight_log_gives_its_version(tmp_path):
    def version_of(magic):
        (tmp_path / "log").write_bytes(magic.to_bytes(8, sys.byteorder))
        return other_version(tmp_path / "log")

    numbers = layout.MAGIC.to_bytes(8, "big").removeprefix(b"hangw")
    assert ".".join(map(str, numbers)) == __version__, "raise MAGIC together with the version"
    found = map(version_of, (layout.MAGIC, 0, OTHER_MAGIC, 0x68616E6777617401))
    assert list(found) == ["", "", OTHER, "0.1.0"]


def test_a_caller_that_gives_no_version_is_taken_for_the_first_release(jobs, job_options):
    coordinator, address = start_coordinator(jobs, *job_options)
    stub = Connection(address, SECRET).stub
    plain = {"metadata": ((SECRET_KEY, SECRET),), "timeout": PATIENCE_S}

    def refusal(call):
        with pytest.raises(grpc.RpcError) as error:
            call()
        # That release shows the reason only with this code.
        assert error.value.code() == grpc.StatusCode.PERMISSION_DENIED
        return error.value.details()

    def watch(**hello):
        return refusal(lambda: list(stub.Watch(iter([pb.Heartbeat(**hello)]), **plain)))

    # Neither a question nor another job's agent ends the watch.
    assert naming_both(refusal(lambda: stub.Status(pb.StatusRequest(), **plain)), "0.1.0")
    assert naming_both(refusal(lambda: stub.Snapshot(pb.SnapshotRequest(), **plain)), "0.1.0")
    assert not naming_both(watch(host="node-1", job_id="another"), "0.1.0")
    assert hangwatch("status", coordinator.out).returncode == 0

    for host in ("node-1", "node-1", "node-2"):
        assert naming_both(watch(host=host), "0.1.0")
    coordinator.process.terminate()
    assert coordinator.wait() == 0
    assert len(naming_both(coordinator.stderr, "0.1.0")) == 1


def test_a_coordinator_that_gives_no_version_is_not_obeyed(jobs, job_options):
    hellos = queue.SimpleQueue()

    class FirstRelease(CoordinatorServicer):
        def Watch(self, heartbeats, _context):
            hellos.put(next(heartbeats))
            yield pb.Command(welcome=pb.Welcome(run_id="run", seconds_between_heartbeats=0.5))
            yield pb.Command(end=pb.End())

    server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
    add_CoordinatorServicer_to_server(FirstRelease(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        options = [*job_options, f"--coordinator={address}", *EAGER]
        job = jobs.run("sh", "-c", "echo began; cat; exit 7", options=options)
        job.await_output("unwatched")
        for _ in range(3):  # it dials again, since the coordinator may be replaced
            assert hellos.get(timeout=PATIENCE_S).host == socket.gethostname()
        job.process.stdin.close()
        assert_left_alone(job, "0.1.0")
    finally:
        server.stop(None)


@pytest.mark.real
@pytest.mark.parametrize(("stamp", "version"), [({}, "0.1.0"), ({"version": OTHER}, OTHER)])
def test_commands_refuse_a_live_run_of_another_version(tmp_path, stamp, version):
    (tmp_path / PLAN).write_text(json.dumps({"run": {"id": "run"}, **stamp}))
    for command in (["status"], ["dump"], ["coordinator", "--run"]):
        done = hangwatch(*command, tmp_path)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert naming_both(done.stderr, version)
        assert ("hangwatch report" in done.stderr) == (command[0] != "coordinator")
    # After a failure, `hangwatch run` would start it again.
    done = hangwatch("coordinator", "--supervised", "--run", tmp_path, input="")
    assert (done.returncode, len(naming_both(done.stderr, version))) == (0, 1)


def test_doctor_fails_a_host_that_has_another_version(jobs, other):
    """The launcher's host has the copy, and the other has this checkout in its place."""
    launcher = jobs.script(f'printf %s "$3" | sed "s,cd {other},cd {ROOT}," | sh', "launcher")
    job = jobs.bare(HANGWATCH, "doctor", "--", "sh", launcher, env={"PYTHONPATH": str(other)})
    assert job.wait() == 1
    (line,) = naming_both(job.stdout, OTHER)
    assert line.split()[:2] == ["FAIL", "installation"]
