"""A JobSet: several indexed Jobs whose pods share one subdomain."""

from collections.abc import Sequence
from dataclasses import dataclass

from hangwatch.kubernetes.containers import (
    COMPLETION_INDEX,
    INDEX,
    JOB,
    Wiring,
    label_variable,
    variable_from,
)
from hangwatch.kubernetes.keys import Key
from hangwatch.kubernetes.tree import Node
from hangwatch.kubernetes.workload import Pod, Workload, launchers_and_servers, opts_out

_VARIABLES = (
    label_variable(JOB, "jobset.sigs.k8s.io/jobset-name"),
    label_variable("HANGWATCH_JOB_INDEX", "jobset.sigs.k8s.io/job-index"),
    variable_from("HANGWATCH_POD_INDEX", COMPLETION_INDEX),
    {"name": INDEX, "value": "$(HANGWATCH_JOB_INDEX)-$(HANGWATCH_POD_INDEX)"},
)


@dataclass(frozen=True, eq=False)
class ReplicatedJob:
    name: str
    node: Node
    spec: Node  # of each of its Jobs
    pod: Pod

    @property
    def size(self) -> int:
        return self.node.number("replicas", 1) * self.spec.number("parallelism", 1)

    @property
    def is_indexed(self) -> bool:
        return bool(self.spec.get("completionMode", str) != "NonIndexed")


def replicated_jobs(spec: Node, container: str = "") -> list[ReplicatedJob]:
    entries = spec.child("replicatedJobs", list)
    found = []
    for at in reversed(range(len(entries.value))):  # so that an anchor stays where it was written
        node = entries.child(at)
        job = node.child("template").child("spec")
        name = node.get("name", str, required=True)
        pod = Pod(job.child("template"), container)
        pod.opts_out |= opts_out(node.inner("template"))
        found.append(ReplicatedJob(name, node, job, pod))
    return found[::-1]


def wiring_to(
    leader: ReplicatedJob, place: str, spec: Node, key: Key, workload: Workload
) -> Wiring:
    """Returns the way to one pod of `leader`. `place` is its Job's index, a dash, and its own."""
    network = spec.inner("network")
    subdomain = network.get("subdomain", str) or f"$({JOB})"
    if network.is_off("enableDNSHostnames"):
        subdomain = leader.pod.spec.get("subdomain", str)
    host = f"$({JOB})-{leader.name}-{place}.{subdomain}"
    if not (subdomain and leader.is_indexed):
        host = "127.0.0.1"
        workload.note(
            f"warning: the pods of {leader.name} have no names in DNS, so each pod is watched as a "
            "job of its own; they need enableDNSHostnames and 'completionMode: Indexed'"
        )
    return Wiring(f"$({JOB})", host, key, _VARIABLES, leader=place)


def add_hangwatch(jobset: Workload) -> None:
    spec = jobset.node.child("spec")
    jobs = replicated_jobs(spec)
    if jobset.has_hangwatch(job.pod for job in jobs):
        return
    watched = [job for job in jobs if not job.pod.opts_out]
    if not watched:
        jobset.note("its annotations leave it unwatched")
        return
    key = jobset.derived_key()
    for stage in _stages(jobs):
        if members := [job for job in stage if job in watched]:
            _add_to_stage(jobset, spec, members, key)


def _stages(jobs: Sequence[ReplicatedJob]) -> list[list[ReplicatedJob]]:
    """Groups the jobs that run at the same time: those that wait for the same ones to complete."""
    after: dict[str, frozenset[str]] = {}
    stages: dict[frozenset[str], list[ReplicatedJob]] = {}
    for job in jobs:  # each may depend only on those above it
        earlier: set[str] = set()
        if job.node.get("dependsOn", list):
            for need in job.node.child("dependsOn", list).children():
                name = need.get("name", str)
                earlier |= after.get(name, set())
                if need.get("status", str) == "Complete":
                    earlier.add(name)
        after[job.name] = frozenset(earlier)
        stages.setdefault(after[job.name], []).append(job)
    return list(stages.values())


def _add_to_stage(jobset: Workload, spec: Node, jobs: list[ReplicatedJob], key: Key) -> None:
    launchers, servers = launchers_and_servers([job.pod for job in jobs])
    wrapped = [job for job in jobs if job.pod not in servers]
    candidates = [job for job in jobs if job.pod in launchers] or wrapped
    leader, place = _leader(candidates, spec.inner("coordinator"))
    wiring = wiring_to(leader, place, spec, key, jobset)
    for pod in servers:
        jobset.add_sidecar(pod, leader.pod, wiring)
    for job in wrapped:
        leads = job is leader or wiring.host == "127.0.0.1"
        jobset.add_run(job.pod, wiring, may_lead=leads)
    if servers:
        jobset.reach_ranks_past_sshd(leader.pod)
    if leader.size > 1:
        jobset.note_shared_claim()
    names = ", ".join(job.name for job in jobs)
    jobset.note(f"watching {names}; verdicts come from {leader.name}-{place}")


def _leader(jobs: list[ReplicatedJob], named: Node) -> tuple[ReplicatedJob, str]:
    """Returns the JobSet's own coordinator if it is among these, or the largest's first pod."""
    for job in jobs:
        if job.name == named.get("replicatedJob", str):
            return job, f"{named.number('jobIndex', 0)}-{named.number('podIndex', 0)}"
    # A small job may be a helper that ends early, and the coordinator would end with it.
    return max(jobs, key=lambda job: (job.is_indexed and job.size > 0, job.size)), "0-0"
