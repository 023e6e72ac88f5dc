"""The manifests in deploy/, and ways to look into them."""

import json

from ruamel.yaml import YAML

from hangwatch.kubernetes.containers import Settings
from hangwatch.kubernetes.inject import inject
from tests.harness import ROOT

EXAMPLES = (
    "pytorchjob", "jobset", "indexed-job", "trainingruntime", "rayjob", "volcano-job",
    "leaderworkerset",
)  # fmt: skip
LAUNCHER = "/hangwatch/runtime/bin/launcher"


def text_of(name):
    return (ROOT / f"deploy/{name}.yaml").read_text()


def last_of(text):
    return json.loads(json.dumps(list(YAML(typ="safe").load_all(text))[-1]))


def example(name):
    return last_of(text_of(name))


def injected(job, **settings):
    result = inject(json.dumps(job, indent=1), Settings("hangwatch:1", **settings))
    return json.loads(result.text), "\n".join(result.notes)


def pods(value):
    """Returns every pod's spec, in the order of the manifest."""
    if isinstance(value, dict) and "containers" in value:
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [pod for each in inner for pod in pods(each)]


def env(pod, container=0):
    variables = pod["containers"][container].get("env", [])
    return {each["name"]: each.get("value") or each["valueFrom"] for each in variables}


def plain_job(**fields):
    """Takes more fields for its container."""
    container = {"name": "train", "image": "training", "command": ["python", "train.py"], **fields}
    spec = {"template": {"spec": {"containers": [container], "restartPolicy": "Never"}}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec}


def bare_pod(**fields):
    (spec,) = pods(plain_job(**fields))
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "train-"}, "spec": spec}
