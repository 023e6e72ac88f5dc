"""Kubeflow's MPIJob: a launcher, which starts the ranks on workers through ssh."""

from typing import Any

from hangwatch.kubernetes.containers import Wiring, variable_from
from hangwatch.kubernetes.workload import Pod, Workload


def add_hangwatch(job: Workload) -> None:
    if not job.metadata.get("name", str):
        problem = "workers find the launcher by the job's name: use name, not generateName"
        raise job.metadata.error(problem, "generateName")
    spec = job.node.child("spec")
    roles = spec.child("mpiReplicaSpecs")
    # Workers come first, so that an anchor in the launcher stays where it was written.
    worker = Pod(roles.child("Worker").child("template"), 0) if roles.get("Worker", dict) else None
    launcher = Pod(roles.child("Launcher").child("template"), 0)
    if job.is_left_alone([launcher, worker or launcher]):
        return
    wiring = Wiring(
        job=job.name,
        host=f"{job.name}-launcher.{job.name}.$(HANGWATCH_NAMESPACE).svc",
        key=_ssh_key(job.name, spec.get("sshAuthMountPath", str)),
        variables=[variable_from("HANGWATCH_NAMESPACE", "metadata.namespace")],
        may_wrap_entry=False,
    )
    if worker:
        job.add_sidecar(worker, launcher, wiring)
    has_ranks = not worker or spec.is_on("runLauncherAsWorker")
    job.add_run(launcher, wiring, may_lead=True, has_ranks=has_ranks)
    job.reach_ranks_past_sshd(launcher)


def _ssh_key(job: str, ssh_folder: str) -> dict[str, Any]:
    # The operator makes this key anew for each job and deletes it with the job, and whoever has it
    # can already run commands on the workers. So the manifest holds no secret, and leaves none.
    secret: dict[str, Any] = {
        "secretName": f"{job}-ssh",
        "items": [{"key": "ssh-privatekey", "path": "key"}],
    }
    if ssh_folder in ("", "/root/.ssh"):
        secret["defaultMode"] = 0o600  # exactly when the operator makes its own copy private
    return {"secret": secret}
