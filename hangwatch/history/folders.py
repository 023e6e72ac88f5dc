"""Reads the runs below some paths. It takes their summaries as they are, and so opens no bundle."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hangwatch.bundle.folder import SUMMARY, RunFolder
from hangwatch.bundle.read import read_bundle
from hangwatch.errors import UserError
from hangwatch.history.rows import Rows, rows_of
from hangwatch.model.run import Summary

_BUNDLE = re.compile(r"\d+-(hang|crash|slowdown)\.zip")


def runs_below(paths: Sequence[Path], since: str, warn: Callable[[str], None]) -> list[Rows]:
    """Returns each run once, however many copies of it there are."""
    found: dict[str, Summary] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"there is no {path}; give a folder with runs below it, or a URL")
        for summary in _summaries(path, warn):
            if other := found.get(summary.run.id):
                older, summary = sorted((other, summary), key=lambda each: each.run.seconds)
                summary.incidents = older.incidents + summary.incidents
            summary.run.speed = None
            summary.stalls = tuple(each for each in summary.stalls if each.incident.lasted is None)
            found[summary.run.id] = summary
    return [rows_of(summary) for summary in found.values() if summary.run.started >= since]


def _summaries(path: Path, warn: Callable[[str], None]) -> Iterator[Summary]:
    if not path.is_dir():
        yield RunFolder(path.parent).read_summary() if path.name == SUMMARY else _of_bundle(path)
        return
    walk = os.walk(path, onerror=lambda e: warn(f"cannot read {e.filename}: {e.strerror}"))
    for folder, _, names in walk:
        # A bundle that was copied out of its folder is all that is known of its run.
        for name in [SUMMARY] if SUMMARY in names else filter(_BUNDLE.fullmatch, names):
            try:
                yield from _summaries(Path(folder, name), warn)
            except UserError as error:
                warn(str(error))


def _of_bundle(path: Path) -> Summary:
    bundle = read_bundle(path)
    return Summary(bundle.run, (bundle.incident,))
