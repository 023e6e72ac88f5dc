"""Keeps what was added to a workload when its untouched manifest is applied again.

`kubectl apply` would take out a part of it. A Job's immutable template would then refuse the
update, and an operator would make pods that mount volumes which are gone.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from hangwatch.kubernetes.containers import (
    INSTALLER,
    LAUNCHER,
    MOUNT_PATHS,
    RESERVED_NAMES,
    with_ptrace,
)
from hangwatch.kubernetes.kinds import rayjob
from hangwatch.kubernetes.workload import RANK_WRAPPER_VARIABLES

Json = dict[str, Any]
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FIRST_VARIABLE = "HANGWATCH_POD"
_OTHER_VARIABLES = ("LD_AUDIT", *RANK_WRAPPER_VARIABLES)


def restore(old: Json, new: Json, ptrace: bool) -> None:
    """Gives `new` all that `old` had of hangwatch, whatever the settings are by now."""
    for before, pod in _watched_pods(old, new):
        _restore_entries(before, pod, "initContainers", _is_reserved)
        _restore_entries(before, pod, "volumes", _is_reserved)
        has_sidecar = "hangwatch" in _by_name(before["initContainers"])
        if has_sidecar and before.get("shareProcessNamespace") and not pod.get("hostPID"):
            pod["shareProcessNamespace"] = True
        for earlier, container in _pairs(before["containers"], pod.get("containers", [])):
            _restore_container(earlier, container, ptrace)
    if rayjob.is_watched(old["spec"].get("entrypoint", "")):
        entrypoint = new["spec"].get("entrypoint", "")
        if not rayjob.is_watched(entrypoint) and (watched := rayjob.watched_entrypoint(entrypoint)):
            new["spec"]["entrypoint"] = watched


def let_kubectl_remove(workload: Json) -> None:
    """Has `kubectl apply` take out all of hangwatch, and not a part, while no webhook answers.

    In a custom resource it replaces each list that the manifest has, and leaves any other, unless
    the manifest that it applied last had that list.
    """
    annotations = workload["metadata"]["annotations"]
    if _LAST_APPLIED in annotations and "." in workload["apiVersion"]:
        applied = json.loads(annotations[_LAST_APPLIED])
        for _, pod in _watched_pods(workload, applied):
            for key in ("initContainers", "volumes"):
                pod.setdefault(key, [])
        annotations[_LAST_APPLIED] = json.dumps(applied, separators=(",", ":"))


def _watched_pods(old: Any, new: Any) -> Iterator[tuple[Json, Json]]:
    """Yields each pod's spec in `old` that has hangwatch, with the one in its place in `new`."""
    if isinstance(old, list) and isinstance(new, list):
        for before, after in _pairs(old, new):
            yield from _watched_pods(before, after)
    elif isinstance(old, dict) and isinstance(new, dict):
        if INSTALLER in _by_name(old.get("initContainers") or []):
            yield old, new
            return
        for key in old.keys() & new.keys():
            yield from _watched_pods(old[key], new[key])


def _name(entry: Any) -> str:
    return str(entry.get("name") or entry.get("groupName") or "") if isinstance(entry, dict) else ""


def _by_name(entries: list[Any]) -> dict[str, Any]:
    return {_name(entry): entry for entry in entries}


def _pairs(old: list[Any], new: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Matches entries by their names, or else by their places."""
    named = _by_name(old)
    for at, entry in enumerate(new):
        name = _name(entry)
        if name and name in named:
            yield named[name], entry
        elif not name and at < len(old):
            yield old[at], entry


def _is_reserved(entry: Json) -> bool:
    return _name(entry) in RESERVED_NAMES


def _restore_entries(old: Json, new: Json, key: str, is_ours: Callable[[Json], bool]) -> None:
    before, entries = old.get(key) or [], new.get(key) or []
    present = _by_name(list(filter(is_ours, entries)))
    missing = [entry for entry in before if is_ours(entry) and _name(entry) not in present]
    entries = entries + missing
    if entries and len(entries) == len(before) and all(entry in before for entry in entries):
        new[key] = before  # in their order, which counts in an immutable template
    elif missing:
        new[key] = entries


def _restore_container(old: Json, new: Json, ptrace: bool) -> None:
    _restore_entries(old, new, "volumeMounts", lambda mount: mount["mountPath"] in MOUNT_PATHS)
    names = [_name(variable) for variable in old.get("env") or []]
    if _FIRST_VARIABLE not in names:
        return
    added = names[names.index(_FIRST_VARIABLE) :]
    ours = {name for name in added if name.startswith("HANGWATCH_") or name in _OTHER_VARIABLES}
    new["env"] = [variable for variable in new.get("env") or [] if _name(variable) not in ours]
    _restore_entries(old, new, "env", lambda variable: _name(variable) in ours)
    _restore_entries(old, new, "ports", _is_reserved)
    for key in ("command", "args"):
        before, words = old.get(key) or [], new.get(key)
        if before[:1] == [LAUNCHER] and words and words[0] != LAUNCHER:
            new[key] = before[: before.index("--") + 1] + words
    if ptrace and "SYS_PTRACE" in str(old.get("securityContext")):
        new["securityContext"] = with_ptrace(new.get("securityContext") or {})
