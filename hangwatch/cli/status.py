from pathlib import Path

from hangwatch.cli.live import LiveRun, print_for_each_run
from hangwatch.model.plan import DEFAULT_OUT


def status(run: LiveRun = Path(DEFAULT_OUT)) -> int:
    """Show what each rank of a live job is doing."""
    from hangwatch.coordinator.client import status_of
    from hangwatch.report.status import status_text

    return print_for_each_run(run, lambda folder: status_text(*status_of(folder)))
