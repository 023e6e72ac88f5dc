"""Serves the site with Waitress, until a signal ends it."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from urllib.parse import urlencode

from waitress.server import create_server

from hangwatch.deadline import try_thread
from hangwatch.errors import UserError
from hangwatch.history.database.url import as_url, checked, is_url
from hangwatch.rpc.address import Address
from hangwatch.serve.access import PARAMETER
from hangwatch.serve.app import make_app
from hangwatch.serve.catalogue import Catalogue, Source
from hangwatch.serve.folders import FolderSource
from hangwatch.terminal import say

_THREADS = 16
_MOST_BODY_BYTES = 1024  # no request has one, and Waitress would store it before we could refuse


def serve(sources: Sequence[str], listen: Address, secret: str) -> None:
    catalogue = Catalogue([_source(as_url(each)) for each in dict.fromkeys(sources)])
    listener = _listener(listen)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each that waits
    server = create_server(
        make_app(catalogue, secret),
        sockets=[listener],
        threads=_THREADS,
        max_request_body_size=_MOST_BODY_BYTES,
        asyncore_use_poll=True,
        ident="hangwatch",
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try_thread(catalogue.runs)  # while the link is on its way to a browser
    address = Address(listen.host, listener.getsockname()[1])
    if listen.is_wildcard:
        address = address._replace(host=socket.gethostname())
    if not listen.is_loopback:
        say("other hosts can reach the page, and its traffic is not encrypted")
    print(f"http://{address}/?{urlencode({PARAMETER: secret})}", flush=True)
    server.run()


def _source(given: str) -> Source:
    if is_url(given):
        url = checked(given, "serve")
        from hangwatch.serve.database import DatabaseSource  # which needs another extra

        return DatabaseSource(url)
    if not os.path.isdir(given):
        raise UserError(f"there is no folder {given}; give a folder with runs below it, or a URL")
    return FolderSource(os.path.abspath(given))


def _listener(address: Address) -> socket.socket:
    try:
        return socket.create_server(address, family=address.family)
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]  # Python adds the address to it
        raise UserError(
            f"cannot listen on {address}: {reason}; choose another with --listen"
        ) from None
