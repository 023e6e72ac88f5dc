"""One object that `inject` edits, and the edits that all kinds make to their pods."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import Any

from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from hangwatch.kubernetes import containers, keys
from hangwatch.kubernetes.containers import OUT, RUNTIME, Settings, Wiring
from hangwatch.kubernetes.tree import Node

OPT_OUT_ANNOTATION = "hangwatch/inject"
_DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
# With no `command`, `args` can be wrapped only if the image's entry point runs them as a command.
_PROGRAMS = {"mpirun", "mpiexec", "mpiexec.hydra", "horovodrun", "deepspeed", "sh", "bash"}
# Open MPI 4 and 5 start each rank through this program. sshd drops the container's environment, and
# `-x` cannot be added to a command that is hidden in a script. MPICH forwards every variable.
RANK_WRAPPER_VARIABLES = ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent")
_MPI_LAUNCHER = r"\b(?:mpirun|mpiexec|horovodrun|deepspeed)\b"
OWN_RUN = r"\bhangwatch\s+run\b"
_OWNER = "HANGWATCH_OWNER"
_NO_OBJECTION = {"", "true", "yes", "y", "on", "1", "enabled"}


def opts_out(holder: Node) -> bool:
    """Takes any doubt for a no, since a job that is watched may be ended.

    A label counts too, since that is what the same name is on a namespace.
    """
    metadata = holder.inner("metadata")
    said = (metadata.inner(key).value.get(OPT_OUT_ANNOTATION) for key in ("annotations", "labels"))
    return any(str(each).strip().lower() not in _NO_OBJECTION for each in said if each is not None)


def _has_gpus(container: Node) -> bool:
    limits = container.inner("resources").get("limits", dict)
    return any(re.search("/(gpu|mig-)", str(name)) and str(limits[name]) != "0" for name in limits)


class Pod:
    """A pod template, and the container in which it trains."""

    def __init__(self, template: Node, container: str | int = "") -> None:
        """Takes the container's place or name.

        With no such name, it is the one that is named for kubectl, or else the first with GPUs.
        """
        self.template, self.spec = template, template.child("spec")
        self.opts_out = opts_out(template)
        annotations = template.inner("metadata").inner("annotations")
        entries = self.spec.child("containers", list)
        if isinstance(container, str):
            names = [entries.get(at, dict).get("name") for at in range(len(entries.value))]
            with_gpus = (name for at, name in enumerate(names) if _has_gpus(entries.inner(at)))
            wanted = container, annotations.get(_DEFAULT_CONTAINER_ANNOTATION, str), *with_gpus
            container = next((names.index(name) for name in wanted if name in names), 0)
        self.main = entries.child(container)

    @property
    def has_hangwatch(self) -> bool:
        return containers.INSTALLER in self.spec.names("initContainers") or self.mentions(OWN_RUN)

    @property
    def shares_processes(self) -> bool:
        return self.spec.is_on("hostPID") or self.spec.is_on("shareProcessNamespace")

    def mentions(self, pattern: str) -> bool:
        words = [*self.main.get("command", list), *self.main.get("args", list)]
        return bool(re.search(pattern, " ".join(map(str, words))))


def launchers_and_servers(pods: Collection[Pod]) -> tuple[list[Pod], list[Pod]]:
    """Returns the pods that start ranks through ssh, and those that only run sshd for them."""
    launchers = [pod for pod in pods if pod.mentions(_MPI_LAUNCHER)]
    servers = [pod for pod in pods if pod.mentions(r"\bsshd\b") and pod not in launchers]
    if len(servers) in (0, len(pods)):
        return [], []
    return launchers, servers


class Workload:
    def __init__(self, node: Node, settings: Settings) -> None:
        self.node, self.settings = node, settings
        self.kind = node.get("kind", str)
        self.metadata = node.child("metadata")
        prefix = self.metadata.get("generateName", str)
        self.name = self.metadata.get("name", str, required=not prefix) or prefix
        self.notes: list[str] = []
        self.changed_pods: list[Pod] = []

    @property
    def is_changed(self) -> bool:
        return bool(self.changed_pods)

    def note(self, text: str) -> None:
        if (note := f"{self.kind} {self.name}: {text}") not in self.notes:
            self.notes.append(note)

    def has_hangwatch(self, pods: Iterable[Pod]) -> bool:
        found = any(pod.has_hangwatch for pod in pods)
        if found:
            self.note("already has hangwatch, and is unchanged")
        return found

    def is_left_alone(self, pods: Collection[Pod]) -> bool:
        """Decides for pods that are watched together or not at all."""
        if any(pod.opts_out for pod in pods):
            self.note("its annotation leaves it unwatched")
            return True
        return self.has_hangwatch(pods)

    def derived_key(self) -> keys.Derived:
        return keys.Derived(self.settings.seed or keys.seed_of(f"{self.kind}/{self.name}"))

    def add_sidecar(self, pod: Pod, launcher: Pod, wiring: Wiring) -> None:
        """Watches the ranks that a launcher in another pod starts in this one."""
        self._add_runtime(pod, wiring)
        pod.main.append("volumeMounts", *containers.RANK_MOUNTS)
        sidecar = containers.sidecar(wiring, pod.main, launcher.main, self.settings)
        pod.spec.append("initContainers", sidecar)
        added = []
        # The two exclude each other, and either lets the sidecar see the ranks.
        if not pod.shares_processes:
            pod.spec.put("shareProcessNamespace", True)
            added.append("shareProcessNamespace")
        if self.settings.ptrace:
            added.append("SYS_PTRACE for the sidecar, which Pod Security 'baseline' forbids")
        self.note(f"privileges added to workers: {'; '.join(added) or 'none'}")

    def add_run(self, pod: Pod, wiring: Wiring, *, may_lead: bool, has_ranks: bool = True) -> None:
        """Puts the pod's command under `hangwatch run`."""
        prefix = containers.launcher_prefix(wiring, pod.main, self.settings, may_lead)
        self._ready_for_run(pod, wiring, self._wrap(pod, prefix, wiring), may_lead, has_ranks)

    def add_driver(self, pod: Pod, wiring: Wiring, *, may_lead: bool) -> None:
        """Leaves the pod's command as it is, and lets bin/driver start `hangwatch run` later."""
        prefix = containers.launcher_prefix(wiring, pod.main, self.settings, may_lead)
        self._ready_for_run(pod, wiring, [containers.wrapper_variable(prefix)], may_lead, True)

    def _ready_for_run(
        self,
        pod: Pod,
        wiring: Wiring,
        wrapping: list[dict[str, Any]],
        may_lead: bool,
        has_ranks: bool,
    ) -> None:
        main = pod.main
        self._add_runtime(pod, wiring)
        variables = [*containers.PLACE_VARIABLES]
        variables += containers.meeting_variables(wiring, self.settings, may_lead)
        if may_lead:
            variables += containers.secret_variables(wiring, self.settings)
        variables += wrapping
        if taken := main.names("env") & {variable["name"] for variable in variables}:
            raise main.error(f"hangwatch needs the variable {min(taken)}; remove yours", "env")
        main.append("volumeMounts", *containers.all_mounts(wiring, self.settings))
        main.append("env", *variables)
        self._add_sites_variables(main, wiring)
        if may_lead:
            self._add_metrics_port(pod)
        if self.settings.ptrace and has_ranks:
            context = containers.security_context(main)
            main.put("securityContext", containers.with_ptrace(context))
            whom = "the containers that hold"
            if wiring.host and not wiring.leader:
                whom = "the launcher, which holds"
            self.note(f"privileges added to {whom} ranks: SYS_PTRACE")
        self._add_out(pod, may_lead)

    def _add_sites_variables(self, main: Node, wiring: Wiring) -> None:
        values = dict(self.settings.variables)
        if self.settings.owner and not wiring.is_template:  # whose jobs are other users'
            values[_OWNER] = self.settings.owner
            main.put("env", [each for each in main.get("env", list) if each.get("name") != _OWNER])
        for name, text in values.items():
            if name not in main.names("env"):
                main.append("env", containers.text_variable(name, text))

    def _add_metrics_port(self, pod: Pod) -> None:
        if not (port := self.settings.metrics_port):
            return
        if str(port) in pod.main.names("ports", "containerPort"):
            raise pod.main.error(f"the job has the port {port}; choose another --metrics-port")
        # In the node's network it would be a hostPort, and keep a second job off the node.
        if not pod.spec.is_on("hostNetwork"):
            pod.main.append("ports", {"name": "hangwatch", "containerPort": port})

    def reach_ranks_past_sshd(self, launcher: Pod) -> None:
        for variable in RANK_WRAPPER_VARIABLES:
            if variable in launcher.main.names("env"):
                self.note(f"warning: {variable} is set; make that program run {RUNTIME}/bin/rank")
            else:
                launcher.main.append("env", {"name": variable, "value": f"{RUNTIME}/bin/rank"})

    def note_shared_claim(self) -> None:
        if claim := self.settings.out_pvc:
            self.note(f"pods on several nodes will mount {claim}, so it must be ReadWriteMany")

    def _wrap(self, pod: Pod, prefix: list[str], wiring: Wiring) -> list[dict[str, Any]]:
        """Puts `prefix` before the command, or returns variables that do so as the pod starts."""
        main = pod.main
        is_written = bool(main.get("command", list))
        if wiring.may_wrap_entry and not pod.shares_processes:
            if wiring.is_template or not is_written:
                self.note("the command is wrapped as the pod starts, if its program uses glibc")
                return containers.entry_variables(prefix)
        elif wiring.is_template and is_written:
            self.note("warning: in a shared PID namespace, a TrainJob's own command is not watched")
        arguments = main.get("args", list)
        if not (is_written or (arguments and PurePosixPath(str(arguments[0])).name in _PROGRAMS)):
            raise main.error(
                "the container's command is in its image, where hangwatch cannot wrap it; "
                "add 'command:' with the image's entry point"
            )
        main.prepend("command" if is_written else "args", *prefix)
        return []

    def _add_out(self, pod: Pod, may_lead: bool) -> None:
        source: dict[str, Any] = {"emptyDir": {}}
        if may_lead and self.settings.out_pvc:
            source = {"persistentVolumeClaim": {"claimName": Quoted(self.settings.out_pvc)}}
        elif may_lead and not self.settings.is_for_every_job:
            self.note("warning: bundles vanish with their pod; keep them with --out-pvc CLAIM")
        pod.spec.append("volumes", {"name": "hangwatch-out", **source})
        pod.main.append("volumeMounts", {"name": "hangwatch-out", "mountPath": OUT})

    def _add_runtime(self, pod: Pod, wiring: Wiring) -> None:
        for key in ("containers", "initContainers", "volumes"):
            if taken := containers.RESERVED_NAMES.intersection(pod.spec.names(key)):
                raise pod.spec.error(f"hangwatch needs the name '{min(taken)}'; rename yours", key)
        if taken := containers.MOUNT_PATHS.intersection(
            pod.main.names("volumeMounts", "mountPath")
        ):
            raise pod.main.error(f"hangwatch needs {min(taken)}; mount yours elsewhere")
        pod.spec.append("volumes", *containers.volumes(wiring, self.settings))
        pod.spec.append("initContainers", containers.installer(wiring, pod.main, self.settings))
        self.changed_pods.append(pod)
