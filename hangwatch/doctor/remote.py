"""Runs the trials wherever the user's launcher puts its ranks."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import msgspec

from hangwatch import __version__, versions
from hangwatch.doctor import arrival, callback
from hangwatch.doctor.check import Check
from hangwatch.doctor.local import host_checks
from hangwatch.errors import UserError
from hangwatch.launch import launchers, reach
from hangwatch.launch.environment import own_command
from hangwatch.launch.start import CannotStart

# A check is one short line, since launchers interleave and prefix their ranks' output.
_MARK = "hangwatch-doctor"
_LINE = re.compile(rf"{_MARK} (\S+) (\{{.*\}})")
_INSTALLED = re.compile(r"hangwatch (\S+) on Python ")
_PROGRAM = re.compile(r"(.*/)?python[\d.]*|.*\.py")
_TORCHRUN = ("torchrun", "torch.distributed.run")


def report_to_launcher(invitation: str) -> None:
    """Runs the checks on one of a launcher's hosts, and prints them for `launcher_checks`."""
    for check in (*host_checks(), callback.dial(invitation)):
        os.write(1, f"{_MARK} {os.uname().nodename} {_encoded(check)}\n".encode())


def _encoded(check: Check) -> str:
    return msgspec.json.encode(check).decode()


def launcher_checks(launcher: Sequence[str]) -> dict[str, list[Check]]:
    """Runs the checks through a launcher, and returns them by host.

    The launcher's own errors go to stderr, and it may wait in a queue.
    """
    programs = launchers.program_positions(launcher) if launchers.is_mpi_launcher(launcher) else []
    has_program = any(os.path.basename(launcher[at]) not in arrival.RUNTIMES for at in programs)
    if has_program or any(map(_PROGRAM.fullmatch, launcher[1:])):
        raise UserError("leave out the program: hangwatch doctor -- mpirun -np 2 -H node-1,node-2")
    if any(os.path.basename(word) in _TORCHRUN for word in launcher):
        launcher = [*launcher, "--no-python"]
    with ExitStack() as held:
        everywhere = reach.has_other_hosts(launcher, os.environ)
        invitation = callback.listen(everywhere, os.urandom(8).hex(), held)
        env = arrival.marked(os.environ)
        command = [*launcher, "/bin/sh", "-c", _script(invitation)]
        try:
            done = subprocess.run(
                launchers.adapted(command, env, everywhere),
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise CannotStart(launcher[0], error) from None
    found: dict[str, dict[str, Check]] = {}
    for host, text in _LINE.findall(done.stdout):
        with suppress(msgspec.DecodeError):
            check = _of_our_version(msgspec.json.decode(text, type=Check))
            checks = found.setdefault(host, {})
            if check.subject not in checks or check.level != "ok":  # a host has many ranks
                checks[check.subject] = check
    by_host = {host: list(checks.values()) for host, checks in found.items()}
    if done.returncode or not found:
        text = f"it exited with status {done.returncode}, and {len(found)} hosts answered"
        by_host[launcher[0]] = [Check("FAIL", "launcher", f"{text}; try it with `hostname` first")]
    return by_host


def _of_our_version(check: Check) -> Check:
    """Fails a host's sound installation if it is of another version."""
    found = _INSTALLED.match(check.text)
    if found and found[1] != __version__:
        return Check(
            "FAIL", check.subject, versions.mismatch("its own", found[1], "the launcher's")
        )
    return check


def _script(invitation: str) -> str:
    folder, *command = own_command("doctor", "--invitation", invitation)
    text = f"hangwatch does not start from {command[0]}; install it at that path on every host"
    start = f"cd {shlex.quote(folder)} && {shlex.join(command)}"
    installation = [*arrival.path_trials(), (start, Check("FAIL", "installation", text))]
    return "; ".join(map(_first_failure, (installation, arrival.variable_trials())))


def _first_failure(trials: Sequence[arrival.Trial]) -> str:
    """Returns shell code that prints the check of the first trial that fails."""
    tell = f"printf '{_MARK} %s %s\\n' \"$(uname -n)\""
    branches = (
        f"if ! {{ {trial}; }}; then {tell} {shlex.quote(_encoded(check))}; "
        for trial, check in trials
    )
    return "el".join(branches) + "fi"
