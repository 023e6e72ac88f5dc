"""The containers, volumes and command lines that hangwatch brings to a pod."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from hangwatch.kubernetes.keys import NAMESPACE_SECRET, Derived, Key, OperatorsFile
from hangwatch.kubernetes.quantities import amount
from hangwatch.kubernetes.tree import Node
from hangwatch.rpc.address import DEFAULT_PORT

INSTALLER = "hangwatch-install"
RESERVED_NAMES = frozenset(
    {"hangwatch", INSTALLER, "hangwatch-logs", "hangwatch-out", "hangwatch-secret"}
)
RUNTIME = "/hangwatch/runtime"
LAUNCHER = f"{RUNTIME}/bin/launcher"
OUT = "/hangwatch/out"
_LOGS = "/hangwatch/logs"
_SECRET = "/hangwatch/secret"
KEY_FILE = f"{_SECRET}/key"
MOUNT_PATHS = frozenset({RUNTIME, OUT, _LOGS, _SECRET, KEY_FILE})

_RUNTIME_MOUNT = {"name": "hangwatch", "mountPath": RUNTIME}
_SECRET_MOUNT = {"name": "hangwatch-secret", "mountPath": _SECRET}
RANK_MOUNTS = (_RUNTIME_MOUNT, {"name": "hangwatch-logs", "mountPath": _LOGS})

LEAST_MEMORY = 512 << 20  # for hangwatch's processes, or for the files that are being copied
# Short of memory or disk, it copies only what starts the job unwatched. A LimitRange may have set
# its limit, which is known only in the pod.
_INSTALL = (
    f'cd /opt/hangwatch; to={RUNTIME}; ! [ "$MEMORY" -lt {LEAST_MEMORY // 2} ] && cp -R . $to || '
    "{ rm -rf $to/*; mkdir $to/lib; cp -R bin $to; cp lib/exact_exec.sh lib/wrap_entry.so $to/lib;}"
)
_MEMORY = {"name": "MEMORY", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}
_SHARED_RESOURCES = ("cpu", "memory", "ephemeral-storage")

JOB, INDEX = "HANGWATCH_JOB", "HANGWATCH_INDEX"  # variables of a pod
COMPLETION_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def variable_from(name: str, field: str) -> dict[str, Any]:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}


def label_variable(name: str, label: str) -> dict[str, Any]:
    return variable_from(name, f"metadata.labels['{label}']")


POD_NAME = "$(HANGWATCH_POD)"
PLACE_VARIABLES = (
    variable_from("HANGWATCH_POD", "metadata.name"),
    variable_from("HANGWATCH_NODE", "spec.nodeName"),
)


SecretKey = tuple[str, str]  # a Secret's name, and one of its keys


@dataclass(frozen=True)
class Settings:
    """What `inject` or the webhook was asked for."""

    image: str
    port: int = DEFAULT_PORT
    metrics_port: int | None = None
    out_pvc: str = ""
    ptrace: bool = False
    run_options: Sequence[str] = ()
    # Those of them that are the site's, each with the variable by which a container overrides it.
    defaults: Mapping[str, str] = field(default_factory=dict)
    ends_hangs: bool = False
    secret: SecretKey | None = None  # in place of the key that the job's kind gives
    secret_variables: Mapping[str, SecretKey] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)  # unless the container has its own
    owner: str = ""
    seed: str = ""  # of a derived key; by default it is made from the user's own key
    is_for_every_job: bool = False  # its owner has not asked, nor made the Secrets that are named


@dataclass(frozen=True)
class Wiring:
    """How a job's pods find and trust each other. Its text may name `variables`, as $(NAME)."""

    job: str
    host: str  # the coordinator's; empty if `run` finds its own way
    key: Key | None  # None for a pod that is a whole job
    variables: Sequence[dict[str, Any]]
    leader: str = ""  # the INDEX of the pod that leads; empty if only one pod has a `run`
    may_wrap_entry: bool = True
    is_template: bool = False  # the command and the resources are yet to be set
    is_in_any_namespace: bool = False
    has_agents: bool = True  # in each pod; otherwise the first rank there starts one


def alone(job: str, *variables: dict[str, Any]) -> Wiring:
    """Returns the wiring of a pod that is watched by itself, and so needs no port and no key."""
    return Wiring(job, "", None, variables)


def _key(wiring: Wiring, settings: Settings) -> Key | None:
    if not settings.secret or wiring.key is None:
        return wiring.key
    name, entry = map(Quoted, settings.secret)
    secret = {"secretName": name, "items": [{"key": entry, "path": "key"}]}
    return {"secret": secret | _optional(wiring, settings)}


def volumes(wiring: Wiring, settings: Settings) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [
        {"name": "hangwatch", "emptyDir": {}},
        {"name": "hangwatch-logs", "emptyDir": {"medium": "Memory"}},
    ]
    key = _key(wiring, settings)
    if isinstance(key, Derived):
        found.append({"name": "hangwatch-secret", "emptyDir": {"medium": "Memory"}})
    elif isinstance(key, dict):
        found.append({"name": "hangwatch-secret", **key})
    return found


def all_mounts(wiring: Wiring, settings: Settings) -> list[dict[str, Any]]:
    key, mount = _key(wiring, settings), _SECRET_MOUNT
    if key is None:
        return list(RANK_MOUNTS)
    if isinstance(key, OperatorsFile):
        mount = {"name": key.volume, "mountPath": KEY_FILE, "subPath": key.path}
    return [*RANK_MOUNTS, {**mount, "readOnly": True}]


def _optional(wiring: Wiring, settings: Settings) -> dict[str, bool]:
    """Lets a pod start in a namespace that lacks a Secret."""
    return {"optional": True} if wiring.is_in_any_namespace or settings.is_for_every_job else {}


def secret_variables(wiring: Wiring, settings: Settings) -> list[dict[str, Any]]:
    references = {
        variable: {"name": Quoted(name), "key": Quoted(key), **_optional(wiring, settings)}
        for variable, (name, key) in settings.secret_variables.items()
    }
    return [{"name": name, "valueFrom": {"secretKeyRef": to}} for name, to in references.items()]


def text_variable(name: str, text: str) -> dict[str, Any]:
    return {"name": name, "value": _as_text(text)}


def _as_text(text: str) -> Any:
    return Quoted(text.replace("$", "$$"))  # Kubernetes expands $(NAME), and turns $$ into $


def meeting_variables(wiring: Wiring, settings: Settings, may_lead: bool) -> list[dict[str, Any]]:
    """Returns the variables by which one `run` a pod finds the others. bin/launcher reads them."""
    if not wiring.host:
        return list(wiring.variables)
    if not wiring.leader:
        return []
    values = {"HANGWATCH_COORDINATOR": f"{wiring.host}:{settings.port}"}
    if may_lead:
        values["HANGWATCH_LEADER"] = wiring.leader
    plain = [{"name": name, "value": Quoted(value)} for name, value in values.items()]
    return [*wiring.variables, *plain]


def wrapper_variable(prefix: Sequence[str]) -> dict[str, Any]:
    return {"name": "HANGWATCH_WRAPPER", "value": Quoted(f'exec {shlex.join(prefix)} "$@"')}


def entry_variables(prefix: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the variables that have wrap_entry.c put `prefix` before the container's command."""
    return [{"name": "LD_AUDIT", "value": f"{RUNTIME}/lib/wrap_entry.so"}, wrapper_variable(prefix)]


def installer(wiring: Wiring, main: Node, settings: Settings) -> dict[str, Any]:
    """Returns the container that copies hangwatch into the pod, which it can do as any user.

    Clusters differ in the users and seccomp profiles that they allow or demand. So it asks for
    those of the training container, and a policy that admits that one admits both.
    """
    context = security_context(main)
    shared = ("runAsUser", "runAsNonRoot", "seccompProfile")
    container = {
        "name": INSTALLER,
        "image": Quoted(settings.image),
        # For the tag `latest`, the default would have every pod wait for the registry.
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", Quoted(_INSTALL)],
        "env": [_MEMORY],
        "volumeMounts": [_RUNTIME_MOUNT],
        "resources": _installers_resources(main, wiring),
        "securityContext": {
            **{name: context[name] for name in shared if name in context},
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    if isinstance(key := _key(wiring, settings), Derived):
        script = f'echo "$SEED$KEY" | sha256sum >{KEY_FILE}; {_INSTALL}'
        secret = {"name": NAMESPACE_SECRET, "key": "key", "optional": True}
        container["command"] = ["sh", "-c", Quoted(script)]
        container["volumeMounts"] = [_RUNTIME_MOUNT, _SECRET_MOUNT]
        container["env"] = [
            _MEMORY,
            *key.variables,
            {"name": "SEED", "value": Quoted(key.seed)},
            {"name": "KEY", "valueFrom": {"secretKeyRef": secret}},
        ]
    return container


def sidecar(wiring: Wiring, main: Node, launcher: Node, settings: Settings) -> dict[str, Any]:
    """Returns the agent's container, which runs in the training image.

    There it has the ranks' user and group, whatever the image's defaults are, which is what lets it
    take stacks with no capability. It also finds the same source files and libraries.
    """
    # The kernel refuses a tracer that has fewer capabilities than its target.
    context = security_context(main)
    # ssh logs in as the launcher's user, whoever runs sshd.
    login = launcher.get("securityContext", dict).get("runAsUser")
    if login is not None and login != context.get("runAsUser"):
        context["runAsUser"] = login
        context.pop("runAsGroup", None)
    if context.pop("privileged", False):
        context["capabilities"] = {"add": ["ALL"]}
    container = {
        "name": "hangwatch",
        "image": main.get("image", str, required=True),
        "imagePullPolicy": main.get("imagePullPolicy", str),
        "restartPolicy": "Always",
        "command": [
            f"{RUNTIME}/bin/sidecar",
            f"--coordinator={wiring.host}:{settings.port}",
            *_shared_options(wiring),
            "--verdict-file=/dev/termination-log",
        ],
        "env": [
            *PLACE_VARIABLES,
            *wiring.variables,
            # CUDA images ask for all of a node's GPUs, other tenants' too.
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
        ],
        "volumeMounts": all_mounts(wiring, settings),
        "resources": _resources(main, wiring),
        "securityContext": with_ptrace(context) if settings.ptrace else context,
    }
    return {key: value for key, value in container.items() if value}


def launcher_prefix(wiring: Wiring, main: Node, settings: Settings, may_lead: bool) -> list[str]:
    message = main.get("terminationMessagePath", str) or "/dev/termination-log"
    metrics_port = settings.metrics_port if may_lead else None
    own = main.names("env")
    return [
        LAUNCHER,
        *([Quoted(f"--listen=:{settings.port}")] if wiring.key else []),
        *_shared_options(wiring),
        f"--out={OUT}",
        f"--verdict-file={message}",
        *([Quoted(f"--metrics=:{metrics_port}")] if metrics_port else []),
        *(_as_text(one) for one in settings.run_options if settings.defaults.get(one) not in own),
        Quoted("--"),
    ]


def security_context(container: Node) -> dict[str, Any]:
    context = container.inner("securityContext")
    context.inner("capabilities").get("add", list)  # refuses another shape
    return dict(context.value)


def with_ptrace(context: Mapping[str, Any]) -> dict[str, Any]:
    capabilities = context.get("capabilities") or {}
    others = [name for name in capabilities.get("add") or [] if name != "SYS_PTRACE"]
    return {**context, "capabilities": {**capabilities, "add": [*others, "SYS_PTRACE"]}}


def _shared_options(wiring: Wiring) -> list[str]:
    options = [f"--job-id={wiring.job}"]
    if wiring.key:
        options.append(f"--secret-file={KEY_FILE}")
    if wiring.has_agents:
        options.append(f"--logs={_LOGS}")
    return options


def _installers_resources(main: Node, wiring: Wiring) -> dict[str, Any]:
    """Returns the training container's own, since the two never run at once.

    The pod then takes as much of a quota as before, keeps its class, and suits the same LimitRange.
    """
    own = main.inner("resources")
    limits, requests = own.inner("limits"), own.inner("requests")
    if wiring.is_template or 0 < amount(limits, "memory") < LEAST_MEMORY:
        return _resources(main, wiring)
    asked = {"requests": {**limits.value, **requests.value}, "limits": limits.value}
    found = {
        part: {name: values[name] for name in _SHARED_RESOURCES if name in values}
        for part, values in asked.items()
    }
    cores = amount(limits, "cpu")
    if cores and cores % 1 == 0 and amount(requests, "cpu") in (0, cores):
        # Whole cores would be pinned with no regard to the GPUs, and the job would inherit them.
        found["requests"]["cpu"] = found["limits"]["cpu"] = f"{int(cores) * 1000 - 1}m"
    return {part: values for part, values in found.items() if values}


def _resources(main: Node, wiring: Wiring) -> dict[str, Any]:
    """Returns requests and limits that are just enough for hangwatch.

    Limits are always set, since a namespace with a quota refuses a container without them.
    """
    limits = {"cpu": "500m", "memory": "512Mi"}
    own = main.inner("resources")
    own_limits, own_requests = own.get("limits", dict), own.get("requests", dict)
    # One container that asks for less than its limits costs a Guaranteed pod its pinned cores.
    guaranteed = wiring.is_template or all(
        name in own_limits and own_requests.get(name, own_limits[name]) == own_limits[name]
        for name in limits
    )
    return {
        "requests": limits if guaranteed else {"cpu": "20m", "memory": "96Mi"},
        "limits": limits,
    }
