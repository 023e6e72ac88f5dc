"""A Job. If it is indexed, a subdomain and a headless Service give its pods names in DNS."""

from hangwatch.kubernetes.containers import (
    COMPLETION_INDEX,
    INDEX,
    JOB,
    POD_NAME,
    Wiring,
    alone,
    label_variable,
    variable_from,
)
from hangwatch.kubernetes.tree import Node
from hangwatch.kubernetes.workload import Pod, Workload

_NAME = label_variable(JOB, "batch.kubernetes.io/job-name")


def add_hangwatch(job: Workload) -> None:
    spec = job.node.child("spec")
    pod = Pod(spec.child("template"))
    if job.is_left_alone([pod]):
        return
    if spec.get("completionMode", str) == "Indexed":
        job.add_run(pod, _indexed(job, spec, pod), may_lead=True)
    else:
        job.add_run(pod, _plain(spec), may_lead=True)
    if spec.number("parallelism", 1) > 1:
        job.note_shared_claim()


def _plain(spec: Node) -> Wiring:
    if spec.is_on("manualSelector"):  # its pods have no label with its name
        return alone(POD_NAME)
    return alone(f"$({JOB})", _NAME)


def _indexed(job: Workload, spec: Node, pod: Pod) -> Wiring:
    if spec.is_on("manualSelector"):
        problem = "with manualSelector the pods lack the labels that hangwatch needs; remove it"
        raise spec.error(problem, "manualSelector")
    subdomain = pod.spec.get("subdomain", str)
    at_once = spec.number("parallelism", 1)
    is_one_job = bool(subdomain) and at_once >= spec.number("completions", at_once)
    if not is_one_job and spec.number("completions", at_once) > 1:
        job.note(
            "warning: each pod is watched as a job of its own. If they train together, give them "
            "a subdomain with a headless Service, and a parallelism that equals completions"
        )
    return Wiring(
        job=f"$({JOB})",
        host=f"$({JOB})-0.{subdomain}" if is_one_job else "127.0.0.1",
        key=job.derived_key(),
        variables=[_NAME, variable_from(INDEX, COMPLETION_INDEX)],
        leader="0",
    )
