"""Has every host end what is left of the job, before the command is started again."""

import asyncio
import time
from collections.abc import Callable

from hangwatch.coordinator import control
from hangwatch.coordinator.server.hosts import Agent, Hosts
from hangwatch.rpc import watch_pb2 as pb

_ASK_EVERY_S = 0.2
_RETURN_S = 5.0  # for an agent that died to be started again
_MOST_NAMED = 4


async def clear_hosts(hosts: Hosts, is_called_off: Callable[[], bool]) -> str:
    """Returns once all hosts are clear, or else with what stands in the way of a restart."""
    began = patient_at = time.monotonic()
    while not is_called_off():
        waited = time.monotonic() - began
        awaited, gone = set(), set()
        for name, link in hosts.links.items():
            for guest, agent in link.agents.items():
                if guest and not agent.commands and waited >= _RETURN_S:
                    gone.add(name)
                if _is_awaited(agent, bool(guest), waited):
                    awaited.add(name)
        if gone:
            return f"`hangwatch run` has ended on {_named(gone)}, by a signal or with no --restart"
        if not awaited:
            return ""
        if _is_patient(hosts, awaited):
            patient_at = time.monotonic()
            control.tell_supervisor(control.WAITING)
        elif time.monotonic() - patient_at >= control.CLEAR_S:
            return f"processes of the job may still be running on {_named(awaited)}"
        hosts.broadcast(pb.Command(clear=pb.Clear()), awaited)
        await hosts.collect(pb.Collect(), awaited, 1.0)
        await asyncio.sleep(_ASK_EVERY_S)
    return "the restart was called off"


def _is_patient(hosts: Hosts, names: set[str]) -> bool:
    """Tells whether a host that is still heard waits for a process to finish its work."""
    agents = (agent for name in names for agent in hosts.links[name].agents.values())
    lately = time.monotonic() - _RETURN_S
    return any(agent.clearing and not agent.cleared and agent.heard > lately for agent in agents)


def _is_awaited(agent: Agent, is_guest: bool, waited: float) -> bool:
    if is_guest or agent.commands or not agent.hung_up:
        return not agent.cleared
    # Slurm ends the agent with all else of a step. But it may have died alone, and come back.
    return agent.has_living_ranks and waited < _RETURN_S


def _named(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + more
