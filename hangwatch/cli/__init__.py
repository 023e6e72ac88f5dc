"""The command line: one thin module a command.

Each imports what it needs when it is called, so that `run` starts its job without loading gRPC.
"""

import os
import sys
from typing import Annotated

import typer

from hangwatch import __version__
from hangwatch.cli import (
    agent,
    attach,
    command_line,
    coordinator,
    demo,
    doctor,
    dump,
    explain,
    history,
    inject,
    options,
    report,
    run,
    serve,
    slurm,
    status,
    webhook,
)
from hangwatch.errors import UserError
from hangwatch.terminal import say

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
# Everything after the command's first word is the job's, even without `--`.
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(attach.attach)
app.command()(explain.explain)
app.command()(report.report)
app.command()(history.history)
app.command()(serve.serve)
app.command()(status.status)
app.command()(dump.dump)
app.command()(coordinator.coordinator)
app.command()(agent.agent)
app.command()(inject.inject)
app.command()(webhook.webhook)
app.command()(slurm.slurm)
app.command(hidden=True)(slurm.slurm_leader)
app.command(hidden=True)(slurm.slurm_agent)
app.command()(doctor.doctor)


@app.callback(invoke_without_command=True)
def _hangwatch(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Says which rank of a distributed training job hangs, on which line, and why."""
    if version or context.invoked_subcommand is None:
        print(f"hangwatch {__version__}" if version else context.get_help())
        raise typer.Exit()
    if context.invoked_subcommand in ("run", "slurm-leader"):
        context.default_map = {context.invoked_subcommand: options.usable_defaults()}


def main() -> None:
    private = command_line.private_words(sys.argv[1:])
    command_line.hide_from_process_list(private)
    try:
        sys.exit(app(prog_name="hangwatch", standalone_mode=False))
    except UserError as error:
        say(command_line.hide_from_error(private, str(error)))
        sys.exit(error.status)
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`
        os._exit(141)
    except Exception as error:
        # Typer's usage errors have no public base class in all the versions that we support.
        if hasattr(error, "format_message"):
            problem = f"{error.format_message().rstrip('.')}; see --help"
        elif isinstance(error, OSError) and error.filename:  # even `Path.exists` can raise one
            problem = f"cannot use {error.filename}: {error.strerror}"
        else:
            raise
        say(command_line.hide_from_error(private, problem))
        sys.exit(UserError.status)
