"""How an agent finds its job's coordinator, and each side learns that the other is the job's.

The agent sends a signed datagram to a port that follows from the job's id. The signed answer names
the coordinator's port. So the secret goes only to a port that the job's own leader holds, whoever
else may listen on the node. UDP, since a TCP port could be one that the job wants for itself.
"""

from __future__ import annotations

import os
import socket
import zlib

from hangwatch.probe.settings import LEADER_VARIABLE

MOST_BYTES = 60_000
_PORTS = range(20000, 29000)  # below Linux's ephemeral ones
_CHOICES = 3  # jobs can share a node
_MAC_BYTES = 32


class LeadingStep:
    """The step that leads the others of its job, as the prolog has named it."""

    def __init__(self) -> None:
        self.step, _, self.nodes = os.environ[LEADER_VARIABLE].partition(" ")
        self.job_id = self.step.partition(".")[0]
        self.is_batch = self.step.endswith(".batch")
        digests = (zlib.crc32(f"{choice} {self.step}".encode()) for choice in range(_CHOICES))
        self.ports = [_PORTS[digest % len(_PORTS)] for digest in digests]

    def secret(self) -> str:
        import pwd

        from hangwatch.rpc.secret import derived_secret

        # Not $HOME, which many batch scripts change.
        config = os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".config")
        return derived_secret(config, f"slurm {self.step}")

    def open_door(self) -> socket.socket | None:
        both = socket.has_dualstack_ipv6()
        door = socket.socket(socket.AF_INET6 if both else socket.AF_INET, socket.SOCK_DGRAM)
        if both:
            door.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        for port in self.ports:
            try:
                door.bind(("", port))
            except OSError:
                continue
            return door
        door.close()
        return None


def signed(secret: str, body: bytes, question: bytes = b"") -> bytes:
    """Signs a knock, or the answer to the knock `question`."""
    import hmac

    return hmac.digest(secret.encode(), question[:_MAC_BYTES] + body, "sha256") + body


def checked(secret: str, message: bytes, question: bytes = b"") -> bytes | None:
    import hmac

    body = message[_MAC_BYTES:]
    return body if hmac.compare_digest(signed(secret, body, question), message) else None
