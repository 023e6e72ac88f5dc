"""Faults of the network, of a host, and of hangwatch's own processes."""

import time

import pytest

from tests.harness import wait_until

from .rig.jobs import assert_blames_the_lock, culprits, open_mpi, ranks_with_stacks

PORT = 29777
# Half a minute of steps, twice as long as it takes to call a host unreachable.
A_LONG_WHILE = 400


@pytest.fixture
def start(network, job):
    def start(*options):
        job.run(network.head, f"--listen=:{PORT}", *options, command=open_mpi())
        job.says("watching 4/4 ranks on 2 hosts")
        job.advances()

    return start


def newest(host, words):
    return max(host.processes(words), key=lambda process: (process.create_time(), process.pid))


def test_a_cut_link_is_an_unreachable_host_until_it_returns(network, job, start, record_property):
    start()
    with network.unplugged(network.node2):
        cut = time.monotonic()
        job.says("HANG")
        record_property("seconds to the verdict", time.monotonic() - cut)
        incident = job.incident(network.head)
    assert incident["cause"] == "host-unreachable"
    assert culprits(incident) == [(2, "node2"), (3, "node2")]
    assert ranks_with_stacks(incident) == [0, 1]
    wait_until(lambda: job.incident(network.head)["resolved"], job.output)
    assert job.finish() == 0


def test_a_cut_of_the_jobs_traffic_alone_blames_no_rank(network, job, start):
    start()
    with network.job_traffic_cut(network.node2):
        job.says("STALL")
        (stall,) = wait_until(lambda: job.report(network.head)["stalls"], "the stall in the report")
    assert (stall["cause"], stall["culprits"]) == ("transport", [])
    # A stall keeps one rank of each kind.
    assert ranks_with_stacks(stall) == [rank["rank"] for rank in stall["ranks"]] != []


def test_a_cut_of_hangwatchs_traffic_alone_is_no_incident(network, job, start):
    start("--kill-after=0")
    with network.ports_cut(network.node2, PORT):
        job.advances(A_LONG_WHILE)
    assert "HANG" not in job.output()
    job.block(3)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head), 3, "node2")


def test_a_killed_agent_and_a_killed_coordinator_pick_the_job_up_again(network, job, start):
    start("--kill-after=0")
    newest(network.node2, "-m hangwatch agent").kill()
    job.advances(60)
    newest(network.head, "-m hangwatch coordinator").kill()
    job.advances(60)
    assert "HANG" not in job.output()
    job.block(3)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head), 3, "node2")


@pytest.mark.parametrize(
    "network", [{"clock_offsets": {"node1": 3600, "node2": 7200}}], indirect=True, ids=[""]
)
def test_clocks_that_differ_by_an_hour_change_nothing(network, job, start):
    dates = [int(network.head.shell(f"ssh {host.name} date +%s")) for host in network.hosts]
    assert [round((date - dates[0]) / 3600) for date in dates] == [0, 1, 2]
    start("--kill-after=0")
    job.advances(60)
    assert "HANG" not in job.output()
    job.block(1)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head), 1, "node1")


def test_a_host_that_is_slow_to_answer_does_not_hold_up_the_bundle(network, job, start):
    start()
    network.node2.shell("""
        printf '#!/bin/sh\\nexec sleep 600\\n' >/tmp/slow; chmod +x /tmp/slow
        mount --bind /tmp/slow "$(command -v py-spy)"
    """)
    job.block(1)
    incident = job.incident(network.head)
    assert (incident["cause"], culprits(incident)) == ("rank-blocked", [(1, "node1")])
    assert ranks_with_stacks(incident) == [0, 1]
