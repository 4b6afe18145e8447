"""`tfscope run`: run a job unchanged, and say where its time went."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from tfscope.commands._options import NoTrace, Output, Own, TraceDevices


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="The job's usual command line.")],
    output: Output = None,
    no_trace: NoTrace = False,
    trace_devices: TraceDevices = False,
    own: Own = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Record without printing the summary.")] = False,
) -> None:
    """Run and record a job, print the summary to stderr, and exit with the job's status."""
    from tfscope.live.launch import Launch
    from tfscope.live.naming import claim
    from tfscope.live.signals import exit_like

    launch = Launch(command, claim(output, command), trace=not no_trace, device_trace=trace_devices or None)
    status = launch.wait()
    if launch.fault:
        print(f"tfscope: recording stopped early ({launch.fault})", file=sys.stderr)
    if not quiet:
        summarise(launch.recording, tuple(own or ()))
    exit_like(status)


def summarise(recording: Path, own: tuple[str, ...] = ()) -> None:
    """Nothing that goes wrong here may change the job's exit status."""
    from tfscope.analyzers.analysis import analyze
    from tfscope.analyzers.options import Options
    from tfscope.load import load
    from tfscope.render.summary import print_summary

    try:
        print_summary(analyze(load([recording]), Options(own=own)), str(recording), sys.stderr)
    except (Exception, KeyboardInterrupt) as error:
        print(f"tfscope: no summary ({error or 'interrupted'}); the recording is in {recording}", file=sys.stderr)


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(run)
