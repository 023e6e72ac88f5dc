"""Seeded training with each of Horovod's frameworks, and each collective that it has there."""

import hashlib
import importlib
import os
import sys

import numpy as np

framework = sys.argv[1]
hvd = importlib.import_module(f"horovod.{framework}")
hvd.init(process_sets="dynamic")
rank = hvd.rank()
samples = np.random.RandomState(rank).randn(6, 4, 8).astype("float32")


def say(*arrays):
    digest = hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays))
    os.write(1, f"result {rank} {digest.hexdigest()}\n".encode())


def collectives(tensor, to_numpy):
    alone = hvd.add_process_set([0])
    found = [
        hvd.allreduce(tensor),
        *hvd.grouped_allreduce([tensor, tensor + 1], name="pair"),
        hvd.allgather(tensor, name="gathered"),
        *hvd.grouped_allgather([tensor, tensor + 1]),
        hvd.broadcast(tensor, 1),
        hvd.alltoall(tensor),
        hvd.reducescatter(tensor),
        *hvd.grouped_reducescatter([tensor, tensor + 1]),
        *([hvd.allreduce(tensor, name="own", process_set=alone)] if rank == 0 else []),
    ]
    say(*map(to_numpy, found), hvd.broadcast_object(rank))
    hvd.remove_process_set(alone)


def with_torch():
    import torch

    torch.manual_seed(rank)
    model = torch.nn.Linear(8, 2)
    hvd.broadcast_parameters(model.state_dict(), 0)
    collectives(torch.tensor(samples[0]), np.asarray)
    hvd.barrier()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    hvd.broadcast_optimizer_state(optimizer, 0)
    for batch in samples[: 6 - 2 * rank]:
        optimizer.zero_grad()
        model(torch.tensor(batch)).square().sum().backward()
        optimizer.step()
    hvd.join()
    say(*(p.detach() for p in model.parameters()))


def with_mxnet():
    import mxnet as mx

    mx.random.seed(rank)
    model = mx.gluon.nn.Dense(2, in_units=8)
    model.initialize()
    model.hybridize()
    hvd.broadcast_parameters(model.collect_params(), 0)
    collectives(mx.nd.array(samples[0]), mx.nd.NDArray.asnumpy)
    trainer = hvd.DistributedTrainer(model.collect_params(), "adam")
    for batch in mx.gluon.data.DataLoader(samples.reshape(24, 8), batch_size=4):
        with mx.autograd.record():
            loss = model(batch).square().sum()
        loss.backward()
        trainer.step(4)
    say(*(p.data().asnumpy() for p in model.collect_params().values()))


def with_tensorflow():
    import tensorflow as tf

    tf.keras.utils.set_random_seed(rank)
    model = tf.keras.Sequential([tf.keras.layers.Dense(2, input_shape=[8])])
    hvd.broadcast_variables(model.variables, 0)
    collectives(tf.constant(samples[0]), np.asarray)
    optimizer = tf.keras.optimizers.Adam()

    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(batch) ** 2)
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.variables)
        optimizer.apply_gradients(zip(gradients, model.variables))  # noqa: B905

    graph = tf.function(step)
    for number, batch in enumerate(tf.data.Dataset.from_tensor_slices(samples[: 4 - rank])):
        (step if number < 2 else graph)(batch)
    hvd.join()
    model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD()), "mse")
    model.fit(samples[0], samples[1, :, :2], batch_size=2, verbose=0)
    say(*model.get_weights())


globals()[f"with_{framework}"]()
