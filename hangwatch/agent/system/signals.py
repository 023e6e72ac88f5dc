"""Which signals run a handler that could end a process's wait."""

import signal
from typing import NamedTuple

from hangwatch.agent.system import mappings, proc
from hangwatch.probe.frameworks import FRAMEWORKS

# These ask a job to end. Python, shells and launchers all handle some of them.
ENDING = frozenset({signal.SIGINT, signal.SIGQUIT, signal.SIGTERM})
# These mean only what a program makes of them.
_FREE = frozenset({
    signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGIO, signal.SIGCONT,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
})  # fmt: skip
_OF_NATIVE_LIBRARIES = [
    (each.columns["service_libraries"], {signal.Signals[name] for name in each.columns["signals"]})
    for each in FRAMEWORKS.values()
    if "signals" in each.columns
]


class Handlers(NamedTuple):
    """The signals whose handlers a rank's probe has seen being set, by who set them."""

    own: frozenset[int] = frozenset()
    libraries: frozenset[int] = frozenset()


def in_mask(mask: int) -> frozenset[int]:
    return frozenset(number for number in range(1, signal.NSIG) if mask >> number - 1 & 1)


def _listed(pid: int, field: str) -> frozenset[int]:
    return in_mask(int(proc.fields(f"/proc/{pid}/status").get(field, "0"), 16))


def ignored(pid: int) -> frozenset[int]:
    return _listed(pid, "SigIgn")


def awaited(pid: int, known: Handlers) -> frozenset[int]:
    """Returns the signals that have a handler of the user's, or of nobody that is known."""
    handled = _listed(pid, "SigCgt")
    unexplained = (handled & _FREE) - known.libraries
    for libraries, theirs in _OF_NATIVE_LIBRARIES:
        if unexplained & theirs and any(m.name.startswith(libraries) for m in mappings.of(pid)):
            unexplained -= theirs
    # An alarm is set in order to end a wait, whoever sets it.
    return unexplained | (handled & {*known.own, signal.SIGALRM})
