"""The containers, volumes and command lines that hangwatch brings to a pod."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from hangwatch.kubernetes.tree import Node
from hangwatch.rpc.address import DEFAULT_PORT

INSTALLER = "hangwatch-install"
RESERVED_NAMES = frozenset(
    {"hangwatch", INSTALLER, "hangwatch-logs", "hangwatch-out", "hangwatch-secret"}
)
RUNTIME = "/hangwatch/runtime"
OUT = "/hangwatch/out"
_LOGS = "/hangwatch/logs"
_SECRET = "/hangwatch/secret"

_RUNTIME_MOUNT = {"name": "hangwatch", "mountPath": RUNTIME}
RANK_MOUNTS = (_RUNTIME_MOUNT, {"name": "hangwatch-logs", "mountPath": _LOGS})
ALL_MOUNTS = (*RANK_MOUNTS, {"name": "hangwatch-secret", "mountPath": _SECRET, "readOnly": True})
PLACE_VARIABLES = tuple(
    {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
    for name, path in [("HANGWATCH_POD", "metadata.name"), ("HANGWATCH_NODE", "spec.nodeName")]
)


@dataclass(frozen=True)
class Settings:
    image: str
    port: int = DEFAULT_PORT
    metrics_port: int | None = None
    out_pvc: str = ""
    ptrace: bool = False
    run_options: Sequence[str] = ()


def volumes(job: str, ssh_folder: str) -> list[dict[str, Any]]:
    # The operator makes this key anew for each job and deletes it with the job, and whoever has it
    # can already run commands on the workers. So the manifest holds no secret, and leaves none.
    secret: dict[str, Any] = {
        "secretName": f"{job}-ssh",
        "items": [{"key": "ssh-privatekey", "path": "key"}],
    }
    if ssh_folder in ("", "/root/.ssh"):
        secret["defaultMode"] = 0o600  # exactly when the operator makes its own copy private
    return [
        {"name": "hangwatch", "emptyDir": {}},
        {"name": "hangwatch-logs", "emptyDir": {"medium": "Memory"}},
        {"name": "hangwatch-secret", "secret": secret},
    ]


def installer(main: Node, settings: Settings) -> dict[str, Any]:
    return {
        "name": INSTALLER,
        "image": Quoted(settings.image),
        "command": ["cp", "-R", "/opt/hangwatch/.", RUNTIME],
        "volumeMounts": [_RUNTIME_MOUNT],
        "resources": _resources(main),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def sidecar(job: str, main: Node, launcher: Node, settings: Settings) -> dict[str, Any]:
    """The agent, run in the training image.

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
    coordinator = f"{job}-launcher.{job}.$(HANGWATCH_NAMESPACE).svc:{settings.port}"
    namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    container = {
        "name": "hangwatch",
        "image": main.get("image", str, required=True),
        "imagePullPolicy": main.get("imagePullPolicy", str),
        "restartPolicy": "Always",
        "command": [
            f"{RUNTIME}/bin/sidecar",
            f"--coordinator={coordinator}",
            *_shared_options(job),
        ],
        "env": [
            *PLACE_VARIABLES,
            {"name": "HANGWATCH_NAMESPACE", "valueFrom": namespace},
            # CUDA images ask for all of a node's GPUs, other tenants' too.
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
        ],
        "volumeMounts": list(ALL_MOUNTS),
        "resources": _resources(main),
        "securityContext": with_ptrace(context) if settings.ptrace else context,
    }
    return {key: value for key, value in container.items() if value}


def launcher_prefix(job: str, main: Node, settings: Settings) -> list[str]:
    message = main.get("terminationMessagePath", str) or "/dev/termination-log"
    return [
        f"{RUNTIME}/bin/launcher",
        Quoted(f"--listen=:{settings.port}"),
        *_shared_options(job),
        f"--out={OUT}",
        f"--verdict-file={message}",
        *([Quoted(f"--metrics=:{settings.metrics_port}")] if settings.metrics_port else []),
        # Kubernetes expands $(NAME), and turns $$ into $.
        *(Quoted(option.replace("$", "$$")) for option in settings.run_options),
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


def _shared_options(job: str) -> list[str]:
    return [f"--job-id={job}", f"--secret-file={_SECRET}/key", f"--logs={_LOGS}"]


def _resources(main: Node) -> dict[str, Any]:
    """Limits are always set, since a namespace with a quota refuses a container without them."""
    limits = {"cpu": "500m", "memory": "512Mi"}
    own = main.inner("resources")
    own_limits, own_requests = own.get("limits", dict), own.get("requests", dict)
    # One container that asks for less than its limits costs a Guaranteed pod its pinned cores.
    guaranteed = all(
        name in own_limits and own_requests.get(name, own_limits[name]) == own_limits[name]
        for name in limits
    )
    return {
        "requests": limits if guaranteed else {"cpu": "20m", "memory": "96Mi"},
        "limits": limits,
    }
