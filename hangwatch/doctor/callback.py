"""Tries whether a compute host can reach the launcher's host, as its agent will have to."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from hangwatch.doctor.check import Check
from hangwatch.launch.reach import own_addresses

_DIAL_S = 5.0


def listen(everywhere: bool, word: str, held: ExitStack) -> str:
    """Answers each caller with `word`. Returns what `dial` needs."""
    both = everywhere and socket.has_dualstack_ipv6()
    server = socket.create_server(
        ("" if everywhere else "127.0.0.1", 0),
        family=socket.AF_INET6 if both else socket.AF_INET,
        backlog=socket.SOMAXCONN,
        dualstack_ipv6=both,
    )
    held.enter_context(server)

    def answer() -> None:
        while server.fileno() >= 0:
            with suppress(OSError), server.accept()[0] as caller:
                caller.sendall(word.encode())

    threading.Thread(target=answer, daemon=True).start()
    hosts = ["127.0.0.1", *(own_addresses() if everywhere else ())]
    return ",".join((word, str(server.getsockname()[1]), *hosts))


def dial(invitation: str) -> Check:
    word, port, *hosts = invitation.split(",")

    def answers(host: str) -> bool:
        # A private address may be another machine's, as seen from here.
        with suppress(OSError), socket.create_connection((host, int(port)), _DIAL_S) as line:
            return line.recv(len(word)) == word.encode()
        return False

    with ThreadPoolExecutor(len(hosts)) as pool:
        if any(pool.map(answers, hosts)):
            return Check("ok", "network", "it reaches the host where the launcher runs")
    return Check(
        "FAIL",
        "network",
        f"it cannot reach the launcher's host at {', '.join(hosts)}; open a TCP port to it, and "
        "give that with `hangwatch run --coordinator HOST:PORT`",
    )
