"""One process drives four devices, and they do not overlap: each is done before the next has work.

With a larger model they do. It uses GPUs if there are four, and else MXNet's CPU contexts:

    hangwatch run -- python examples/small_model.py [WIDTH]      # 8 by default; try 1024
    hangwatch report hangwatch-out
"""

import sys

import mxnet as mx
from keys import enter_was_pressed

width = int(sys.argv[1]) if sys.argv[1:] else 8
devices = [(mx.gpu if mx.context.num_gpus() >= 4 else mx.cpu)(index) for index in range(4)]
net = mx.gluon.nn.Sequential()
net.add(*(mx.gluon.nn.Dense(width, in_units=width, activation="relu") for _ in range(6)))
net.initialize(ctx=devices)
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-4})
batches = [mx.nd.random.uniform(shape=(width // 4, width), ctx=device) for device in devices]
print("Press Enter to end.", flush=True)
while not enter_was_pressed():
    with mx.autograd.record():
        losses = [net(batch).square().mean() for batch in batches]
    mx.autograd.backward(losses)
    trainer.step(width)
    mx.nd.waitall()
