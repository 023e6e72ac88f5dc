"""The coordinator and the agent alone, and what they refuse. All of it on loopback."""

import json
import re
import socket
import subprocess
import sys
import threading
import urllib.request

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from hangwatch.model.rank import Exit, RankState
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.address import Address
from hangwatch.rpc.changes import Encoder
from hangwatch.rpc.channel import MAX_HEARTBEAT_BYTES, Connection
from tests.frameworks.running import free_address
from tests.harness import HANGWATCH, PATIENCE_S, ROOT, blamed, hangwatch, program, wait_until

SECRET = "correct-horse-battery-staple"
BLOCKS = """
    import os, threading, time

    def load():
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()

    while not os.path.exists("../block"):
        time.sleep(0.05)
    load()
"""


def metrics(address):
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://{address}/metrics", timeout=PATIENCE_S).read().decode()
    except OSError:
        return ""


def is_healthy(address):
    stub = health_pb2_grpc.HealthStub(Connection(address, "").channel)
    reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE_S, wait_for_ready=True)
    return reply.status == reply.SERVING


@pytest.fixture
def job_options(jobs):
    return ["--job-id=nightly", f"--secret-file={jobs.script(SECRET, 'secret')}"]


def listens(address):
    with socket.socket() as trial:
        return trial.connect_ex(Address.parse(address)) == 0


def start_coordinator(jobs, *options):
    """Returns once it listens, which is a moment after it has said where."""
    job = jobs.bare(HANGWATCH, "coordinator", "--out=out", "--listen=127.0.0.1:0", *options)
    job.await_output("PYTHONPATH=")
    address = re.search(r" on (\S+);", job.stderr)[1]
    wait_until(lambda: listens(address), "the coordinator to listen")
    return job, address


def certificate(folder, name):
    files = folder / f"{name}.crt", folder / f"{name}.key"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    names = ["-addext", "subjectAltName=DNS:localhost"]
    command = [program("openssl"), *request, *names, "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


def test_alone_they_watch_a_job_and_answer_health_checks_and_prometheus(jobs, job_options):
    scraped, agent_scraped, agent_health = free_address(), free_address(), free_address()
    options = ["--timeout=2", f"--metrics={scraped}", "--verdict-file=verdict"]
    coordinator, address = start_coordinator(jobs, *job_options, *options)
    options = [f"--health={agent_health}", f"--metrics={agent_scraped}", f"--logs={jobs.folder}"]
    jobs.bare(HANGWATCH, "agent", f"--coordinator={address}", *job_options, *options)
    assert is_healthy(address)
    assert is_healthy(agent_health)

    probe, path = re.search(r"HANGWATCH_PROBE='(.*)' PYTHONPATH=(.*)", coordinator.stderr).groups()
    (jobs.folder / "block").touch()
    env = {"HANGWATCH_PROBE": f"{probe}{jobs.folder}", "PYTHONPATH": path}
    job = jobs.bare(sys.executable, jobs.script(BLOCKS), env=env)
    assert blamed(coordinator.incident()) == ("rank-blocked", [0], {"load"})
    text = metrics(scraped) + metrics(agent_scraped)
    assert 'hangwatch_incidents_open{cause="rank-blocked",job_id="nightly",kind="hang"} 1' in text
    assert 'hangwatch_agent_connected{job_id="nightly"} 1' in text
    served = set(re.findall(r"(?m)^hangwatch_\w+", text))
    assert set(re.findall(r"hangwatch_\w+", (ROOT / "deploy/alerts.yaml").read_text())) <= served
    dashboard = json.loads((ROOT / "deploy/grafana.json").read_text())
    queries = " ".join(each["expr"] for panel in dashboard["panels"] for each in panel["targets"])
    assert set(re.findall(r"hangwatch_\w+", queries)) == served
    labels = re.findall(r"(\w+)=[~\"]|{{(\w+)}}", json.dumps(dashboard).replace("\\", ""))
    assert {*map("".join, labels)} <= {*re.findall(r'(\w+)="', text), "instance"}

    job.process.kill()
    assert coordinator.wait() == 0
    assert "in load" in (coordinator.folder / "verdict").read_text()


def test_streams_that_outlast_the_coordinator_leave_no_traceback(jobs, job_options):
    coordinator, address = start_coordinator(jobs, *job_options)
    connection, over = Connection(address, SECRET), threading.Event()
    streams = [
        connection.stub.Watch(iter(over.wait, True), metadata=connection.metadata)
        for _ in range(50)
    ]
    try:
        connection.stub.Status(pb.StatusRequest(), metadata=connection.metadata, timeout=PATIENCE_S)
        assert not any(stream.done() for stream in streams)
        coordinator.process.terminate()
        assert coordinator.wait() == 0
    finally:
        over.set()
    assert "Traceback" not in coordinator.stderr
    assert not list(coordinator.out.rglob("hangwatch.log"))


def test_what_is_refused_changes_no_verdict(jobs, job_options):
    coordinator, address = start_coordinator(jobs, *job_options, "--kill-after=0")
    options = [*job_options, f"--coordinator={address}"]
    job = jobs.run(sys.executable, jobs.script(BLOCKS), options=options)
    coordinator.await_output("watching 1/1")
    host = socket.gethostname()
    run_id = re.search(r"HANGWATCH_PROBE='(\w+)", coordinator.stderr)[1]
    crashed = RankState("w", 0, 1, host, 1, "gone", joined=True, exit=Exit(0, signal="SIGSEGV"))

    def beat(state=crashed, **fields):
        report = state if isinstance(state, bytes) else Encoder().encode([state])
        fields = {"job_id": "nightly", "run_id": run_id, "host": host, **fields}
        return pb.Heartbeat(changes=report, **fields).SerializeToString()

    def refusal(message, secret=SECRET, hello=None):
        connection = Connection(address, secret)
        watch = connection.channel.stream_stream("/hangwatch.v1.Coordinator/Watch")
        metadata = connection.metadata if secret else ()
        with pytest.raises(grpc.RpcError) as error:
            list(watch(iter([hello or beat(), message]), metadata=metadata, timeout=PATIENCE_S))
        return error.value.code().name

    assert refusal(beat(), secret="") == "UNAUTHENTICATED"
    assert refusal(beat(), secret=SECRET[:-1]) == "UNAUTHENTICATED"
    assert refusal(beat(job_id="another")) == "PERMISSION_DENIED"
    assert refusal(beat(), hello=beat(run_id="another")) == "PERMISSION_DENIED"
    assert refusal(beat(b"\xc1")) == "INVALID_ARGUMENT"
    assert refusal(beat(RankState("w", 9, 2, host, 1))) == "INVALID_ARGUMENT"
    assert refusal(b"\xff" * 9) == "INVALID_ARGUMENT"
    assert refusal(beat(b"x" * MAX_HEARTBEAT_BYTES)) == "RESOURCE_EXHAUSTED"
    stranger = Connection(address, SECRET[:-1])
    for call in (stranger.stub.Status, stranger.stub.Snapshot):
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            call(pb.StatusRequest(), metadata=stranger.metadata)
    assert SECRET not in job.command_lines() + coordinator.command_lines()

    (jobs.folder / "block").touch()
    assert (job.wait(), coordinator.wait()) == (124, 0)
    (incident,) = coordinator.report()["incidents"]
    assert blamed(incident) == ("rank-blocked", [0], {"load"})
    assert incident["ranks"][0]["stack_source"] == "py-spy"


def test_a_run_with_the_wrong_secret_says_so_and_its_job_is_unharmed(jobs, job_options):
    coordinator, address = start_coordinator(jobs, *job_options)
    wrong = f"--secret-file={jobs.script(SECRET.upper(), 'wrong')}"
    job = jobs.run("cat", options=["--job-id=nightly", wrong, f"--coordinator={address}"])
    job.await_output("the secret is missing or wrong")
    job.process.stdin.close()
    assert job.wait() == 0
    coordinator.process.terminate()
    assert coordinator.wait() == 0
    assert coordinator.report()["runs"][0]["ranks_seen"] == 0


def test_with_tls_only_those_who_trust_the_certificate_connect(jobs, job_options):
    (own, key), (other, _) = certificate(jobs.folder, "own"), certificate(jobs.folder, "other")
    tls = [f"--tls-cert={own}", f"--tls-key={key}"]
    coordinator, address = start_coordinator(jobs, *job_options, *tls, "--timeout=2")
    named = address.replace("127.0.0.1", "localhost")
    options = [*job_options, f"--coordinator={named}", f"--tls-ca={own}"]
    (jobs.folder / "block").touch()
    jobs.run(sys.executable, jobs.script(BLOCKS), options=options)
    assert blamed(coordinator.incident()) == ("rank-blocked", [0], {"load"})
    for trust in [(), (other.read_bytes(), "localhost"), (own.read_bytes(), "elsewhere")]:
        connection = Connection(address, SECRET, *trust)
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            connection.stub.Status(pb.StatusRequest(), metadata=connection.metadata)


def test_two_runs_on_one_host_join_into_one_job(jobs, job_options):
    options = [*job_options, f"--coordinator={free_address()}", "--timeout=2", "--kill-after=0"]
    script = jobs.script(BLOCKS)
    seat = {"WORLD_SIZE": "2", "MASTER_PORT": "1"}
    waits = ["sh", "-c", 'read go; RANK=$0 "$@"']
    first = jobs.run(*waits, 0, sys.executable, script, options=options, env=seat)
    wait_until(lambda: first.out.exists())
    second = jobs.run(*waits, 1, sys.executable, script, options=options, env=seat)
    second.await_output("joining job nightly")
    for job in (first, second):
        job.process.stdin.close()
    first.await_output("watching 2/2")  # or the hang may be over before the second has connected
    (jobs.folder / "block").touch()
    assert (first.wait(), second.wait()) == (124, 124)
    assert [run["ranks_seen"] for run in first.report()["runs"]] == [2]
    assert not second.out.exists()


def test_a_new_leader_hears_of_the_living_ranks_and_not_of_an_earlier_death(jobs, job_options):
    options = [*job_options, f"--coordinator={free_address()}"]
    script = jobs.script("""
        import os, time
        while not os.path.exists("../fail" + os.environ["RANK"]):
            time.sleep(0.05)
        raise ValueError
        """)
    first = jobs.run("cat", options=options)
    wait_until(first.out.exists)
    launcher = ["sh", "-c", 'RANK=0 "$@" & RANK=1 "$@"; wait', "-", sys.executable, script]
    jobs.run(*launcher, options=options, env={"WORLD_SIZE": "2", "MASTER_PORT": "1"})
    first.await_output("watching 2/2")
    (jobs.folder / "fail1").touch()
    assert first.incident()["kind"] == "crash"
    first.process.stdin.close()
    first.wait()

    second = jobs.run("cat", options=options)
    second.await_output(" ranks")
    second.process.stdin.close()
    assert second.assert_healthy()["ranks_seen"] == 1


def test_a_job_on_one_host_listens_on_loopback_only(jobs):
    job = jobs.run("cat")
    coordinator = job.helper("coordinator")
    sockets = wait_until(lambda: [s for s in coordinator.net_connections() if s.status == "LISTEN"])
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--listen=29777", "write HOST:PORT"),
        ("--coordinator=localhost:1", "needs a --job-id"),
        ("--secret-file=missing", "cannot read the secret in missing"),
        ("--tls-cert=missing", "PEM certificate and its unencrypted key"),
        ("--tls-ca=/dev/null", "holds no PEM certificate"),
    ],
)
def test_a_bad_option_is_one_line_and_the_job_does_not_start(tmp_path, option, message):
    done = hangwatch("run", option, "--", "touch", "started", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []
