"""KubeRay's RayJob: a cluster of its own, and an entry point that is submitted to it.

The operator writes each container's command, and the cluster outlasts the job. So it is the entry
point that runs under `hangwatch run`, and hands the probe to Ray's workers.
"""

import re

from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from hangwatch.kubernetes.containers import JOB, RUNTIME, Wiring, label_variable
from hangwatch.kubernetes.workload import OWN_RUN, Pod, Workload

_DRIVER = f"{RUNTIME}/bin/driver"
# An entry point is a line for a shell. Before a word such as `cd`, no other program can stand.
_PROGRAM = re.compile(
    r"""\s*(?:\w+=[^\s;&|'"`()\\]*[ ]+)*"""  # variables
    r"(?=(?:python[\d.]*|bash|sh|uv|torchrun|[\w.-]*/[\w./-]+)(?:\s|$))",
    re.ASCII,
)
# With any of these, Ray may start the entry point on a worker.
_PLACEMENT = ("entrypointNumCpus", "entrypointNumGpus", "entrypointResources")


def add_hangwatch(job: Workload) -> None:
    spec = job.node.child("spec")
    entrypoint = spec.get("entrypoint", str)
    if spec.get("clusterSelector", dict):
        job.note("warning: it is unchanged, since it runs on a cluster that is not its own")
        return
    cluster = spec.child("rayClusterSpec")
    workers = []
    if cluster.get("workerGroupSpecs", list):
        groups = cluster.child("workerGroupSpecs", list).children()
        workers = [Pod(group.child("template"), 0) for group in groups]
    head = Pod(cluster.child("headGroupSpec").child("template"), 0)
    if job.is_left_alone([head, *workers]):
        return
    if re.search(OWN_RUN, entrypoint):
        job.note("already has hangwatch, and is unchanged")
        return
    if not (watched := watched_entrypoint(entrypoint)):
        job.note("warning: it is unchanged; begin its entrypoint with python, bash or a path")
        return
    variables = [label_variable(JOB, "ray.io/cluster")]
    wiring = Wiring(f"$({JOB})", "", job.derived_key(), variables, has_agents=False)
    is_placed = any(spec.value.get(field) for field in _PLACEMENT)
    job.add_driver(head, wiring, may_lead=True)
    for worker in workers:
        job.add_driver(worker, wiring, may_lead=is_placed)
    if is_placed:
        job.note_shared_claim()
    spec.put("entrypoint", Quoted(watched))


def watched_entrypoint(entrypoint: str) -> str:
    """Returns it with bin/driver before its first program, or nothing if that is not safe."""
    if not (found := _PROGRAM.match(entrypoint)):
        return ""
    return f"{found[0]}{_DRIVER} {entrypoint[found.end() :]}"


def is_watched(entrypoint: str) -> bool:
    return _DRIVER in entrypoint
