from pathlib import Path

from hangwatch.cli.live import LiveRun, print_for_each_run
from hangwatch.model.plan import DEFAULT_OUT
from hangwatch.terminal import printable


def dump(run: LiveRun = Path(DEFAULT_OUT)) -> int:
    """Save every rank's stack of a live job now, and print the bundle's path."""
    from hangwatch.coordinator.client import snapshot_of

    return print_for_each_run(
        run, lambda folder: "".join(f"{printable(str(path))}\n" for path in snapshot_of(folder))
    )
