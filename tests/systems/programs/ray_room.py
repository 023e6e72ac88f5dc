"""Prints what the probe makes of actors that have no room, as the cluster's prospects change."""

import json
import subprocess
import sys

import ray
from local_ray import local_ray
from ray.core.generated.autoscaler_pb2 import AutoscalingState

OTHER_JOB = """
import sys, ray
ray.init(address=sys.argv[1], _node_ip_address="127.0.0.1")
group = ray.util.placement_group([{"CPU": 1}])
group.wait(600)
print("placed", flush=True)
input()
"""


@ray.remote
class Actor:
    pass


def show(when, actor):
    cluster_of = sys.modules["_hangwatch_probe.adapters.ray.obstacles"].Cluster
    while not (found := cluster_of(worker.core_worker).obstacle_to_actor(actor._actor_id.binary())):
        pass  # until the cluster has heard of it
    print("result", when, found["kind"], flush=True)


with local_ray(cpus=1) as (context, _):
    worker = ray._private.worker.global_worker
    command = [sys.executable, "-c", OTHER_JOB, context.address_info["gcs_address"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        while other.stdout.readline() not in (b"placed\n", b""):
            pass
        small, large = (Actor.options(num_cpus=count).remote() for count in (1, 2))
        show("taken", small)
        show("too-large", large)
        other.communicate(b"\n")

    worker.node.kill_monitor()  # whose reports these stand for
    status = json.dumps({"autoscaler_report": {"pending_launches": {"large": 1}}})
    worker.gcs_client.internal_kv_put(b"__autoscaling_status", status.encode(), True)
    show("launching", large)
    worker.gcs_client.internal_kv_del(b"__autoscaling_status", False)
    state = AutoscalingState(autoscaler_state_version=1 << 40, pending_instances=[{}])
    worker.gcs_client.report_autoscaling_state(serialzied_state=state.SerializeToString())
    show("starting", large)
    ray.shutdown()
