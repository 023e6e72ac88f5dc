from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli.options import become_a_service


def coordinator(
    run: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Take over the live run in this folder.")
    ],
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """The half that gathers heartbeats and gives verdicts."""
    become_a_service(outlive_signals=supervised)
    import asyncio

    from hangwatch.bundle.folder import RunFolder
    from hangwatch.coordinator.server import serve

    asyncio.run(serve(RunFolder(run.absolute()), supervised))
