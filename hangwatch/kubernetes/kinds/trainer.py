"""Kubeflow Trainer's runtimes: templates of a JobSet, whose image and command a TrainJob sets."""

from dataclasses import replace

from hangwatch.kubernetes.containers import label_variable
from hangwatch.kubernetes.keys import Derived, Key, OperatorsFile
from hangwatch.kubernetes.kinds.jobset import ReplicatedJob, replicated_jobs, wiring_to
from hangwatch.kubernetes.workload import Workload

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the container that trains, and of MPI's workers
_LAUNCHER = "launcher"
_SSH_KEY = OperatorsFile("mpi-ssh-auth", "id_rsa")  # in MPI's jobs of those two names
_JOB_UID = label_variable("JOB_UID", "batch.kubernetes.io/controller-uid")


def add_hangwatch(runtime: Workload) -> None:
    policy = runtime.node.inner("spec").inner("mlPolicy")
    spec = runtime.node.child("spec").child("template").child("spec")
    jobs = replicated_jobs(spec, _NODE)
    if runtime.has_hangwatch(job.pod for job in jobs):
        return
    if policy.value.get("flux") is not None:
        raise policy.error("hangwatch cannot follow ranks that Flux starts", "flux")
    trainer = next(filter(_trains, jobs), None)
    if trainer is None:
        problem = f"no job's template has the label '{_STEP_LABEL}: trainer'; add it"
        raise spec.error(problem, "replicatedJobs")
    if runtime.is_left_alone([trainer.pod]):
        return
    # Many jobs share a runtime's seed, so each adds its Job's UID. Only MPI's pods are in two Jobs,
    # and JobSet has a UID in its labels only from 0.9 on.
    is_mpi = policy.value.get("mpi") is not None
    key: Key = _SSH_KEY
    if not (is_mpi and trainer.name == _LAUNCHER):
        key = Derived(f"{runtime.derived_key().seed}$(JOB_UID)", [_JOB_UID])
    wiring = replace(
        wiring_to(trainer, "0-0", spec, key, runtime),
        is_template=True,
        is_in_any_namespace=runtime.kind == "ClusterTrainingRuntime",
    )
    if not is_mpi:
        runtime.add_run(trainer.pod, wiring, may_lead=True)
        runtime.note_shared_claim()
        return
    for job in jobs:
        if job.name == _NODE and job is not trainer:
            runtime.add_sidecar(job.pod, trainer.pod, wiring)
    has_ranks = policy.inner("mpi").is_on("runLauncherAsNode")
    runtime.add_run(trainer.pod, wiring, may_lead=True, has_ranks=has_ranks)
    runtime.reach_ranks_past_sshd(trainer.pod)


def _trains(job: ReplicatedJob) -> bool:
    labels = job.node.inner("template").inner("metadata").inner("labels")
    return bool(labels.get(_STEP_LABEL, str) == "trainer")
