"""Starts a small Ray on this host, for the programs beside it."""

import tempfile
from contextlib import contextmanager

import ray


@contextmanager
def local_ray(cpus):
    """Yields Ray's context, and the folder that holds its files."""
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # its sockets' paths must be short
        context = ray.init(
            num_cpus=cpus, include_dashboard=False, object_store_memory=80 << 20,
            _node_ip_address="127.0.0.1", _temp_dir=scratch,
        )  # fmt: skip
        yield context, scratch
