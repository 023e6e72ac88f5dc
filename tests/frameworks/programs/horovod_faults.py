"""The first argument names the function that makes the job hang."""

import os
import signal
import sys
import threading


def train_with_torch(fault):
    import horovod.torch as hvd
    import torch

    class Encoder(torch.nn.Linear):
        def forward(self, batch):
            if step == 3:
                fault(hvd.rank())
            return super().forward(batch)

    hvd.init()
    model = Encoder(8, 1)
    for step in range(5):  # noqa: B007
        hvd.allreduce(model(torch.ones(8)).detach(), name="output")


def all_stick():
    train_with_torch(lambda _rank: threading.Event().wait())


def one_stops():
    train_with_torch(lambda rank: rank == 1 and os.kill(os.getpid(), signal.SIGSTOP))


def disagree_in_a_set_after_a_join():
    import horovod.torch as hvd
    import torch

    pair = hvd.ProcessSet([1, 2])
    hvd.init(process_sets=[pair])
    for _ in range(1 + hvd.rank()):
        hvd.allreduce(torch.ones(1), name="loss")
    hvd.join()
    if pair.included():
        hvd.allreduce(torch.ones(1), name=f"shard{hvd.rank()}", process_set=pair)
    hvd.allreduce(torch.ones(1), name="loss")


def broadcast_what_the_other_reduces():
    import horovod.torch as hvd
    import torch

    hvd.init()
    if hvd.rank() == 0:
        hvd.broadcast(torch.ones(1), 0)
    hvd.allreduce(torch.ones(1))


def stick_in_a_keras_callback():
    import horovod.tensorflow as hvd
    import tensorflow as tf

    def batches():
        yield from [([[1.0]], [[1.0]])] * 5
        threading.Event().wait()  # on both ranks, while only the prefetch needs it

    class Upload(tf.keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if hvd.rank() == 1 and batch == 3:
                threading.Event().wait()

    hvd.init()
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[1])])
    model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD()), "mse")
    data = tf.data.Dataset.from_generator(batches, (tf.float32,) * 2, ((1, 1),) * 2)
    model.fit(data.prefetch(4), callbacks=[Upload()], verbose=0)


def stick_in_the_engine():
    import horovod.mxnet as hvd
    import mxnet as mx

    class Lookup(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            if hvd.rank() == 1 and step == 3:
                threading.Event().wait()
            self.assign(out_data[0], req[0], in_data[0])

    @mx.operator.register("lookup")
    class LookupProperties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Lookup()

    hvd.init()
    for step in range(5):  # noqa: B007
        hvd.allreduce(mx.nd.Custom(mx.nd.ones(4), op_type="lookup"), name="embedding")
        mx.nd.waitall()


def broadcast_on_one_rank():
    import horovod.tensorflow as hvd
    import tensorflow as tf

    hvd.init()
    if hvd.rank() == 0:
        hvd.broadcast(tf.ones(2), 0, name="epoch")
    hvd.allreduce(tf.ones(2), name="loss")


globals()[sys.argv[1]]()
