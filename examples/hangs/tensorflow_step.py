"""Horovod with TensorFlow: one rank's data runs dry, and the other waits inside its tf.function.

hangwatch run -- mpiexec -n 2 python examples/hangs/tensorflow_step.py
"""

import queue

import horovod.tensorflow as hvd
import tensorflow as tf

hvd.init()
model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[8])])
optimizer = tf.keras.optimizers.SGD(0.01)
inbox = queue.Queue()
for _ in range(20 if hvd.rank() == 1 else 100):
    inbox.put([[1.0] * 8] * 4)


def read_batches():
    while True:
        yield inbox.get()


@tf.function
def train_step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(batch))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))  # noqa: B905


for batch in tf.data.Dataset.from_generator(read_batches, tf.float32, (4, 8)).take(100):
    train_step(batch)
