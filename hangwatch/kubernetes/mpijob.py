"""What `hangwatch inject` adds to an MPIJob."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from hangwatch.errors import UserError
from hangwatch.kubernetes import containers, manifest
from hangwatch.kubernetes.containers import OUT, RUNTIME, Settings
from hangwatch.kubernetes.tree import Node

API_VERSION = "kubeflow.org/v2beta1"
_MOST_KINDS = 5  # that an error lists

# With no `command`, `args` can be wrapped only if the image's entry point runs them as a command.
_PROGRAMS = {"mpirun", "mpiexec", "mpiexec.hydra", "horovodrun", "deepspeed", "sh", "bash"}
# Open MPI 4 and 5 start each rank through this program. sshd drops the container's environment, and
# `-x` cannot be added to a command that is hidden in a script. MPICH forwards every variable.
_RANK_WRAPPER_VARIABLES = ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent")


@dataclass(frozen=True)
class Injection:
    text: str
    notes: Sequence[str]


def inject(text: str, settings: Settings) -> Injection:
    notes: list[str] = []
    kinds: list[str] = []

    def edit(document: Node) -> bool:
        kinds.append(f"line {document.line} has the kind {document.get('kind', str)!r}")
        changed = [_Job(job, settings, notes).add_hangwatch() for job in _mpijobs(document)]
        return any(changed)

    rewritten = manifest.rewrite(text, edit)
    if not notes:
        found = ", ".join(kinds[:_MOST_KINDS]) or "it is empty"
        raise UserError(f"found no MPIJob of {API_VERSION}: {found}")
    return Injection(rewritten, notes)


def _mpijobs(node: Node) -> Iterator[Node]:
    kind = node.get("kind", str)
    if kind.endswith("List") and node.get("items", list):
        for item in node.child("items", list).children():
            yield from _mpijobs(item)
    elif kind == "MPIJob":
        if node.get("apiVersion", str) != API_VERSION:
            raise node.error(f"only MPIJobs of {API_VERSION} are supported", "apiVersion")
        yield node


@dataclass
class _Job:
    job: Node
    settings: Settings
    notes: list[str]
    name: str = field(init=False)

    def __post_init__(self) -> None:
        metadata = self.job.child("metadata")
        if metadata.get("generateName", str) and not metadata.get("name", str):
            problem = "workers find the launcher by the job's name: use name, not generateName"
            raise metadata.error(problem, "generateName")
        self.name = metadata.get("name", str, required=True)

    def add_hangwatch(self) -> bool:
        spec = self.job.child("spec")
        roles = spec.child("mpiReplicaSpecs")
        # Workers come first, so that an anchor in the launcher stays where it was written.
        worker = _pod(roles, "Worker") if roles.get("Worker", dict) else None
        launcher = _pod(roles, "Launcher")
        if containers.INSTALLER in _names(launcher, "initContainers"):
            self._note("already has hangwatch, and is unchanged")
            return False
        volumes = containers.volumes(self.name, spec.get("sshAuthMountPath", str))
        if worker:
            self._add_to_worker(worker, _main(launcher), volumes)
        self._add_to_launcher(launcher, volumes, not worker or spec.is_on("runLauncherAsWorker"))
        return True

    def _add_to_worker(self, pod: Node, launcher: Node, volumes: list[dict[str, Any]]) -> None:
        self._add_runtime(pod, volumes)
        main = _main(pod)
        main.append("volumeMounts", *containers.RANK_MOUNTS)
        pod.append("initContainers", containers.sidecar(self.name, main, launcher, self.settings))
        added = []
        # The two exclude each other, and either lets the sidecar see the ranks.
        if not pod.is_on("hostPID") and not pod.is_on("shareProcessNamespace"):
            pod.put("shareProcessNamespace", True)
            added.append("shareProcessNamespace")
        if self.settings.ptrace:
            added.append("SYS_PTRACE for the sidecar, which Pod Security 'baseline' forbids")
        self._note(f"privileges added to workers: {'; '.join(added) or 'none'}")

    def _add_to_launcher(self, pod: Node, volumes: list[dict[str, Any]], has_ranks: bool) -> None:
        self._add_runtime(pod, volumes)
        main = _main(pod)
        main.prepend(
            _command_key(main), *containers.launcher_prefix(self.name, main, self.settings)
        )
        main.append("volumeMounts", *containers.ALL_MOUNTS)
        main.append("env", *containers.PLACE_VARIABLES)
        if port := self.settings.metrics_port:
            main.append("ports", {"name": "hangwatch", "containerPort": port})
        for variable in _RANK_WRAPPER_VARIABLES:
            if variable in _names(main, "env"):
                self._note(f"warning: {variable} is set; make that program run {RUNTIME}/bin/rank")
            else:
                main.append("env", {"name": variable, "value": f"{RUNTIME}/bin/rank"})
        if self.settings.ptrace and has_ranks:
            _add_ptrace(main)
            self._note("privileges added to the launcher, which holds ranks: SYS_PTRACE")
        if claim := self.settings.out_pvc:
            source = {"claimName": Quoted(claim)}
            pod.append("volumes", {"name": "hangwatch-out", "persistentVolumeClaim": source})
        else:
            pod.append("volumes", {"name": "hangwatch-out", "emptyDir": {}})
            self._note("warning: bundles vanish with the launcher; keep them with --out-pvc CLAIM")
        main.append("volumeMounts", {"name": "hangwatch-out", "mountPath": OUT})

    def _add_runtime(self, pod: Node, volumes: list[dict[str, Any]]) -> None:
        for key in ("containers", "initContainers", "volumes"):
            if taken := containers.RESERVED_NAMES.intersection(_names(pod, key)):
                raise pod.error(f"hangwatch needs the name '{min(taken)}'; rename yours", key)
        pod.append("volumes", *volumes)
        pod.append("initContainers", containers.installer(_main(pod), self.settings))

    def _note(self, text: str) -> None:
        self.notes.append(f"MPIJob {self.name}: {text}")


def _pod(roles: Node, role: str) -> Node:
    return roles.child(role).child("template").child("spec")


def _main(pod: Node) -> Node:
    """The operator runs MPI in a pod's first container."""
    return pod.child("containers", list).child(0)


def _names(node: Node, key: str) -> set[str]:
    return {str(entry.get("name")) for entry in node.get(key, list) if isinstance(entry, dict)}


def _command_key(container: Node) -> str:
    if container.get("command", list):
        return "command"
    arguments = container.get("args", list)
    if arguments and PurePosixPath(str(arguments[0])).name in _PROGRAMS:
        return "args"
    raise container.error(
        "the launcher's command is in its image, where hangwatch cannot wrap it; "
        "add 'command:' with the image's entry point"
    )


def _add_ptrace(container: Node) -> None:
    context = containers.security_context(container)
    container.put("securityContext", containers.with_ptrace(context))
