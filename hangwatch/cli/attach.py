from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli.options import Out
from hangwatch.durations import format_duration, parse_duration
from hangwatch.errors import UserError
from hangwatch.model.plan import DEFAULT_OUT
from hangwatch.terminal import say, write

_SHORTEST_S = 2.0  # activity is measured over whole seconds
_MOST_AT_ONCE = 8


def attach(
    pids: Annotated[
        list[int] | None,
        typer.Argument(
            metavar="[PID...]", help="A launcher or any rank. With none, list the jobs."
        ),
    ] = None,
    out: Out = Path(DEFAULT_OUT),
    watch: Annotated[
        str,
        typer.Option(envvar="HANGWATCH_WATCH", metavar="DURATION", help="How long to sample."),
    ] = "5s",
) -> int:
    """Diagnose, once, a job that was started without hangwatch.

    Exits with 0 whatever the verdict, or with 1 if a bundle could not be written.
    """
    from concurrent.futures import ThreadPoolExecutor

    from hangwatch.attach.jobs import find_jobs, jobs_of
    from hangwatch.attach.listing import job_line, listing
    from hangwatch.attach.process_list import list_processes
    from hangwatch.attach.record import examine
    from hangwatch.report.text import verdict_text
    from hangwatch.report.wording.verdict import why_no_verdict

    try:
        seconds = max(parse_duration(watch), _SHORTEST_S)
    except ValueError as error:
        raise UserError(f"--watch: {error}") from None
    if not pids:
        print(listing(find_jobs(list_processes().values())))
        return 0
    jobs = jobs_of(pids, list_processes())
    for job in jobs:
        say(f"watching for {format_duration(seconds)}: {job_line(job)}")
    status = 0
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        for bundle in pool.map(lambda job: examine(job, seconds, out), jobs):
            write("\n")
            if bundle.incident.verdict is None:
                say(why_no_verdict(bundle.evidence))
            write(verdict_text(bundle))
            status |= bundle.incident.bundle is None
    return status
