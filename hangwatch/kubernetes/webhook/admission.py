"""Answers an AdmissionReview. The answer always allows, with a patch or without."""

import base64
import copy
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from hangwatch.errors import UserError
from hangwatch.kubernetes import keys
from hangwatch.kubernetes.containers import LEAST_MEMORY, Settings
from hangwatch.kubernetes.inject import KINDS, add_hangwatch
from hangwatch.kubernetes.tree import Node
from hangwatch.kubernetes.webhook import fitness, patches, updates
from hangwatch.kubernetes.webhook.updates import Json
from hangwatch.kubernetes.workload import OPT_OUT_ANNOTATION
from hangwatch.terminal import printable, say

INJECTED_ANNOTATION = "hangwatch/injected"
_PREFIX = "hangwatch/"
_LONGEST_WARNING = 256  # the API server may cut it there

# Takes a job's options, by the names of `inject`'s. Returns its settings, and what was wrong.
SettingsFor = Callable[[Mapping[str, str]], tuple[Settings, list[str]]]


def answer(request: Json, settings_for: SettingsFor) -> Json:
    response = {"uid": request["uid"], "allowed": True}
    try:
        workload, warnings = _admitted(request, settings_for)
        patch = list(patches.changes(request.get("object"), workload))
    except UserError as error:
        patch, warnings = [], [f"this is not watched: {error}"]
    except Exception as error:  # the job must start, whatever it has run into here
        say(f"internal error in request {request['uid']}: {error!r}")
        patch, warnings = [], ["this is not watched, for an error in hangwatch; see its log"]
    if patch:
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    if warnings:
        lines = (printable(f"hangwatch: {warning}") for warning in warnings)
        response["warnings"] = [line[:_LONGEST_WARNING] for line in lines]
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _admitted(request: Json, settings_for: SettingsFor) -> tuple[Any, list[str]]:
    """Returns the object as it should be stored, and warnings for whoever sent it."""
    given = request.get("object")
    if request.get("subResource"):
        return given, []
    if request.get("operation") == "CREATE":
        return _created(request, settings_for)
    if request.get("operation") == "UPDATE" and _was_injected(request.get("oldObject") or {}):
        workload = copy.deepcopy(request["object"])
        updates.restore(request["oldObject"], workload, settings_for({})[0].ptrace)
        return _marked(workload), []
    return given, []


def _created(request: Json, settings_for: SettingsFor) -> tuple[Any, list[str]]:
    given = request.get("object")
    node = Node.copy_of(given)
    owners = node.inner("metadata").get("ownerReferences", list)
    # Its owner has had its turn. But a CronJob only submits jobs, as a user does.
    if any(owner.get("kind") != "CronJob" for owner in owners):
        return given, []
    kind = node.get("kind", str)
    if kind not in KINDS:
        raise UserError(f"hangwatch does not know the kind {kind!r}")
    settings, warnings = settings_for(_options(given))
    settings = replace(
        settings,
        variables={"HANGWATCH_LEAST_MEMORY": str(LEAST_MEMORY), **settings.variables},
        owner=(request.get("userInfo") or {}).get("username", ""),
        seed=keys.random_seed(),
        is_for_every_job=True,
    )
    workload = add_hangwatch(node, settings)
    notes = [note.replace(": warning: ", ": ") for note in workload.notes if ": warning: " in note]
    if not workload.is_changed:
        return given, notes
    for pod in workload.changed_pods:
        fitness.check(pod)
    return _marked(json.loads(json.dumps(node.value))), warnings + notes


def _options(value: Any) -> dict[str, str]:
    """Gathers the options in all of an object's annotations. The outermost have the last word."""
    found: dict[str, str] = {}
    if isinstance(value, list):
        for inner in value:
            found |= _options(inner)
    elif isinstance(value, dict):
        for inner in value.values():
            found |= _options(inner)
        for name, text in _annotations(value).items():
            if name.startswith(_PREFIX) and name not in (OPT_OUT_ANNOTATION, INJECTED_ANNOTATION):
                found[name.removeprefix(_PREFIX)] = str(text)
    return found


def _annotations(holder: Json) -> Json:
    metadata = holder.get("metadata")
    if not isinstance(metadata, dict):
        return {}
    return metadata.get("annotations") or {}


def _was_injected(workload: Json) -> bool:
    return INJECTED_ANNOTATION in _annotations(workload)


def _marked(workload: Json) -> Json:
    workload["metadata"]["annotations"] = _annotations(workload) | {INJECTED_ANNOTATION: "true"}
    updates.let_kubectl_remove(workload)
    return workload
