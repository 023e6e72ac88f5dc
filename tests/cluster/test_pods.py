"""Real pods, made by `hangwatch inject` or the webhook, under Pod Security `baseline`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.harness import ENVIRONMENTS, ROOT, wait_until
from tests.kubernetes.examples import pods as pod_specs
from tests.nccl.plugin import LOADER

from .rig.groups import objects_of_first_group, objects_of_volcano
from .rig.jobs import culprits, ranks_with_stacks
from .rig.jobsets import jobset_of, objects_of
from .rig.node import IMAGES, start_node
from .rig.operator import Operator, crd_without_schema
from .rig.pods import Cluster, Namespace, run_here
from .rig.sandbox import Sandbox

OPEN_MPI = "mpirun --allow-run-as-root --bind-to none --mca mpi_yield_when_idle 1 -np 4"
TRAIN = "-x FAULTY_RANK python3 /code/train.py"
KIND_EXAMPLES = "pytorchjob", "jobset", "trainingruntime"
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}}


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
        wait_until(cluster.has_crd, "the CRD to be served")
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
        self.claim, self.code, self.job = objects_in(cluster, "mpijob")
        self.spec = self.job["spec"]
        self.launcher, self.worker = (
            role["template"]["spec"] for role in self.spec["mpiReplicaSpecs"].values()
        )
        self.launcher["containers"][0]["command"] = command.split()
        self.launcher["containers"][0]["env"][0]["value"] = str(faulty_rank)

    def injected(self, *options):
        return json.dumps(
            as_list(inject(self.cluster, [self.claim, self.code, self.job], *options))
        )


def objects_in(cluster, name):
    text = (ROOT / f"deploy/{name}.yaml").read_text()
    return list(YAML(typ="safe").load_all(text.replace("training:latest", cluster.training_image)))


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": objects}


def inject(cluster, objects, *options):
    image = f"--image={cluster.hangwatch_image}"
    command = [sys.executable, "-m", "hangwatch", "inject", "-", image, *options]
    printed = subprocess.check_output(command, input=json.dumps(as_list(objects)), text=True)
    return json.loads(printed)["items"]


def mount_pytorch(namespace, pod):
    """Gives the rig's image PyTorch, in the folder that the image's own PYTHONPATH names."""
    if namespace.cluster.training_image not in IMAGES:
        pytest.skip("only the rig's own node has PyTorch to mount")
    (packages,) = ENVIRONMENTS.glob("torch/lib/*/site-packages")
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": namespace.name}
    volume = {**shared, "capacity": {"storage": "1Gi"}, "hostPath": {"path": str(packages)}}
    claim = {**shared, "resources": {"requests": {"storage": "1Gi"}}}
    for kind, spec in {"PersistentVolume": volume, "PersistentVolumeClaim": claim}.items():
        metadata = {"name": namespace.name}
        namespace.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})
    source = {"claimName": namespace.name}  # writable, or each process would compile it anew
    pod["volumes"].append({"name": "packages", "persistentVolumeClaim": source})
    pod["containers"][0]["volumeMounts"].append({"name": "packages", "mountPath": "/packages"})


def restrict(namespace, pod):
    """Enforces Pod Security `restricted`, with such a user as OpenShift gives a pod."""
    label = "pod-security.kubernetes.io/enforce=restricted"
    namespace.cluster.kubectl("label", "--overwrite", "namespace", namespace.name, label)
    pod["securityContext"] = {"runAsUser": 1000680000, "fsGroup": 1000680000}
    pod["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }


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
    pod = {**POD, "metadata": {"name": "reader"}, "spec": spec}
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
        "mpich": "-localhost $(POD_IP) -n 4",  # the pod's name is in DNS only once it is ready
        "openmpi5": "--allow-run-as-root --bind-to none -n 4 --hostfile /etc/mpi/hostfile "
        "--prtemca prte_keep_fqdn_hostnames 1 --mca mpi_yield_when_idle 1 -x FAULTY_RANK",
    }
    programs = ENVIRONMENTS / mpi / "bin"
    example = Example(
        cluster, f"{programs}/mpiexec {options[mpi]} {programs}/python /code/train.py"
    )
    address = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    example.launcher["containers"][0]["env"].append(address)
    example.spec["mpiImplementation"] = "MPICH" if mpi == "mpich" else "OpenMPI"
    namespace.submit(example.injected("--kill-after=0"))
    assert namespace.outcome() == "Failed"
    (pod,) = namespace.launchers()
    assert "read_shard" in ending(pod).get("message", ""), namespace.describe()
    assert "allreduce" in ending(pod)["message"]


def test_the_mounted_folder_gives_workers_the_nccl_plugin(cluster, namespace):
    example = Example(cluster)
    example.launcher["containers"][0]["command"] = [*OPEN_MPI.split(), "python3", "-c", LOADER]
    namespace.submit(example.injected("--nccl-trace"))
    assert namespace.outcome() == "Complete", namespace.describe()
    (pod,) = namespace.launchers()
    assert namespace.logs(pod).count("example-worker-1 loaded /hangwatch/runtime/") == 2


def test_baseline_refuses_the_workers_only_when_ptrace_is_asked_for(cluster, namespace):
    def try_a_worker(*options):
        job = json.loads(Example(cluster).injected(*options))["items"][-1]
        pod = json.dumps(Operator(job, namespace.name).workers()[0])
        return namespace.kubectl("create", "--dry-run=server", "-f-", stdin=pod, check=False)

    assert try_a_worker().returncode == 0
    assert "SYS_PTRACE" in try_a_worker("--ptrace").stderr


def test_a_sidecar_sees_an_oom_kill_and_keeps_the_verdict_of_a_deleted_launcher(cluster, namespace):
    leak = "[(b'x' * (10 << 20), time.sleep(0.1)) for _ in range(99)]"
    source = f"""
import time
from mpi4py import MPI
time.sleep(3)
if MPI.COMM_WORLD.rank == 3:
    {leak}
MPI.COMM_WORLD.barrier()
"""
    example = Example(cluster)
    example.code["data"]["train.py"] = source
    example.spec["mpiReplicaSpecs"]["Launcher"]["restartPolicy"] = "OnFailure"
    example.worker["containers"][0]["resources"] = {"limits": {"memory": "200Mi"}}
    namespace.submit(example.injected())
    assert namespace.outcome() == "Failed"
    wait_until(lambda: not namespace.launchers(), "the Job to delete its pod, and the log with it")
    log = namespace.kubectl("logs", "example-worker-0", "--container=hangwatch").stdout
    assert "OOM" in log and "rank 3" in log and "210 MB" in log, log


def test_a_pod_failure_policy_retries_an_indexed_jobs_hang_and_nothing_else(cluster, namespace):
    code, service, job = objects_in(cluster, "indexed-job")
    claim = objects_in(cluster, "mpijob")[0]
    pod = job["spec"]["template"]["spec"]
    mount_pytorch(namespace, pod)
    # The first attempt hangs. The second finds its mark on the claim, and fails.
    script = (
        'mark=/hangwatch/out/tried-$JOB_COMPLETION_INDEX; [ -e $mark ] && exit 3; : >$mark; "$@"'
    )
    pod["containers"][0]["command"][:0] = "sh", "-c", script, "sh"
    options = "--out-pvc=hangwatch-bundles", "--kill-after=0"
    namespace.create(*inject(cluster, [claim, code, service, job], *options))
    assert namespace.outcome() == "Failed"

    (job,) = namespace.list("jobs")
    (failed,) = (each for each in job["status"]["conditions"] if each["type"] == "Failed")
    assert failed["reason"] == "PodFailurePolicy" and "exit code 3" in failed["message"], failed
    pods = sorted(namespace.list("pods"), key=lambda pod: pod["metadata"]["creationTimestamp"])
    first = sorted(pods[:2], key=lambda pod: pod["metadata"]["name"])
    culprit = first[1]["metadata"]["name"]
    for pod in first:
        assert ending(pod)["exitCode"] == 124, namespace.describe()
        for text in (namespace.logs(pod), ending(pod)["message"]):
            assert [word for word in ("rank 3", culprit, "read_shard") if word not in text] == []
    (incident,) = report_from_the_claim(namespace)["incidents"]
    assert (incident["cause"], culprits(incident)) == ("rank-blocked", [(3, culprit)])
    assert ranks_with_stacks(incident) == [0, 1, 2, 3]


def test_a_trainjobs_own_command_is_watched_and_its_verdict_outlasts_a_restart(cluster, namespace):
    code, _, job = objects_in(cluster, "indexed-job")
    (runtime,) = objects_in(cluster, "trainingruntime")
    (node,) = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    pod = node["template"]["spec"]["template"]["spec"]
    pod["volumes"] = job["spec"]["template"]["spec"]["volumes"]
    pod["containers"][0]["volumeMounts"] = [{"name": "code", "mountPath": "/code"}]
    pod["containers"][0]["readinessProbe"] = {"exec": {"command": ["python3", "-c", "pass"]}}
    mount_pytorch(namespace, pod)
    restrict(namespace, pod)
    (runtime,) = inject(cluster, [runtime], "--kill-after=0")
    # Only the first attempt has the fault. It needs the image's PYTHONPATH to find PyTorch.
    source = """
import os, runpy, time
tried = os.path.exists("/dev/shm/tried")
while tried and not os.path.exists("/dev/shm/seen"):
    time.sleep(0.1)
open("/dev/shm/tried", "w").close()
os.environ.update(FAULTY_RANK="-1" if tried else "1")
assert "LD_AUDIT" not in os.environ
runpy.run_path("/code/train.py")
"""
    seat = "RANK=$PET_NODE_RANK WORLD_SIZE=2 MASTER_ADDR=$PET_MASTER_ADDR MASTER_PORT=29500"
    command = ["sh", "-c", f'{seat} exec python3 -c "$0"', source]
    namespace.create(code, *objects_of(jobset_of(runtime, "tune", command=command)))
    first_exits = {}

    def both_have_restarted():  # the kubelet forgets why, once the pod is complete
        for pod in namespace.list("pods"):
            for status in pod["status"].get("containerStatuses", ()):
                if ended := status["lastState"].get("terminated"):
                    first_exits[pod["metadata"]["name"]] = ended["exitCode"]
        return len(first_exits) == 2

    wait_until(both_have_restarted, namespace.describe)
    assert list(first_exits.values()) == [124, 124]
    for name in first_exits:
        mark = "exec", name, "--", "sh", "-c", ": >/dev/shm/seen"
        wait_until(lambda mark=mark: namespace.kubectl(*mark, check=False).returncode == 0, name)
    assert namespace.outcome() == "Complete", namespace.describe()

    for pod in namespace.list("pods"):
        (status,) = pod["status"]["containerStatuses"]
        assert status["restartCount"] == 1
        log = namespace.logs(pod)
        assert "finished with 198" in log
        for text in (log, ending(pod)["message"]):
            assert "was restarted" in text and "rank 1" in text and "read_shard" in text, text


def test_volcanos_and_a_leaders_pods_meet_with_a_key_from_their_namespace(cluster, namespace):
    code, _, indexed = objects_in(cluster, "indexed-job")
    (shared,) = pod_specs(indexed)
    mount_pytorch(namespace, shared)
    (volcano,), (groups,) = (
        objects_in(cluster, "volcano-job"),
        objects_in(cluster, "leaderworkerset"),
    )
    volcano["metadata"]["name"] = "tasks"
    volcano["spec"]["tasks"][1]["replicas"] = 1
    for pod in pod_specs([volcano, groups]):
        pod["volumes"] = shared["volumes"]
        (main,) = pod["containers"]
        main["volumeMounts"] = shared["containers"][0]["volumeMounts"]
        main["env"] = [{"name": "FAULTY_RANK", "value": "1"}]
        main["command"][-1] = "/code/train.py"
    volcano, groups = inject(cluster, [volcano, groups], "--kill-after=0")
    namespace.kubectl("create", "secret", "generic", "hangwatch-key", "--from-literal=key=ours")
    objects = *objects_of_volcano(volcano), *objects_of_first_group(groups, namespace.name)
    namespace.create(code, *objects)

    def have_ended():
        pods = namespace.list("pods")
        return all(pod["status"]["phase"] == "Failed" for pod in pods) and pods

    for pod in wait_until(have_ended, namespace.describe):
        assert ending(pod)["exitCode"] == 124, namespace.describe()
        culprit = {"tasks": "tasks-worker-0", "example": "example-0-1"}[pod["spec"]["subdomain"]]
        message = ending(pod)["message"]
        assert [word for word in ("rank 1", culprit, "read_shard") if word not in message] == []


def test_the_api_server_takes_each_kind_and_baseline_takes_its_pods(cluster, namespace):
    """KUBERNETES_CRDS names a folder with the CRDs of the kinds that are not Kubernetes' own."""
    jobs = [objects_in(cluster, name)[0] for name in KIND_EXAMPLES]
    jobs.append(jobs[-1] | {"kind": "ClusterTrainingRuntime"})
    others = [objects_in(cluster, name)[0] for name in ("rayjob", "volcano-job", "leaderworkerset")]
    plain = plain_job(cluster, "plain", "env")
    own = [plain, {**POD, "spec": plain["spec"]["template"]["spec"]}]
    options = "--notify-secret=chat", "--metrics-port=9477", "--out-pvc=out"
    jobs, others, own = (inject(cluster, each, *options) for each in (jobs, others, own))

    def accepts(*objects):
        words = "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-"
        namespace.kubectl(*words, stdin=json.dumps(as_list(objects)))

    roles = jobs[0]["spec"]["pytorchReplicaSpecs"].values()
    sets = [jobs[1], *(jobset_of(runtime, "tune") for runtime in jobs[2:])]
    templates = [role["template"] for role in roles]
    templates += [objects_of(each)[1]["spec"]["template"] for each in sets]
    specs = [template["spec"] for template in templates] + pod_specs(others)
    accepts(*own, *({**POD, "spec": spec} for spec in specs))
    if folder := os.environ.get("KUBERNETES_CRDS"):
        for file in Path(folder).iterdir():
            cluster.kubectl("apply", "--server-side", "-f-", stdin=file.read_text())
        cluster.kubectl("wait", "--for=condition=Established", "crds", "--all")
        served = cluster.kubectl("get", "crds", "-o=jsonpath={..spec.names.kind}").stdout.split()
        accepts(*(job for job in jobs + others if job["kind"] in served))


def test_a_job_starts_though_its_memory_is_too_small_to_copy_hangwatch(cluster, namespace):
    limits = {"limits": [{"type": "Container", "default": {"memory": "48Mi"}}]}
    namespace.create({**POD, "kind": "LimitRange", "spec": limits}, Example(cluster).code)
    namespace.create(*inject(cluster, [plain_job(cluster, "small", "env")]))
    assert namespace.outcome() == "Complete", namespace.describe()
    assert "PATH=" in namespace.logs(*namespace.list("pods"))


def plain_job(cluster, name, command):
    """Returns a Job of one pod, which mounts the MPIJob example's code."""
    example = Example(cluster, command)
    (container,) = example.launcher["containers"]
    container["volumeMounts"] = example.worker["containers"][0]["volumeMounts"]
    pod = {"containers": [container], "volumes": example.worker["volumes"]}
    spec = {"backoffLimit": 0, "template": {"spec": {**pod, "restartPolicy": "Never"}}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


class Release:
    """The chart, in a `restricted` namespace of its own, for the jobs of another."""

    def __init__(self, home, watched):
        self.cluster, self.home, self.watched = home.cluster, home, watched
        label = "label", "--overwrite", "namespace"
        self.cluster.kubectl(*label, home.name, "pod-security.kubernetes.io/enforce=restricted")
        self.cluster.kubectl(*label, watched.name, "hangwatch/inject=true")

    def helm(self, verb, *words):
        return self.cluster.helm(verb, self.home.name, f"--namespace={self.home.name}", *words)

    def deploy(self, *values):
        image = f"--set=image={self.cluster.hangwatch_image}"
        self.helm("upgrade", ROOT / "deploy/chart", "--install", image, "--wait", *values)

    def objects(self):
        kinds = "all,secrets,endpointslices,mutatingwebhookconfigurations"
        found = self.home.list(kinds) + self.watched.list("secrets")
        return [each for each in found if self.home.name in json.dumps(each["metadata"])]

    def secrets(self):
        found = (each for each in self.objects() if each["kind"] == "Secret")
        return {
            each["metadata"]["name"]: each["data"] for each in found if "helm" not in each["type"]
        }


@pytest.fixture
def release(cluster, namespace, tmp_path):
    home = Namespace(cluster, tmp_path)
    release = Release(home, namespace)
    yield release
    release.helm("uninstall", "--ignore-not-found")
    home.close()


def test_the_chart_watches_untouched_jobs_stops_none_and_leaves_nothing(
    cluster, namespace, release
):
    def apply(*objects, options=()):
        words = "apply", "--warnings-as-errors", "-o=json", "-f-", *options
        return json.loads(namespace.kubectl(*words, stdin=json.dumps(as_list(objects))).stdout)

    def is_watched(workload):
        return ["hangwatch-install" in str(pod) for pod in pod_specs(workload)]

    release.deploy("--set=replicas=1")
    small = {"cpu": "100m", "memory": "600Mi"}
    limits = {"limits": [{"type": "Container", "min": small, "defaultRequest": small}]}
    namespace.create({**POD, "kind": "LimitRange", "spec": limits})
    hang = plain_job(cluster, "hang", f"{OPEN_MPI} --oversubscribe {TRAIN}")
    hang["metadata"]["annotations"] = {"hangwatch/kill-after": "0"}
    trial = ["--dry-run=server"]
    wait_until(lambda: is_watched(apply(hang, options=trial)) == [True], release.home.describe)
    elsewhere = release.home.kubectl("create", "-f-", "-o=json", *trial, stdin=json.dumps(hang))
    assert is_watched(json.loads(elsewhere.stdout)) == [False], "its namespace has no label"

    example = Example(cluster)
    never = {**pod_specs(hang)[0], "schedulingGates": [{"name": "example.com/never"}]}
    bare = {**POD, "metadata": {"name": "bare"}, "spec": never}
    workloads = hang, bare, example.job
    stored = apply(example.code, *workloads)["items"][1:]
    assert is_watched(stored) == [True] * 4

    keys = release.secrets()
    assert keys.keys() == {"hangwatch-key", f"{release.home.name}-tls"}
    release.deploy("--set=replicas=1", "--set=timeoutSeconds=10")
    assert release.secrets() == keys
    assert pod_specs(apply(*workloads)) == pod_specs(stored), "applying again changes nothing"

    assert namespace.outcome() == "Failed"
    (pod,) = namespace.list("pods", "--selector=job-name=hang")
    assert ending(pod)["exitCode"] == 124, namespace.describe()
    assert "rank 3" in ending(pod)["message"] and "read_shard" in ending(pod)["message"]
    assert len(pod["spec"]["initContainers"]) == 1
    namespace.kubectl("delete", "job/hang")

    release.home.kubectl("scale", "deployment", "--all", "--replicas=0")
    webhooks = "pods", "--selector=app.kubernetes.io/component=webhook"
    wait_until(lambda: not release.home.list(*webhooks), release.home.describe)
    assert is_watched(apply(plain_job(cluster, "usual", "env"))) == [False]
    assert "hangwatch" not in str(pod_specs(apply(example.job))), "none of it, and not a part"
    assert namespace.outcome() == "Complete", namespace.describe()

    release.helm("uninstall")
    wait_until(lambda: not release.objects(), release.objects)
