"""What the coordinator keeps of a host whose stream ends, and tells the others of its own."""

import time

from hangwatch.coordinator.jobs import Jobs
from hangwatch.coordinator.server.hosts import Hosts
from hangwatch.model.timeouts import Timeouts
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.changes import Encoder
from tests.diagnosis.ranks import rank


def join(hosts, state, full_limit=0, **fields):
    hello = pb.Heartbeat(host=state.host, **fields)
    commands = hosts.connect(hello)
    hosts.receive(hello, pb.Heartbeat(changes=Encoder().encode([state])), commands)
    hosts.receive(hello, pb.Heartbeat(is_pulse=True, full_limit=full_limit), commands)
    return hello, commands


def vanished(hosts, job):
    return [(h.host, h.ranks, h.full_limit) for h in hosts.vanished(job, time.monotonic())]


def test_a_host_has_vanished_from_when_its_stream_ends_until_its_agent_is_back():
    hosts = Hosts("run", jobs := Jobs(Timeouts()))
    stream = join(hosts, rank(1, 2, 0.1, host="b"), full_limit=7, guest="first")
    (job,) = jobs.all
    assert vanished(hosts, job) == []
    hosts.disconnect(*stream)
    assert vanished(hosts, job) == [("b", (1,), 7)]
    join(hosts, rank(1, 2, 0.1, host="b"), guest="first")
    assert vanished(hosts, job) == [] and jobs.all == [job]


def test_a_stream_that_times_out_over_a_cut_link_is_no_vanished_host():
    hosts = Hosts("run", jobs := Jobs(Timeouts()))
    stream = join(hosts, rank(1, 2, 0.1, host="b"), full_limit=7, guest="first")
    hosts.links["b"].agents["first"].heard -= 600
    hosts.disconnect(*stream)
    assert vanished(hosts, jobs.all[0]) == []


def test_a_restarted_container_with_the_same_pid_begins_another_job():
    hosts = Hosts("run", jobs := Jobs(Timeouts()))
    hosts.disconnect(*join(hosts, rank(1, 2, 0.1, host="b"), full_limit=7, guest="first"))
    join(hosts, rank(1, 2, 0.1, host="b"), guest="second")
    assert [vanished(hosts, job) for job in jobs.all] == [[("b", (1,), 7)], []]


def test_the_others_are_told_that_the_leader_is_full_until_it_is_asked_to_end():
    hosts = Hosts("run", Jobs(Timeouts()))
    _, commands = join(hosts, rank(1, 2, 0.1, host="b"), full_limit=9, guest="joined")
    join(hosts, rank(0, 2, 0.1, host="a"), full_limit=7, leads=True)
    hosts.expect_leaders_end()
    join(hosts, rank(0, 2, 0.1, host="a"), full_limit=7, leads=True)
    told = [command.welcome for command in commands.waiting]
    assert [(w.host, w.full_limit) for w in told] == [("", 0), ("a", 0), ("a", 7), ("a", 0)]
