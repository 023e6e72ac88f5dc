import sys
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.errors import UserError
from hangwatch.terminal import say


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="A bundle, or a folder with runs anywhere below it."
        ),
    ],
    format: Annotated[
        str,
        typer.Option(
            envvar="HANGWATCH_FORMAT", metavar="F", help="text, json, markdown, html or folded."
        ),
    ] = "text",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Instead of stdout.")
    ] = None,
) -> None:
    """Read bundles and summaries, and diagnose each incident again."""
    from hangwatch.bundle.findings import gather
    from hangwatch.report.formats import FORMATS

    if format not in FORMATS:
        raise UserError(f"--format: there is no {format!r}; choose from {', '.join(FORMATS)}")
    findings = gather(paths)
    for problem in findings.problems:
        say(f"left out: {problem}")
    data = FORMATS[format](findings).encode(errors="replace")
    if not data:
        say("there are no stacks to fold; `hangwatch dump` takes those of a live job")
    if output is None:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
        return
    if output.suffix == ".zip":
        raise UserError(f"-o {output} would overwrite or pass for a bundle; choose another name")
    try:
        output.touch(mode=0o600)
        output.write_bytes(data)
    except OSError as error:
        raise UserError(
            f"cannot write {output} ({error.strerror}); choose another with -o"
        ) from None
