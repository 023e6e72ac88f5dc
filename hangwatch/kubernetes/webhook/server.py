"""The webhook's HTTPS server."""

import json
import socket
import socketserver
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hangwatch.rpc.address import Address
from hangwatch.terminal import say

_MOST_BYTES = 8 << 20  # an update holds two objects, and the API server takes 3 MB for each
_SILENCE_S = 10.0


class _Certificate:
    """A certificate's files, which are read again when they change."""

    def __init__(self, certificate: str, key: str) -> None:
        self._paths = certificate, key
        self._contents = self._read()
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        # Half of a renewal does not load, and the certificate from before serves until the rest.
        with suppress(OSError):
            if (contents := self._read()) != self._contents:
                self._context, self._contents = self._load(), contents
        return self._context

    def _read(self) -> list[bytes]:
        return [Path(path).read_bytes() for path in self._paths]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._paths, password=str)
        return context


class Server(socketserver.ThreadingTCPServer):
    """Gives each connection a thread from its handshake on, so a stalled one stops no other."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(
        self, address: Address, tls: tuple[str, str], answer: Callable[[Any], object]
    ) -> None:
        self.answer, self._certificate = answer, _Certificate(*tls)
        self.address_family = address.family
        if not address.host and socket.has_dualstack_ipv6():
            self.address_family = socket.AF_INET6
        super().__init__(address, _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_SILENCE_S)
        context = self._certificate.context()
        # A client that leaves, stalls or speaks no TLS concerns nobody else.
        with suppress(OSError), context.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        say(f"internal error in a connection: {sys.exc_info()[1]!r}")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if urlsplit(self.path).path == "/healthz":
            self._reply(HTTPStatus.OK, "ok\n")
        else:
            self._reply(HTTPStatus.NOT_FOUND, "POST an AdmissionReview to /mutate\n")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if urlsplit(self.path).path != "/mutate":  # the API server adds ?timeout=
            self._reply(HTTPStatus.NOT_FOUND, "POST an AdmissionReview to /mutate\n")
        elif not (length.isascii() and length.isdecimal()):
            self._reply(HTTPStatus.LENGTH_REQUIRED, "give the body's Content-Length\n")
        elif float(length) > _MOST_BYTES:
            problem = f"the body has over {_MOST_BYTES >> 20} MB, more than any AdmissionReview\n"
            self._reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem)
        elif request := _request_in(self.rfile.read(int(float(length)))):
            self._reply(HTTPStatus.OK, json.dumps(self.server.answer(request)), "application/json")
        else:
            problem = "the body must be an AdmissionReview in JSON, with a request.uid\n"
            self._reply(HTTPStatus.BAD_REQUEST, problem)

    def _reply(self, status: HTTPStatus, text: str, content_type: str = "text/plain") -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Leaves requests to the API server's own log and metrics."""


def _request_in(body: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"request": {"uid": str()} as request}:
                return dict(request)
    return None
