"""Prometheus metrics and /healthz, read from the live objects at each request."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Metric, make_wsgi_app, start_http_server
from prometheus_client.registry import Collector

from hangwatch.rpc.address import Address
from hangwatch.terminal import say

Samples = Iterable[tuple[dict[str, str], float]]
Reading = tuple[str, str, float | Samples]  # name, meaning, value; a counter's name ends in _total


class Health(NamedTuple):
    is_well: bool
    line: str


class _Readings(Collector):
    def __init__(self, job_id: str, read: Callable[[], Iterable[Reading]]) -> None:
        self._job_id, self._read = job_id, read

    def collect(self) -> Iterator[Metric]:
        for short_name, meaning, value in self._read():
            name = f"hangwatch_{short_name}"
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = Metric(name.removesuffix("_total"), meaning, kind)
            for labels, number in [({}, value)] if isinstance(value, (int, float)) else value:
                metric.add_sample(name, {"job_id": self._job_id, **labels}, number)
            yield metric


def serve_metrics(
    address: Address,
    job_id: str,
    read: Callable[[], Iterable[Reading]],
    check: Callable[[], Health],
) -> None:
    """Serves them and /healthz, or warns that it cannot. Other threads call `read` and `check`."""
    registry = CollectorRegistry()
    registry.register(_Readings(job_id, read))
    try:
        server, _ = start_http_server(address.port, address.host or "0.0.0.0", registry)
    except OSError as error:
        say(f"cannot serve metrics on {address} ({error.strerror}); going on without them")
        return
    server.set_app(partial(_answer, make_wsgi_app(registry), check))


def _answer(
    metrics: Callable[..., Iterable[bytes]],
    check: Callable[[], Health],
    request: dict[str, Any],
    begin: Callable[[str, list[tuple[str, str]]], object],
) -> Iterable[bytes]:
    """Gives the metrics on every path but one, as Prometheus's own server does on all."""
    if request["PATH_INFO"].rstrip("/") != "/healthz":
        return metrics(request, begin)
    health = check()
    status = "200 OK" if health.is_well else "503 Service Unavailable"
    begin(status, [("Content-Type", "text/plain; charset=utf-8")])
    if request["REQUEST_METHOD"] == "HEAD":
        return []
    return [f"{health.line}\n".encode()]
