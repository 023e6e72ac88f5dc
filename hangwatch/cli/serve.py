import secrets
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.errors import UserError
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import read_secret


# Its options take no variables. Those of the same names hold a job's address and secret.
def serve(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="PATH|URL...", help="Folders with runs below them, or databases."),
    ],
    listen: Annotated[
        str, typer.Option(metavar="[HOST]:PORT", help="With no HOST, it is every interface.")
    ] = "127.0.0.1:29780",
    secret_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page's secret. By default each start makes one."),
    ] = None,
) -> None:
    """One web page of many jobs, with those that are stuck now first. It prints its link."""
    address = Address.parse(listen.strip())
    if not (find_spec("flask") and find_spec("waitress")):
        raise UserError("serve needs an extra: pip install 'hangwatch[serve]'")
    from hangwatch.serve import server

    secret = read_secret(secret_file) if secret_file else secrets.token_hex(32)
    server.serve(sources, address, secret)
