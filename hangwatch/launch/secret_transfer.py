"""Takes the secret to the hosts of horovodrun or deepspeed, which may share no folder with ours.

They put the environment on ssh's command line, where other users can read it. So the secret
goes the same way, with the same settings, but on standard input.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hangwatch.deadline import try_thread
from hangwatch.errors import UserError
from hangwatch.launch.environment import starter_script, unwatched
from hangwatch.launch.reach import DEEPSPEED_HOSTS
from hangwatch.probe.settings import SECRET_VARIABLE, VARIABLE, Settings
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import read_file

_AT_ONCE = 16
_LONGEST_S = 30


class _Names(NamedTuple):
    """A launcher's own options."""

    port: tuple[str, ...]
    file: tuple[str, ...]
    key: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    default_file: str = ""


_LAUNCHERS = {
    "horovodrun": _Names(
        ("-p", "--ssh-port"),
        ("-hostfile", "--hostfile"),
        ("-i", "--ssh-identity-file"),
        ("-H", "--hosts"),
    ),
    "deepspeed": _Names(("--ssh_port",), ("-H", "--hostfile"), default_file=DEEPSPEED_HOSTS),
}


def deliver(command: Sequence[str], settings: Settings, secret: str) -> None:
    """Starts each host's agent with the secret. It does not wait, and failing harms nothing."""
    if (names := _LAUNCHERS.get(os.path.basename(command[0]))) is None:
        return
    ssh = ["ssh", "-o", "BatchMode=yes"]
    for flag, options in (("-p", names.port), ("-i", names.key)):
        if value := _option(command, *options):
            ssh += [flag, value]
    script = (
        f"read -r {SECRET_VARIABLE}; export {SECRET_VARIABLE} "
        f"{VARIABLE}={shlex.quote(settings.encode())}; {starter_script()}"
    )

    def to(host: str) -> None:
        if not Address(host, 0).is_this_host():
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(
                    [*ssh, "--", host, f"sh -c {shlex.quote(script)}"], input=f"{secret}\n",
                    env=unwatched(os.environ), text=True, capture_output=True, timeout=_LONGEST_S,
                    start_new_session=True, check=False,
                )  # fmt: skip

    def to_each(hosts: Sequence[str]) -> None:
        for host in hosts:
            to(host)

    hosts = _hosts(command, names)
    for first in range(min(_AT_ONCE, len(hosts))):
        try_thread(partial(to_each, hosts[first::_AT_ONCE]))


def _option(command: Sequence[str], *names: str) -> str:
    """Returns the value of a launcher's option, and ignores the program's own options."""
    words = [part for word in command[1:] for part in word.split("=", 1)]
    for before, word, value in zip(["-", *words], words, words[1:], strict=False):
        if word in names:
            return value
        if not word.startswith("-") and not before.startswith("-"):
            break
    return ""


def _hosts(command: Sequence[str], names: _Names) -> list[str]:
    listed = _option(command, *names.hosts).replace(",", "\n")
    if path := _option(command, *names.file) or names.default_file:
        with suppress(UserError):
            listed = read_file(path, "list of hosts").decode(errors="replace")
    return sorted(set(re.findall(r"(?m)^\s*([\w.-]+)", listed)))
