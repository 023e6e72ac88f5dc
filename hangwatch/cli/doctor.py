import os
from typing import Annotated

import typer

from hangwatch.errors import UserError


def doctor(
    launcher: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- LAUNCHER...]", help="Without the program that it starts."),
    ] = None,
    pid: Annotated[
        list[int] | None, typer.Option("--pid", metavar="PID", help="Also try this process.")
    ] = None,
    invitation: Annotated[str, typer.Option(hidden=True)] = "",
) -> int:
    """Say whether hangwatch will work here, or on a launcher's hosts, and what to change.

    Exits with 1 if a check fails.
    """
    from hangwatch.doctor.check import checks_text
    from hangwatch.doctor.local import host_checks, process_checks
    from hangwatch.doctor.remote import launcher_checks, report_to_launcher

    if invitation:
        report_to_launcher(invitation)
        return 0
    if launcher and (pid or launcher[0].isdecimal()):
        raise UserError("give either --pid PID, or a launcher after --")
    if launcher:
        by_host = launcher_checks(launcher)
    else:
        of_processes = [check for each in pid or () for check in process_checks(each)]
        by_host = {os.uname().nodename: host_checks() + of_processes}
    print(checks_text(by_host))
    return int(any(check.level == "FAIL" for checks in by_host.values() for check in checks))
