"""Finds the jobs in a manifest, and hands each to the module of its kind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hangwatch.errors import UserError
from hangwatch.kubernetes import manifest
from hangwatch.kubernetes.containers import Settings
from hangwatch.kubernetes.kinds import (
    job,
    jobset,
    leaderworkerset,
    mpijob,
    pod,
    pytorchjob,
    rayjob,
    trainer,
    volcano,
)
from hangwatch.kubernetes.tree import Node
from hangwatch.kubernetes.workload import Workload, opts_out

# By kind, and then by apiVersion.
KINDS: dict[str, dict[str, Callable[[Workload], None]]] = {
    "MPIJob": {"kubeflow.org/v2beta1": mpijob.add_hangwatch},
    "PyTorchJob": {"kubeflow.org/v1": pytorchjob.add_hangwatch},
    "JobSet": {"jobset.x-k8s.io/v1alpha2": jobset.add_hangwatch},
    "Job": {"batch/v1": job.add_hangwatch, "batch.volcano.sh/v1alpha1": volcano.add_hangwatch},
    "Pod": {"v1": pod.add_hangwatch},
    "RayJob": {"ray.io/v1": rayjob.add_hangwatch},
    "LeaderWorkerSet": {"leaderworkerset.x-k8s.io/v1": leaderworkerset.add_hangwatch},
    "TrainingRuntime": {"trainer.kubeflow.org/v1alpha1": trainer.add_hangwatch},
    "ClusterTrainingRuntime": {"trainer.kubeflow.org/v1alpha1": trainer.add_hangwatch},
}
_HINTS = {
    "Job": "is neither Kubernetes' Job nor Volcano's",
    "TrainJob": "has no pods of its own, so inject the runtime that it names",
}
_MOST_OTHERS = 5  # that an error lists


@dataclass(frozen=True)
class Injection:
    text: str
    notes: Sequence[str]


def inject(text: str, settings: Settings) -> Injection:
    workloads: list[Workload] = []
    others: list[str] = []
    notes: list[str] = []

    def edit(document: Node) -> bool:
        changed = False
        for node in _objects(document):
            kind = node.get("kind", str)
            if kind not in KINDS or (
                kind == "Job" and node.get("apiVersion", str) not in KINDS[kind]
            ):
                others.append(f"line {node.line} has {f'the kind {kind!r}' if kind else 'no kind'}")
                if hint := _HINTS.get(kind):
                    others[-1] += f", which {hint}"
                    notes.append(f"{others[-1]}; it is unchanged")
                continue
            workloads.append(workload := add_hangwatch(node, settings))
            notes.extend(workload.notes)
            changed |= workload.is_changed
        return changed

    rewritten = manifest.rewrite(text, edit)
    if not workloads:
        found = "; ".join(others[:_MOST_OTHERS]) or "it is empty"
        known = ", ".join(KINDS)
        raise UserError(f"found none of the kinds that hangwatch knows ({known}): {found}")
    return Injection(rewritten, notes)


def add_hangwatch(node: Node, settings: Settings) -> Workload:
    """Edits one object, whose kind is among KINDS."""
    kind, version = node.get("kind", str), node.get("apiVersion", str)
    if version not in KINDS[kind]:
        raise node.error(f"only {kind}s of {' or '.join(KINDS[kind])} are supported", "apiVersion")
    workload = Workload(node, settings)
    if opts_out(node):
        workload.note("its annotation leaves it unwatched")
    else:
        KINDS[kind][version](workload)
    return workload


def _objects(node: Node) -> Iterator[Node]:
    if node.get("kind", str).endswith("List") and node.get("items", list):
        for item in node.child("items", list).children():
            yield from _objects(item)
    else:
        yield node
