"""Kubeflow's PyTorchJob: an optional master and workers, each with a Service of its pod's name."""

from hangwatch.kubernetes.containers import INDEX, JOB, Wiring, label_variable
from hangwatch.kubernetes.workload import Pod, Workload


def add_hangwatch(job: Workload) -> None:
    specs = job.node.child("spec").child("pytorchReplicaSpecs")
    # The operator takes these names in any case. The last role is copied first, so that an anchor
    # stays where it was written.
    roles = {str(name).lower(): specs.child(name) for name in reversed(list(specs.value))}
    if not roles.keys() <= {"master", "worker"}:
        raise specs.error(f"{specs.path} may hold only Master and Worker")
    pods = {name: Pod(role.child("template"), "pytorch") for name, role in roles.items()}
    if job.is_left_alone(pods.values()):
        return
    first = "master" if "master" in pods else "worker"
    wiring = Wiring(
        job=f"$({JOB})",
        host=f"$({JOB})-{first}-0",
        key=job.derived_key(),
        variables=[
            label_variable(JOB, "training.kubeflow.org/job-name"),
            label_variable(INDEX, "training.kubeflow.org/replica-index"),
        ],
        leader="0",
    )
    for name, pod in pods.items():
        job.add_run(pod, wiring, may_lead=name == first)
        if roles[name].get("restartPolicy", str) == "ExitCode" and job.settings.ends_hangs:
            job.note("warning: under 'restartPolicy: ExitCode', a hang's status 124 fails the job")
    if first == "worker":
        job.note_shared_claim()
