"""Real pods, made from the output of `hangwatch inject`, under Pod Security `baseline`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.harness import ENVIRONMENTS, ROOT

from .rig.jobs import culprits, ranks_with_stacks
from .rig.node import IMAGES, start_node
from .rig.operator import Operator, crd_without_schema
from .rig.pods import Cluster, Namespace, run_here
from .rig.sandbox import Sandbox, until

OPEN_MPI = "mpirun --allow-run-as-root --bind-to none --mca mpi_yield_when_idle 1 -np 4"
TRAIN = "-x FAULTY_RANK python3 /code/train.py"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Naming the images is what opts in, so that a stray KUBECONFIG never gets test jobs.
    if images := os.environ.get("TEST_IMAGES"):
        yield with_crd(Cluster(run_here, ["kubectl"], *images.split()))
        return
    node = Sandbox("node-a", tmp_path_factory.mktemp("kubernetes"))
    try:
        yield with_crd(Cluster(node.run, start_node(node), *IMAGES))
    finally:
        node.close()


def with_crd(cluster):
    if not cluster.has_crd():
        real = os.environ.get("MPIJOB_CRD")
        crd = Path(real).read_text() if real else json.dumps(crd_without_schema())
        cluster.kubectl("apply", "--server-side", "-f-", stdin=crd)
        until(cluster.has_crd, "the CRD to be served")
    return cluster


@pytest.fixture
def namespace(cluster, tmp_path):
    namespace = Namespace(cluster, tmp_path)
    yield namespace
    namespace.close()


class Example:
    """deploy/mpijob.yaml, to be varied."""

    def __init__(self, cluster, command=f"{OPEN_MPI} {TRAIN}", faulty_rank=3):
        self.cluster = cluster
        text = (ROOT / "deploy/mpijob.yaml").read_text()
        text = text.replace("training:latest", cluster.training_image)
        self.claim, self.code, self.job = YAML(typ="safe").load_all(text)
        self.spec = self.job["spec"]
        self.launcher, self.worker = (
            role["template"]["spec"] for role in self.spec["mpiReplicaSpecs"].values()
        )
        self.launcher["containers"][0]["command"] = command.split()
        self.launcher["containers"][0]["env"][0]["value"] = str(faulty_rank)

    def injected(self, *options):
        items = {"apiVersion": "v1", "kind": "List", "items": [self.claim, self.code, self.job]}
        image = f"--image={self.cluster.hangwatch_image}"
        command = [sys.executable, "-m", "hangwatch", "inject", "-", image, *options]
        return subprocess.check_output(command, input=json.dumps(items), text=True)


def ending(pod):
    return pod["status"]["containerStatuses"][0]["state"]["terminated"]


def report_from_the_claim(namespace):
    reader = {
        "name": "mpi",
        "image": namespace.cluster.hangwatch_image,
        "command": ["/opt/hangwatch/bin/python", "-m", "hangwatch"],
        "args": ["report", "/out", "--format=json"],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "out", "mountPath": "/out"}],
    }
    claim = {"name": "out", "persistentVolumeClaim": {"claimName": "hangwatch-bundles"}}
    spec = {"containers": [reader], "volumes": [claim], "restartPolicy": "Never"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reader"}, "spec": spec}
    namespace.create(pod)
    namespace.kubectl(
        "wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/reader", "--timeout=90s"
    )
    return json.loads(namespace.logs(pod))


def test_a_hang_is_diagnosed_by_the_sidecars_and_the_retry_starts_clean(cluster, namespace):
    example = Example(cluster)
    example.spec["runPolicy"]["backoffLimit"] = 1
    # Only the first attempt finds no mark on the claim, and has the fault.
    script = f"[ -e $0 ] && FAULTY_RANK=-1; : >$0; {OPEN_MPI} {TRAIN}"
    example.launcher["containers"][0]["command"] = ["sh", "-c", script, "/hangwatch/out/tried"]
    namespace.submit(example.injected("--out-pvc=hangwatch-bundles", "--kill-after=0"))
    assert namespace.outcome() == "Complete", namespace.describe()

    first, second = namespace.launchers()
    assert (ending(first)["exitCode"], ending(second)["exitCode"]) == (124, 0)
    node = namespace.kubectl("get", "pod/example-worker-1", "-o=jsonpath={.spec.nodeName}").stdout
    for text in (namespace.logs(first), ending(first)["message"]):
        assert [
            w for w in ("rank 3", "example-worker-1", node, "read_shard") if w not in text
        ] == []
    assert "HANG" not in namespace.logs(second)
    assert namespace.logs(second).count("finished with 396") == 4

    report = report_from_the_claim(namespace)
    (incident,) = report["incidents"]
    assert (incident["cause"], culprits(incident)) == ("rank-blocked", [(3, "example-worker-1")])
    assert ranks_with_stacks(incident) == [0, 1, 2, 3]
    assert [run["job_id"] for run in report["runs"]] == ["example", "example"]


def test_ranks_in_the_launcher_and_ranks_that_are_not_root_are_watched(cluster, namespace):
    example = Example(cluster, faulty_rank=0)
    example.spec.update(runLauncherAsWorker=True, sshAuthMountPath="/home/mpiuser/.ssh")
    example.spec["mpiReplicaSpecs"]["Worker"]["replicas"] = 1
    example.launcher["volumes"] = example.worker["volumes"]
    launcher, worker = example.launcher["containers"][0], example.worker["containers"][0]
    launcher["volumeMounts"] = worker["volumeMounts"]
    launcher["securityContext"] = worker["securityContext"] = {"runAsUser": 1000}
    namespace.submit(example.injected("--out-pvc=hangwatch-bundles", "--kill-after=0"))
    assert namespace.outcome() == "Failed"
    (incident,) = report_from_the_claim(namespace)["incidents"]
    (pod,) = namespace.launchers()
    assert culprits(incident) == [(0, pod["metadata"]["name"])]
    assert ranks_with_stacks(incident) == [0, 1, 2, 3]


@pytest.mark.parametrize("mpi", ["mpich", "openmpi5"])
def test_other_mpis_carry_the_probe_past_sshd(cluster, namespace, mpi):
    if cluster.training_image not in IMAGES:
        pytest.skip("only the rig's own training image has these MPIs")
    options = {
        "mpich": "-n 4",
        "openmpi5": "--allow-run-as-root --bind-to none -n 4 --hostfile /etc/mpi/hostfile "
        "--prtemca prte_keep_fqdn_hostnames 1 --mca mpi_yield_when_idle 1 -x FAULTY_RANK",
    }
    programs = ENVIRONMENTS / mpi / "bin"
    example = Example(
        cluster, f"{programs}/mpiexec {options[mpi]} {programs}/python /code/train.py"
    )
    example.spec["mpiImplementation"] = "MPICH" if mpi == "mpich" else "OpenMPI"
    namespace.submit(example.injected("--kill-after=0"))
    assert namespace.outcome() == "Failed"
    (pod,) = namespace.launchers()
    assert "in read_shard" in ending(pod).get("message", ""), namespace.describe()
    assert "in allreduce" in ending(pod)["message"]


def test_baseline_refuses_the_workers_only_when_ptrace_is_asked_for(cluster, namespace):
    def try_a_worker(*options):
        job = json.loads(Example(cluster).injected(*options))["items"][-1]
        pod = json.dumps(Operator(job, namespace.name).workers()[0])
        return namespace.kubectl("create", "--dry-run=server", "-f-", stdin=pod, check=False)

    assert try_a_worker().returncode == 0
    assert "SYS_PTRACE" in try_a_worker("--ptrace").stderr
