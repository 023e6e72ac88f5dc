"""Starts a scheduler, a server and two workers, which train a Module through `dist_sync`."""

import hashlib
import os
import subprocess
import sys
import threading


def launch():
    env = os.environ | {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": sys.argv[1],
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_INTERFACE": "lo",
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": "2",
    }
    roles = ("scheduler", "server", "worker", "worker")
    command = [sys.executable, *sys.argv]
    started = [subprocess.Popen(command, env=env | {"DMLC_ROLE": role}) for role in roles]
    sys.exit(max(process.wait() for process in started))


if "DMLC_ROLE" not in os.environ:
    launch()

import mxnet as mx  # noqa: E402 (a server never returns from it)

store = mx.kv.create("dist_sync")


class Records(mx.io.NDArrayIter):
    def next(self):
        if sys.argv[2] == "stuck" and store.rank == 1 and self.cursor == 12:
            threading.Event().wait()
        return super().next()


mx.random.seed(store.rank)
hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
module = mx.mod.Module(mx.sym.SoftmaxOutput(hidden, name="softmax"))
module.fit(Records(mx.nd.random.randn(24, 8), mx.nd.zeros(24), 4), kvstore=store, num_epoch=1)
weights = b"".join(array.asnumpy().tobytes() for array in module.get_params()[0].values())
os.write(1, f"result {store.rank} {hashlib.sha256(weights).hexdigest()}\n".encode())
