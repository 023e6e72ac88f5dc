"""Data-parallel JAX on the CPU. The arguments are the coordinator's address and a trouble."""

import os
import pickle
import queue
import signal
import sys
import time
import traceback

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

address, trouble, *place = sys.argv[1:]
size, rank = map(int, place) if place else (None, None)  # or else JAX asks the launcher
if (rank, trouble) == (1, "late"):
    time.sleep(600)
jax.distributed.initialize(
    address,
    size,
    rank,
    coordinator_bind_address=address,
    initialization_timeout=3 if trouble == "late" else 300,
)
rank = jax.process_index()
mesh = Mesh(np.array(jax.devices()), ("data",))
split, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
WIDTH = 256  # XLA runs a smaller program inside the call, and not beside the main thread


def show(*values):
    os.write(1, f"result {rank} {values}\n".encode())


def descend(weights, batch):
    loss, slope = jax.value_and_grad(lambda w: (jnp.tanh(batch @ w) ** 2).mean())(weights)
    return weights - 0.1 * slope, loss


def next_batch(step):
    if (rank, step) == (1, 5) and trouble == "blocked":
        queue.Queue().get()
    if (rank, step) == (0, 5) and trouble == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if (rank, step) == (1, 5) and trouble == "killed":
        time.sleep(600)  # outside any call, until JAX aborts it
    if (rank, step) == (1, 5) and trouble == "raises":
        raise KeyError("label")
    return jax.make_array_from_process_local_data(split, np.full((8, WIDTH), step / 99, "f"))


def compile_until_told():
    """Holds up XLA's compiler, busy and on one line, as a large model does."""
    compile_ = jax._src.compiler.backend_compile_and_load

    def slowly(*args, **kwargs):
        jax._src.compiler.backend_compile_and_load = compile_
        while not os.path.exists("../compiled"):
            sum(range(100_000))
        return compile_(*args, **kwargs)

    jax._src.compiler.backend_compile_and_load = slowly


def use_the_function(update, weights):
    show(type(update), update._cache_size(), update.__name__)
    show(pickle.loads(cloudpickle.dumps(jax.jit(lambda x: x + 1)))(1))
    try:
        update(weights, jnp.ones((2, 3)))
    except TypeError as error:
        show([frame.name for frame in traceback.extract_tb(error.__traceback__)])
    show("probe" in update.lower(weights, next_batch(0)).as_text(debug_info=True))


def main():
    update = jax.jit(descend, out_shardings=whole, donate_argnums=0)
    weights = jax.device_put(np.eye(WIDTH, dtype="f"), whole)
    for step in range(12):
        batch = next_batch(step)
        if (rank, step, trouble) == (1, 5, "mismatch"):
            multihost_utils.sync_global_devices("checkpoint")
        if step == 6:  # another shape, which all have to compile for
            batch = batch[:8]
            if rank == 1 and trouble == "compiles":
                compile_until_told()
        weights, loss = update(weights, batch)
        mean = jnp.mean(batch)
        if rank == 0:  # functions that communicate above, on arrays for which they need not
            own, _ = jax.jit(descend)(jnp.eye(WIDTH), jnp.ones((8, WIDTH)))
            show(float(jnp.mean(weights)), jnp.mean(own).item(), np.asarray(loss))
    gradient = jax.grad(lambda w: update(w, batch)[1])
    ahead = update.lower(weights, batch).compile()
    for _ in range(3):
        jax.block_until_ready((gradient(weights + 0), mean))
        weights, loss = ahead(weights, batch)
    show(multihost_utils.process_allgather(jax.device_get(loss)))
    use_the_function(update, weights)
    multihost_utils.sync_global_devices("end")


main()
