"""A rank that waits for a server on another host."""

import shlex

from tests.harness import ROOT

from .rig.jobs import tool
from .test_launchers import true_names

PROGRAM = ROOT / "tests/systems/programs/rewards.py"


@true_names
def test_the_chain_leads_to_a_servers_stuck_line_on_another_host(network, job):
    env = {"GLOO_SOCKET_IFNAME": "fabric"}
    arguments = ["http", network.address(network.node1), "0"]

    def ranks(node_rank):
        nodes = ["--nnodes=2", f"--node-rank={node_rank}", "--master-addr=node1"]
        return [str(tool("torch", "torchrun")), *nodes, str(PROGRAM), "train", *arguments]

    server = shlex.join([str(tool("torch")), str(PROGRAM), "serve", *arguments])
    both = f"{server} & trap 'kill $!' EXIT; {shlex.join(ranks(0))}"
    job.run(network.node2, "--timeout=8", command=ranks(1), env=env)
    job.run(network.node1, "--timeout=8", command=["bash", "-c", both], env=env)
    *_, asker, holder = job.incident(network.head)["chain"]
    assert (asker["host"], asker["ranks"]) == ("node2", "1")
    assert (holder["host"], holder["function"]) == ("node1", "score")
