"""A stand-in for kubeflow/mpi-operator, which is not packaged: the objects it makes of an MPIJob.

It follows the operator at commit caa3c47, and leaves out status, clean-up and gang scheduling.
"""

import copy

SSH_PATIENCE = "-o ConnectionAttempts=10"
HOSTFILE = "/etc/mpi/hostfile"


def crd_without_schema():
    """Stores any MPIJob. The pods that are made of it are still validated."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v2beta1", "served": True, "storage": True}
    spec = {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "MPIJob", "plural": "mpijobs"},
        "versions": [{**version, "schema": {"openAPIV3Schema": anything}}],
    }
    return _object(
        "CustomResourceDefinition",
        "mpijobs.kubeflow.org",
        apiVersion="apiextensions.k8s.io/v1",
        spec=spec,
    )


def launcher_variables(spec):
    if spec.get("mpiImplementation") == "MPICH":
        return {"HYDRA_HOST_FILE": HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": SSH_PATIENCE}
    return {
        "OMPI_MCA_orte_default_hostfile": HOSTFILE,
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_orte_set_default_slots": str(spec.get("slotsPerWorker", 1)),
        "OMPI_MCA_plm_rsh_args": SSH_PATIENCE,
    }


class Operator:
    def __init__(self, mpijob, namespace):
        self.name = mpijob["metadata"]["name"]
        self.namespace = namespace
        self.spec = mpijob["spec"]
        count = self.spec["mpiReplicaSpecs"].get("Worker", {}).get("replicas", 0)
        self.worker_names = [f"{self.name}-worker-{index}" for index in range(count)]
        self.labels = {
            "training.kubeflow.org/operator-name": "mpi-operator",
            "training.kubeflow.org/job-name": self.name,
        }

    def supporting_objects(self, private_key, public_key):
        launcher_works = self.spec.get("runLauncherAsWorker", False)
        hosts = [f"{self.name}-launcher"] * launcher_works + self.worker_names
        separator = ":" if self.spec.get("mpiImplementation") == "MPICH" else " slots="
        slots = self.spec.get("slotsPerWorker", 1)
        hostfile = "".join(
            f"{host}.{self.name}.{self.namespace}.svc{separator}{slots}\n" for host in hosts
        )
        service = {
            "clusterIP": "None",
            "selector": self.labels,
            "publishNotReadyAddresses": launcher_works,
        }
        keys = {"ssh-privatekey": private_key, "ssh-publickey": public_key}
        return [
            _object("Service", self.name, spec=service),
            _object("ConfigMap", f"{self.name}-config", data={"hostfile": hostfile}),
            _object("Secret", f"{self.name}-ssh", type="kubernetes.io/ssh-auth", stringData=keys),
        ]

    def workers(self):
        pods = []
        for name in self.worker_names:
            pod = self._pod("Worker", name, "Never", {})
            searches = [f"{self.name}.{self.namespace}.svc.cluster.local"]
            pod["spec"]["dnsConfig"] = {"searches": searches}
            main = pod["spec"]["containers"][0]
            if not main.get("command") and not main.get("args"):
                main["command"] = ["/usr/sbin/sshd", "-De"]
            pod["metadata"]["name"] = name
            pods.append({"apiVersion": "v1", "kind": "Pod", **pod})
        return pods

    def launcher(self):
        name = f"{self.name}-launcher"
        pod = self._pod("Launcher", name, "OnFailure", launcher_variables(self.spec))
        config = {"name": "mpi-job-config", "configMap": {"name": f"{self.name}-config"}}
        _mount(pod, config, "/etc/mpi")
        job = {
            "template": pod,
            "backoffLimit": self.spec.get("runPolicy", {}).get("backoffLimit", 6),
            "podReplacementPolicy": "Failed",
        }
        return _object("Job", name, apiVersion="batch/v1", spec=job)

    def _pod(self, role, hostname, restart_policy, variables):
        replica = self.spec["mpiReplicaSpecs"][role]
        pod = copy.deepcopy(replica["template"])
        labels = pod.setdefault("metadata", {}).setdefault("labels", {})
        labels.update(self.labels, **{"training.kubeflow.org/job-role": role.lower()})
        pod["spec"].update(
            hostname=hostname,
            subdomain=self.name,
            restartPolicy=replica.get("restartPolicy", restart_policy),
        )
        pod["spec"]["containers"][0].setdefault("env", []).extend(
            {"name": name, "value": value}
            for name, value in {"K_MPI_JOB_ROLE": role.lower(), **variables}.items()
        )
        folder = self.spec.get("sshAuthMountPath", "/root/.ssh")
        keys = {
            "secretName": f"{self.name}-ssh",
            "defaultMode": 0o600 if folder == "/root/.ssh" else 0o644,
            "items": [
                {"key": "ssh-privatekey", "path": "id_rsa"},
                {"key": "ssh-publickey", "path": "authorized_keys"},
            ],
        }
        _mount(pod, {"name": "ssh-auth", "secret": keys}, folder)
        return pod


def _mount(pod, volume, path):
    pod["spec"].setdefault("volumes", []).append(volume)
    mounts = pod["spec"]["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": volume["name"], "mountPath": path})


def _object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
