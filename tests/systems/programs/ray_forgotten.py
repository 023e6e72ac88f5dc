"""A driver that waits for ever once its tasks are done, and so keeps nothing alive by that."""

import queue
import tempfile

import ray


def collect():
    queue.Queue().get()


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # its sockets' paths must be short
    ray.init(
        num_cpus=1, include_dashboard=False, object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1", _temp_dir=scratch,
    )  # fmt: skip
    ray.get(ray.remote(lambda: None).remote())
    collect()
