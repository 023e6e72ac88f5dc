"""What the coordinator rebuilds from changes is what the agent has."""

from copy import deepcopy
from random import Random

import msgspec
import pytest

from hangwatch.coordinator.jobs import Jobs
from hangwatch.coordinator.server.hosts import Hosts
from hangwatch.model.timeouts import Timeouts
from hangwatch.rpc import changes, codec
from hangwatch.rpc import watch_pb2 as pb
from tests.diagnosis.ranks import call, rank
from tests.generated.states import moved

HELLO = pb.Heartbeat(host="node")


def connect(hosts):
    return hosts.connect(HELLO), changes.Encoder()


def send(hosts, stream, states):
    heartbeat = pb.Heartbeat()
    stream[1].pack(heartbeat, states)
    hosts.receive(HELLO, pb.Heartbeat.FromString(heartbeat.SerializeToString()), stream[0])
    return heartbeat


def held(hosts):
    return list(hosts.links["node"].agents[""].states)


@pytest.mark.parametrize("seed", range(8))
def test_the_coordinator_has_what_the_agent_has_whatever_breaks(seed, monkeypatch):
    monkeypatch.setattr(changes, "MOST_CALLS", 12)
    random, states, hosts = Random(seed), [], Hosts("run", Jobs(Timeouts()))
    stream, kept = connect(hosts), []
    for _ in range(60):
        states, event = moved(states, random), random.random()
        if event < 0.15:  # the link breaks with a heartbeat on its way, or the coordinator dies
            stream[1].pack(pb.Heartbeat(), states)
            hosts.disconnect(HELLO, stream[0])
            hosts = hosts if event < 0.08 else Hosts("run", Jobs(Timeouts()))
            stream = connect(hosts)
        elif event < 0.25:
            send(hosts, stream, None)
        else:
            send(hosts, stream, states)
            assert held(hosts) == states
            kept.append((held(hosts), deepcopy(states)))
    # Evidence that was taken earlier is not changed by what comes later.
    assert all(then == copy for then, copy in kept)


def test_only_what_has_changed_is_sent_and_like_ranks_are_kept_once():
    hosts = Hosts("run", Jobs(Timeouts()))
    stream = connect(hosts)
    states = [rank(number, 8, 3.0, call("Allreduce")) for number in range(8)]
    first = send(hosts, stream, states)
    assert len(first.changes) < len(codec.encode(states)) / 3
    assert len({id(state.communicators) for state in held(hosts)}) == 1
    states[5].quiet_for = 4.0
    sent = msgspec.msgpack.decode(send(hosts, stream, states).changes)
    assert sent["ranks"] == [{}] * 5 + [{"quiet_for": 4.0}] + [{}] * 2


@pytest.mark.parametrize(
    "changed",
    [{"quiet_for": 1.0}, {"rank": "0"}, {"pending": [[0] * 9]}, {"communicators": [b"\xc1"]}],
)
def test_changes_that_build_on_nothing_or_are_damaged_are_refused(changed):
    hosts = Hosts("run", Jobs(Timeouts()))
    data = codec.encode({"number": 1, "ranks": [changed], "calls": [], "anew": False})
    with pytest.raises((ValueError, *codec.MALFORMED)):
        hosts.receive(HELLO, pb.Heartbeat(changes=data), connect(hosts)[0])
    assert held(hosts) == []
