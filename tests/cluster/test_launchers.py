"""The same command line as on one host, with nothing set up on the others."""

import shlex
import sys

import pytest

from tests.harness import ROOT, wait_until
from tests.nccl.plugin import LOADER, built_plugin

from .rig.jobs import HANGWATCH, TRAIN, assert_blames_the_lock, open_mpi, tool

WATCHING = "watching 4/4 ranks on 2 hosts"
# These launchers publish their own host's name, so it must resolve to an address that others reach.
true_names = pytest.mark.parametrize("network", [{"true_names": True}], indirect=True, ids=[""])


def assert_nothing_is_left(network):
    for host in network.hosts:
        wait_until(
            lambda host=host: not host.processes("-m hangwatch"), f"{host.name}'s agent to end"
        )
        assert "hangwatch" not in host.shell("ls /dev/shm /tmp")


def assert_no_command_line_shows(secret, network):
    assert not [process for host in network.hosts for process in host.processes(secret)]


def uninstall(host):
    for folder in (ROOT / "hangwatch", sys.prefix):
        host.run("mount", "-t", "tmpfs", "tmpfs", folder)


def torchrun(node_rank):
    nodes = ["--nnodes=2", f"--node-rank={node_rank}", "--nproc-per-node=2"]
    return [tool("torch", "torchrun"), *nodes, "--master-addr=node1", TRAIN, "gloo"]


def test_mpirun_is_watched_with_no_shared_folder_for_the_run(network, job):
    job.run(network.head, "--out=/tmp/out", "--kill-after=0", command=open_mpi(spins=True))
    job.says(WATCHING)
    assert_no_command_line_shows(network.head.shell("cat /tmp/out/*/secret"), network)
    job.block(3)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head, "/tmp/out"), 3, "node2")
    assert_nothing_is_left(network)


def test_the_nccl_plugin_reaches_ranks_on_other_hosts(network, job):
    *launcher, _script, _framework = open_mpi()
    job.run(network.head, "--nccl-trace", command=[*launcher, "-c", LOADER])
    assert job.status() == 0
    assert job.output().count(f"node2 loaded {built_plugin()}") == 2


def test_mpirun_inside_a_script_is_watched_where_hangwatch_is_installed(network, job):
    mpirun = open_mpi("-x", "MPI4PY_LIBMPI=libmpi.so.40", python=sys.executable)
    (job.shared / "job.sh").write_text(shlex.join(map(str, mpirun)))
    job.run(network.head, command=["bash", "job.sh"])
    job.says(WATCHING)
    assert job.finish() == 0
    assert job.report(network.head)["incidents"] == []
    assert_nothing_is_left(network)


@true_names
def test_mpich_is_watched_with_no_shared_folder_for_the_run(network, job):
    mpiexec = [tool("mpich", "mpiexec"), "-hosts", "node1:2,node2:2", "-n", "4"]
    command = [*mpiexec, tool("mpich"), TRAIN, "mpi4py"]
    job.run(network.head, "--out=/tmp/out", command=command, env={"FI_TCP_IFACE": "fabric"})
    job.says(WATCHING)
    assert_no_command_line_shows(network.head.shell("cat /tmp/out/*/secret"), network)
    job.advances(2)
    assert job.finish() == 0
    assert_nothing_is_left(network)


@true_names
def test_horovodrun_is_watched_though_it_puts_the_environment_on_a_command_line(network, job):
    horovodrun = [tool("horovod", "horovodrun"), "--gloo", "--network-interface=fabric"]
    command = [*horovodrun, "-H", "node1:2,node2:2", "-np", "4", tool("horovod"), TRAIN, "horovod"]
    job.run(network.head, "--out=/tmp/out", "--kill-after=0", command=command)
    job.says(WATCHING)
    job.advances()
    assert network.head.processes("HANGWATCH_PROBE=")
    assert_no_command_line_shows(network.head.shell("cat /tmp/out/*/secret"), network)
    job.block(1)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head, "/tmp/out"), 1, "node1")
    assert_nothing_is_left(network)


@true_names
def test_deepspeeds_launcher_takes_the_probe_to_its_hosts(network, job):
    (job.shared / "hosts").write_text("node1 slots=2\nnode2 slots=2\n")
    (job.shared / ".deepspeed_env").write_text("GLOO_SOCKET_IFNAME=fabric\nDS_ACCELERATOR=cpu\n")
    deepspeed = [tool("stack", "deepspeed"), "--hostfile=hosts", "--master_addr=node1"]
    options = "--out=/tmp/out", "--kill-after=0", "--own=/100%n"  # pdsh would fill that in
    command = [*deepspeed, "--no_local_rank", TRAIN, "gloo"]
    job.run(network.head, *options, command=command, env={"DS_ACCELERATOR": "cpu"})
    job.says(WATCHING)
    job.advances()
    assert_no_command_line_shows(network.head.shell("cat /tmp/out/*/secret"), network)
    job.block(3)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head, "/tmp/out"), 3, "node2")
    assert_nothing_is_left(network)


@true_names
def test_one_run_a_node_joins_into_one_job_and_all_end_together(network, job):
    env = {"GLOO_SOCKET_IFNAME": "fabric"}
    second = job.run(network.node2, "--kill-after=0", command=torchrun(1), env=env)
    job.run(network.node1, "--kill-after=0", command=torchrun(0), env=env)
    job.says(WATCHING)
    job.advances()
    job.block(2)
    assert (job.status(), second.wait(60)) == (124, 124)
    assert_blames_the_lock(job.incident(network.head), 2, "node2")
    assert [run["ranks_seen"] for run in job.report(network.head)["runs"]] == [4]
    assert_nothing_is_left(network)


def test_ranks_that_hangwatch_does_not_see_are_not_blamed(network, job):
    uninstall(network.node2)
    job.run(network.head, "--timeout=10", command=open_mpi())
    job.says("seeing 2 of 4 ranks")
    job.advances()
    job.block(2)
    incident = job.incident(network.head)
    assert (incident["cause"], incident["culprits"]) == ("unknown", [])


def test_agents_on_other_hosts_connect_by_tls(network, job):
    network.head.shell("""
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hangwatch \
            -addext subjectAltName=DNS:head -out tls.crt -keyout /tmp/tls.key
    """)
    job.run(network.head, "--tls-cert=tls.crt", "--tls-key=/tmp/tls.key", command=open_mpi())
    job.says(WATCHING)
    assert network.node1.processes(f"--tls-ca={job.shared}/tls.crt")
    assert job.finish() == 0


def test_a_host_without_hangwatch_runs_its_ranks_unharmed(network, job):
    uninstall(network.node2)
    job.run(network.head, "--kill-after=0", command=open_mpi())
    job.says("seeing 2 of 4 ranks")
    assert job.finish() == 0
    assert job.report(network.head)["incidents"] == []


def test_doctor_checks_each_compute_host_and_names_the_one_that_fails(network):
    doctor = [*HANGWATCH, "doctor", "--", "mpirun", "--allow-run-as-root", "-H", "node1,node2"]
    healthy = network.head.run(*doctor).stdout
    assert [host in healthy for host in ("node1", "node2")] == [True, True]
    uninstall(network.node2)
    broken = network.head.run(*doctor, check=False)
    assert broken.returncode == 1
    assert "install it at that path" in broken.stdout.partition("node2")[2]
