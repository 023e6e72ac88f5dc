"""Health checks and metrics for an agent that runs as a service. It opens no port unless asked."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from hangwatch.agent.host import HostAgent
from hangwatch.errors import UserError
from hangwatch.rpc.address import Address
from hangwatch.rpc.monitoring import Health, Reading, serve_metrics

_RUNS = Health(True, "ok: this agent runs; only the coordinator's /healthz tells of a hang")


def serve_monitored(
    agent: HostAgent, job_id: str, health_at: Address | None, metrics_at: Address | None
) -> None:
    server = health_at and _serve_health(health_at)
    if metrics_at:
        serve_metrics(metrics_at, job_id, lambda: _readings(agent), lambda: _RUNS)
    agent.serve()
    if server:
        server.stop(None)


def _serve_health(address: Address) -> grpc.Server:
    """Starts a gRPC health server that always answers as healthy.

    It does so with no coordinator too: between attempts there is none, and a restart is no cure.
    """
    server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    try:
        server.add_insecure_port(str(address._replace(host=address.host or "::")))
    except RuntimeError:
        raise UserError(f"--health: cannot listen on {address}; choose another address") from None
    server.start()
    return server


def _readings(agent: HostAgent) -> Iterator[Reading]:
    yield "agent_connected", "1 while the coordinator accepts this agent.", int(agent.stream.is_up)
    yield "agent_ranks", "Running ranks on this host.", agent.living_ranks
