"""Stand-ins for Volcano and LeaderWorkerSet, which are not packaged: the objects that they make.

They follow Volcano at commit ed72c7c, with its plugin `pytorch`, and LeaderWorkerSet at 060ab4d.
They leave out scheduling, status and restarts.
"""

import copy

_LWS = "leaderworkerset.sigs.k8s.io/"


def objects_of_volcano(job):
    name = job["metadata"]["name"]
    labels = {"volcano.sh/job-name": name}
    seats = [(task, index) for task in job["spec"]["tasks"] for index in range(task["replicas"])]
    objects = [_service(name, labels, publishes_early=False)]
    for rank, (task, index) in enumerate(seats):
        annotations = {"volcano.sh/task-index": str(index)}
        pod = _pod(f"{name}-{task['name']}-{index}", name, task["template"], labels, annotations)
        master = {"MASTER_ADDR": f"{name}-master-0.{name}", "MASTER_PORT": 23456}
        pod["spec"]["containers"][0]["env"] += _env(RANK=rank, WORLD_SIZE=len(seats), **master)
        objects.append(pod)
    return objects


def objects_of_first_group(groups, namespace):
    name, templates = groups["metadata"]["name"], groups["spec"]["leaderWorkerTemplate"]
    selector = {f"{_LWS}name": name}
    objects = [_service(name, selector, publishes_early=True)]
    for index in range(templates["size"]):
        labels = {**selector, f"{_LWS}group-index": "0", f"{_LWS}worker-index": str(index)}
        own = f"{name}-0-{index}" if index else f"{name}-0"
        pod = _pod(own, name, templates["workerTemplate"], labels, {})
        pod["spec"]["containers"][0]["env"][:0] = _env(
            LWS_LEADER_ADDRESS=f"{name}-0.{name}.{namespace}",
            LWS_GROUP_SIZE=templates["size"],
            LWS_WORKER_INDEX=index,
        )
        objects.append(pod)
    return objects


def _env(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def _service(name, selector, publishes_early):
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": publishes_early}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def _pod(name, subdomain, template, labels, annotations):
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    spec = copy.deepcopy(template["spec"])
    spec.update(hostname=name, subdomain=subdomain, restartPolicy="Never")
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
