"""MXNet: forward() returns, and then outputs[0].wait_to_read() never does.

hangwatch run -- python examples/hangs/mxnet_forward.py
"""

import queue

import mxnet as mx

proposals = queue.Queue()
for _ in range(20):  # fewer than there are batches
    proposals.put(1.0)


class Proposal(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * proposals.get())

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0])


@mx.operator.register("proposal")
class ProposalProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Proposal()


hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
network = mx.sym.SoftmaxOutput(mx.sym.Custom(hidden, op_type="proposal"), name="softmax")
batches = mx.io.NDArrayIter(mx.nd.ones((400, 8)), mx.nd.zeros(400), batch_size=4)
module = mx.mod.Module(network)
module.bind(batches.provide_data, batches.provide_label)
module.init_params()
module.init_optimizer()
for batch in batches:
    module.forward(batch)
    module.get_outputs()[0].wait_to_read()
    module.backward()
    module.update()
