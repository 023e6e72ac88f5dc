"""A coordinator in the test's own process, which hears from hosts that the test plays."""

import asyncio

from msgspec.structs import replace

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.model.plan import Plan, Policy
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.changes import Encoder
from tests.diagnosis.ranks import call, idle, rank
from tests.harness import PATIENCE_S
from tests.report.samples import RUN


def blocked(seconds=30.0):
    """Rank 0, on host a, waits for rank 1, on host b."""
    waiter = rank(0, 2, seconds, call("Barrier"), host="a")
    return waiter, rank(1, 2, seconds, host="b", activity=idle(seconds))


class Rig:
    def __init__(self, folder, verdict_file="", notify=(), attempt=0, **policy):
        self.told, self._streams, self._encoders = [], {}, {}
        self.dumps = {}  # that the hosts answer with, by world and rank
        run = replace(RUN, attempt=attempt)
        plan = Plan(run, Policy(**policy), "", "", str(folder), str(folder), None, "", verdict_file)
        self.coordinator = Coordinator(
            plan, RunFolder(folder), self.told.append, Destinations(notify)
        )
        self.hosts = self.coordinator.hosts

    def beat(self, *states, request=None):
        for host in dict.fromkeys(state.host for state in states):
            own = [state for state in states if state.host == host]
            hello = pb.Heartbeat(host=host, guest="joined")
            known = self._streams.get(host)
            commands = known[0] if known else self.hosts.connect(hello)
            self._streams[host] = commands, own
            encoder = self._encoders.setdefault(commands, Encoder())
            beat = pb.Heartbeat(changes=encoder.encode(own))
            if request:
                self._answer(beat, request)
            self.hosts.receive(hello, beat, commands)

    def _answer(self, beat, request):
        beat.answers = request.id
        for world, dumps in self.dumps.items():
            if world == request.world:
                beat.dumps = codec.encode_dumps(dumps)
            elif request.with_others:
                beat.other_dumps[world] = codec.encode_dumps(dumps)

    def lose(self, host, seconds):
        """Its stream stays open, as when a machine loses power."""
        self._streams.pop(host, None)
        self.hosts.links[host].agents["joined"].heard -= seconds

    async def until(self, condition):
        async def serve():
            while not condition():
                self.coordinator.tick()
                for commands, states in list(self._streams.values()):
                    asked = commands.waiting.pop(0).collect if commands.waiting else None
                    self.beat(*states, request=asked)
                await asyncio.sleep(0.005)

        await asyncio.wait_for(serve(), PATIENCE_S)
