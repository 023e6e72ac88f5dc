"""A Ray cluster of two nodes, whose driver waits for an actor on the other."""

import json

from tests.harness import ROOT, wait_until

from .rig.jobs import tool

DRIVER = ROOT / "tests/cluster/programs/ray_nodes.py"
ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "of-this-test",
    "GLOO_SOCKET_IFNAME": "fabric",
}


def ray_start(network, host):
    place = ["--address=10.79.0.2:6379"]
    if host is network.node1:
        place = ["--head", "--include-dashboard=false"]
    resources = ["--num-cpus=0", f"--resources={json.dumps({host.name: 1})}"]
    own = [f"--node-ip-address={network.address(host)}", f"--object-store-memory={80 << 20}"]
    return [tool("stack", "ray"), "start", *place, *resources, *own]


def assert_leads_to_the_scorer(job, network):
    job.says("in score")
    report = wait_until(
        lambda: (found := job.report(network.node1)) and "score" in str(found["stalls"]) and found,
        "the stall in the report",
    )
    end = report["stalls"][-1]["chain"][-1]
    assert (end["role"], end["host"], end["function"]) == ("Scorer", "node2", "score")
    assert report["incidents"] == []
    return report


def test_the_driver_hands_the_probe_to_a_cluster_that_was_started_before(network, job):
    network.node1.run(*ray_start(network, network.node1), env=ENV)
    network.node2.run(*ray_start(network, network.node2), env=ENV | {"PYTHONPATH": "/of/the/node"})
    command = [tool("stack"), DRIVER, "9"]
    job.run(network.node1, "--listen=:0", "--kill-after=0", command=command, env=ENV)
    job.says("watching 2/2 ranks on 2 hosts")
    job.says("the worker has kept True")
    assert_leads_to_the_scorer(job, network)


def test_a_node_may_be_started_under_a_command_that_joins_the_drivers(network, job):
    (job.shared / "secret").write_text("of-this-test-too")
    both = ["--secret-file=secret", "--job-id=ray"]
    script = '"$@" && touch started && exec "$0" "$DRIVER" 0'
    command = ["sh", "-c", script, tool("stack"), *ray_start(network, network.node1)]
    job.run(network.node1, "--listen=:7070", *both, command=command, env=ENV | {"DRIVER": DRIVER})
    wait_until((job.shared / "started").exists, job.output)
    node = [*ray_start(network, network.node2), "--block"]
    job.start(network.node2, "run", "--coordinator=node1:7070", *both, "--", *node, env=ENV)
    assert_leads_to_the_scorer(job, network)
    assert len(network.node2.processes("hangwatch agent")) == 1
