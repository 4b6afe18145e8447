"""`tfscope run`: run a job unchanged, and say where its time went."""

from __future__ import annotations

from typing import Annotated

import typer

from tfscope.commands._options import NoTrace, Output, Own, TraceDevices
from tfscope.commands._running import record


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="The job's usual command line.")],
    output: Output = None,
    no_trace: NoTrace = False,
    trace_devices: TraceDevices = False,
    own: Own = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Record without printing the summary.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Watch it in the terminal UI. It gets no stdin.")] = False,
) -> None:
    """Run and record a job, print the summary to stderr, and exit with the job's status."""
    record(command, output, not no_trace, trace_devices or None, tuple(own or ()), quiet=quiet, live=live)


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(run)
