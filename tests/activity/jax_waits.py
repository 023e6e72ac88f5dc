"""JAX on one process, with its coordination service. The arguments are its address and a wait."""

import ctypes
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

import hangwatch

address, wait = sys.argv[1:]
jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address)
# A kernel that takes for ever and uses no CPU, as one on a GPU does.
jax.ffi.register_ffi_target("pause", jax.ffi.pycapsule(ctypes.CDLL(None).pause), api_version=0)
weights, results = jnp.ones((256, 256)), queue.Queue()


@jax.jit
def long_kernel(x):
    return jax.ffi.ffi_call("pause", x, custom_call_api_version=2)(x @ x) @ x


def blocked():
    jax.block_until_ready(weights @ weights)
    results.get()


def device():
    long_kernel(weights).block_until_ready()


def transfer():
    ThreadPoolExecutor().submit(np.asarray, long_kernel(weights)).result()


def callback():
    jax.jit(lambda x: io_callback(results.put, None, x))(long_kernel(weights))
    results.get()


def checkpoint():
    """Orbax's thread waits so, for the other hosts to have written their parts."""
    client = jax._src.distributed.global_state.client
    ThreadPoolExecutor().submit(client.blocking_key_value_get, "written", 3_600_000).result()


hangwatch.step()
globals()[wait]()
