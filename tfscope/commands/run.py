"""`tfscope run`: run a job unchanged, and say where its time went."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfscope.commands._options import NoTrace, Output, Own, TraceDevices
from tfscope.commands.view import has_terminal

if TYPE_CHECKING:
    from tfscope.live.launch import Launch

# Once the UI has been left, the job's output reaches the terminal this often.
PASS_ON_S = 0.1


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
    from tfscope.live.launch import Launch
    from tfscope.live.naming import claim
    from tfscope.live.signals import exit_like

    if live and has_terminal():
        launch, status = _watch(command, claim(output, command), not no_trace, trace_devices or None, tuple(own or ()))
    else:
        if live:
            print("tfscope: --live needs a terminal, so the job runs without it", file=sys.stderr)
        launch = Launch(command, claim(output, command), trace=not no_trace, device_trace=trace_devices or None)
        status = launch.wait()
    if launch.fault:
        print(f"tfscope: recording stopped early ({launch.fault})", file=sys.stderr)
    if not quiet:
        summarise(launch.recording, tuple(own or ()))
    exit_like(status)


def _watch(
    command: list[str], recording: Path, trace: bool, device_trace: bool | None, own: tuple[str, ...]
) -> tuple[Launch, int]:
    """Show the UI until the user leaves it, and from then on the job's output, from its start to its end."""
    import shutil

    from tfscope import store
    from tfscope.analyzers.options import Options
    from tfscope.live import output
    from tfscope.live.controls import RunControls
    from tfscope.live.launch import Launch
    from tfscope.live.rereading import Rereader
    from tfscope.live.signals import passing_signals_to
    from tfscope.live.sources import source_of
    from tfscope.recording import InputError
    from tfscope.tui.app import explore
    from tfscope.tui.subject import Subject

    fresh = not store.is_recording(recording)
    store.create(recording, command)
    with contextlib.closing(output.Output(recording / f"output-{os.getpid()}.log")) as log:
        environment = {"PYTHONUNBUFFERED": "1", **os.environ}  # Python would hold back what it prints to a file
        try:
            launch = Launch(
                command, recording, trace=trace, device_trace=device_trace, environment=environment, output=log.file
            )
        except InputError:
            if fresh:
                shutil.rmtree(recording, ignore_errors=True)
            raise
        with passing_signals_to(launch.job) as signals:
            controls, read = RunControls(launch, signals, trace), Rereader(recording)
            try:
                explore(Subject(shlex.join(command), read, Options(own), source_of, controls, output=log.tail))
            except Exception as error:  # whatever went wrong here, the job must not notice
                print(f"tfscope: the terminal UI stopped ({type(error).__name__}: {error})", file=sys.stderr)
            while not controls.wait(PASS_ON_S):
                log.pass_on(sys.stdout.buffer)
        log.pass_on(sys.stdout.buffer)
    return launch, launch.job.wait()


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
