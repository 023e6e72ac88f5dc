"""Volcano's Job: several tasks, whose pods have names in DNS if the plugin `svc` is on."""

from dataclasses import dataclass

from hangwatch.kubernetes.containers import (
    INDEX,
    JOB,
    Wiring,
    alone,
    label_variable,
    variable_from,
)
from hangwatch.kubernetes.tree import Node
from hangwatch.kubernetes.workload import Pod, Workload, launchers_and_servers

_NAMING_PLUGINS = {"svc", "mpi", "pytorch", "tensorflow", "ray"}  # the others bring `svc` along
_FIRST_TASKS = {"master", "chief", "head"}  # as those plugins name them
_NAME = label_variable(JOB, "volcano.sh/job-name")
_INDEX = variable_from(INDEX, "metadata.annotations['volcano.sh/task-index']")


@dataclass(frozen=True)
class _Task:
    name: str
    size: int
    pod: Pod


def add_hangwatch(job: Workload) -> None:
    spec = job.node.child("spec")
    tasks = _tasks(spec)
    if job.has_hangwatch(task.pod for task in tasks):
        return
    watched = [task for task in tasks if not task.pod.opts_out]
    if not watched:
        job.note("its annotations leave it unwatched")
    elif _NAMING_PLUGINS.intersection(spec.get("plugins", dict)):
        _add_together(job, watched)
    else:
        _add_apart(job, watched)


def _tasks(spec: Node) -> list[_Task]:
    entries = spec.child("tasks", list)
    found = []
    for at in reversed(range(len(entries.value))):  # so that an anchor stays where it was written
        task = entries.child(at)
        name = task.get("name", str) or f"default{at}"
        found.append(_Task(name, task.number("replicas", 0), Pod(task.child("template"))))
    return found[::-1]


def _add_apart(job: Workload, tasks: list[_Task]) -> None:
    for task in tasks:
        job.add_run(task.pod, alone(f"$({JOB})", _NAME), may_lead=True)
    if sum(task.size for task in tasks) > 1:
        job.note(
            "warning: each pod is watched as a job of its own. If they train together, add the "
            "plugin svc"
        )
        job.note_shared_claim()


def _add_together(job: Workload, tasks: list[_Task]) -> None:
    launchers, servers = launchers_and_servers([task.pod for task in tasks])
    wrapped = [task for task in tasks if task.pod not in servers]
    candidates = [task for task in tasks if task.pod in launchers] or wrapped
    # A small task may be a helper that ends early, and the coordinator would end with it.
    leader = max(candidates, key=lambda task: (task.size > 0, task.name in _FIRST_TASKS, task.size))
    hostname = leader.pod.spec.get("hostname", str) or f"$({JOB})-{leader.name}-0"
    subdomain = leader.pod.spec.get("subdomain", str) or f"$({JOB})"
    wiring = Wiring(f"$({JOB})", f"{hostname}.{subdomain}", job.derived_key(), [_NAME, _INDEX], "0")
    for pod in servers:
        job.add_sidecar(pod, leader.pod, wiring)
    for task in wrapped:
        job.add_run(task.pod, wiring, may_lead=task is leader)
    if servers:
        job.reach_ranks_past_sshd(leader.pod)
    if leader.size > 1:
        job.note_shared_claim()
    job.note(f"verdicts come from {leader.name}-0")
