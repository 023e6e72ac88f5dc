"""A driver that waits for ever once its tasks are done, and so keeps nothing alive by that."""

import queue

import ray
from local_ray import local_ray


def collect():
    queue.Queue().get()


with local_ray(cpus=1):
    ray.get(ray.remote(lambda: None).remote())
    collect()
