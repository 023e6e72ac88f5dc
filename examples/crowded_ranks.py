"""Horovod is slow from the start, with every process at full CPU: the ranks are short of cores.

Nothing gets worse, so there is no incident. The run's summary has the answer:

    hangwatch run -- taskset -c 0 mpirun -n 2 --bind-to none python examples/crowded_ranks.py
    hangwatch report hangwatch-out
"""

import horovod.mxnet as hvd
import mxnet as mx
from keys import enter_was_pressed

hvd.init()
net = mx.gluon.nn.Sequential()
net.add(*(mx.gluon.nn.Dense(256, in_units=256, activation="relu") for _ in range(4)))
net.initialize()
trainer = hvd.DistributedTrainer(net.collect_params(), "sgd", {"learning_rate": 1e-4})
batch = mx.nd.random.uniform(shape=(256, 256))
if hvd.rank() == 0:
    print("Press Enter to end.", flush=True)
stop = False
while not stop:
    with mx.autograd.record():
        loss = net(batch).square().mean()
    loss.backward()
    trainer.step(len(batch))
    pressed = mx.nd.array([hvd.rank() == 0 and enter_was_pressed()])
    stop = hvd.allreduce(pressed, name="stop").asscalar() > 0
mx.nd.waitall()
