from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli import options
from hangwatch.durations import parse_duration
from hangwatch.errors import UserError
from hangwatch.model.run import TIME_FORMAT
from hangwatch.terminal import say


def history(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="PATH|URL...", help="Folders with runs below them, or a database."),
    ],
    since: Annotated[
        str, typer.Option(metavar="DURATION", help="Only runs that began in the last 30d, say.")
    ] = "",
    format: Annotated[
        str, typer.Option(metavar="F", help="text, json, html, or hosts for sbatch --exclude.")
    ] = "text",
    output: options.Output = None,
    into: Annotated[
        str, typer.Option(metavar="URL", help="Load the folders into this database instead.")
    ] = "",
) -> None:
    """Over many runs: the costliest causes and lines, and the hosts that keep failing."""
    from hangwatch.history.database.url import as_url, checked, is_url
    from hangwatch.history.folders import runs_below
    from hangwatch.history.formats import FORMATS
    from hangwatch.history.tally import Tally

    if format not in FORMATS:
        raise UserError(f"--format: there is no {format!r}; choose from {', '.join(FORMATS)}")
    given = list(map(as_url, sources))
    urls = {checked(source, "history") for source in given if is_url(source)}
    if len(urls) > (0 if into else 1):
        raise UserError("give one database at a time; --into loads run folders alone")
    target, start = into and checked(into, "--into"), _start(since)
    paths = [Path(source) for source in given if not is_url(source)]
    found = runs_below(paths, start, lambda problem: say(f"left out: {problem}"))
    if not (found or urls):
        say(f"there are no runs{' that recent' * bool(since)} under {paths[0]}")
    if target or urls:
        from hangwatch.history.database.store import Store

        if target:
            Store(target).write(found)
            say(f"loaded {len(found):,} run{'s' * (len(found) != 1)}; the database has each once")
            return
        tally = Store(urls.pop()).count(start, found)
    else:
        tally = Tally()
        for rows in found:
            tally.add(rows)
    options.write_output(FORMATS[format](tally), output)


def _start(since: str) -> str:
    try:
        seconds = parse_duration(since) if since else None
    except ValueError as error:
        raise UserError(f"--since: {error}") from None
    now = datetime.now(timezone.utc)
    return "" if seconds is None else (now - timedelta(seconds=seconds)).strftime(TIME_FORMAT)
