"""Running jobs in a namespace of any cluster."""

import json
import subprocess
import uuid
from dataclasses import dataclass

from tests.harness import wait_until

from .operator import Operator


@dataclass
class Cluster:
    run: object
    kubectl_command: list
    hangwatch_image: str
    training_image: str

    def kubectl(self, *words, stdin="", check=True):
        done = self.run(*self.kubectl_command, *words, stdin=stdin, check=False)
        assert not (check and done.returncode), f"kubectl {words}:\n{done.stderr}"
        return done

    def helm(self, *words):
        done = self.run("helm", *self.kubectl_command[1:], *words, stdin="", check=False)
        assert done.returncode == 0, f"helm {words}:\n{done.stderr}"
        return done

    def has_operator(self):
        return "mpi-operator" in self.kubectl("get", "deployments", "-A", "-o=name").stdout

    def has_crd(self):
        return self.kubectl("get", "--raw=/apis/kubeflow.org/v2beta1", check=False).returncode == 0


def run_here(*command, stdin, check):
    return subprocess.run(command, input=stdin, check=check, capture_output=True, text=True)


class Namespace:
    def __init__(self, cluster, scratch):
        self.cluster = cluster
        self.name = f"hangwatch-test-{uuid.uuid4().hex[:6]}"
        self._key = scratch / "ssh-key"
        cluster.kubectl("create", "namespace", self.name)
        cluster.kubectl(
            "label", "namespace", self.name, "pod-security.kubernetes.io/enforce=baseline"
        )
        wait_until(lambda: self.list("serviceaccounts"), "the namespace's service account")

    def kubectl(self, *words, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *words, **options)

    def list(self, *what):
        return json.loads(self.kubectl("get", *what, "-o=json").stdout)["items"]

    def create(self, *objects):
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "-f-", stdin=json.dumps(items))

    def submit(self, manifest):
        """The pods are made of the MPIJob as the API server stored it."""
        self.kubectl("apply", "--validate=strict", "-f-", stdin=manifest)
        if self.cluster.has_operator():
            return
        (mpijob,) = self.list("mpijobs")
        operator = Operator(mpijob, self.name)
        run_here("ssh-keygen", "-t", "ecdsa", "-N", "", "-f", self._key, stdin="", check=True)
        keys = self._key.read_text(), self._key.with_suffix(".pub").read_text()
        self.create(*operator.supporting_objects(*keys), *operator.workers())

        def published():
            slices = self.list("endpointslices")
            endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or []]
            return sum(e["conditions"]["ready"] for e in endpoints) == len(operator.worker_names)

        wait_until(lambda: published() and self._ready(operator.worker_names), self.describe)
        self.create(operator.launcher())

    def _ready(self, names):
        return sum(pod["status"]["phase"] == "Running" for pod in self.list("pods")) == len(names)

    def launchers(self):
        pods = self.list("pods", "--selector=training.kubeflow.org/job-role=launcher")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def outcome(self):
        """Waits for the launcher's Job to end, and returns Complete or Failed."""

        def ended():
            jobs = self.list("jobs")
            states = {c["type"] for job in jobs for c in job["status"].get("conditions", [])}
            return states & {"Complete", "Failed"}

        return wait_until(ended, self.describe).pop()

    def logs(self, pod, *options):
        return self.kubectl("logs", pod["metadata"]["name"], *options, check=False).stdout

    def describe(self):
        logs = ["logs", "-l=!none", "--all-containers", "--prefix"]
        asked = [["get", "pods"], ["events", "--types=Warning"], [*logs, "--tail=40"]]
        return "\n".join(self.kubectl(*words, check=False).stdout for words in asked)

    def close(self):
        self.kubectl("delete", "mpijobs,jobs,pods", "--all", "--grace-period=1", "--wait=false")
        self.cluster.kubectl("delete", "namespace", self.name, "--wait=false")
