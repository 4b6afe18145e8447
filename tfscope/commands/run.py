"""`tfscope run`: run a job unchanged, and say where its time went."""

from __future__ import annotations

import contextlib
import importlib
import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from tfscope.commands._choosing import has_terminal
from tfscope.commands._footprint import stay_small
from tfscope.commands._options import NoTrace, Output, Own, TraceDevices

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
    record(command, output, not no_trace, trace_devices or None, tuple(own or ()), quiet=quiet, live=live)


def record(
    command: list[str],
    output: Path | None,
    trace: bool = True,
    device_trace: bool | None = None,
    own: tuple[str, ...] = (),
    *,
    quiet: bool = False,
    live: bool = False,
    name: str | None = None,
    environment: dict[str, str] | None = None,
) -> NoReturn:
    """Run and record a job, and exit as it did. Once it has started, no fault here may change that status."""
    _fill_closed_streams()
    environment = dict(os.environ if environment is None else environment)
    stay_small()
    from tfscope.live.launch import Launch
    from tfscope.live.naming import claimed
    from tfscope.live.signals import Relay, exit_like

    if live and not has_terminal():
        _say("--live needs a terminal, so the job runs without it")
    with claimed(output, [name] if name else command) as recording, Relay(command) as relay:
        start = partial(Launch, command, recording, trace=trace, device_trace=device_trace, relay=relay)
        if live and has_terminal():
            launch = _watch(start, environment, command, recording, relay.arrived, trace, own)
        else:
            launch = start(environment=environment)
            if not quiet:
                _prepare_summary(launch)
            launch.wait()
        for watch in launch.watches.values() if launch.fault is None else ():
            watch.store_source_edits()
        for alarm in launch.alarms:
            _say(alarm)
        if not quiet and recording.is_dir():
            summarise(recording, own)
        exit_like(launch.job.wait())


def _fill_closed_streams() -> None:
    """Open /dev/null in place of each closed standard stream, in this process only.

    Otherwise the next file to be opened would get that descriptor, and with it whatever is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _say(text: str) -> None:
    from tfscope.report.text import printable

    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:  # or print would use stdout, which is the job's
            print(f"tfscope: {printable(text)}", file=sys.stderr)


def _watch(
    start: Callable[..., Launch],
    environment: dict[str, str],
    command: list[str],
    recording: Path,
    signals: set[int],
    trace: bool,
    own: tuple[str, ...],
) -> Launch:
    """Show the UI until the user leaves it, and from then on the job's output, from its start to its end."""
    from tfscope.live import output
    from tfscope.live.controls import RunControls
    from tfscope.recording.secrets import mask_command
    from tfscope.report.options import Options
    from tfscope.storage import manifest
    from tfscope.storage.rereading import Rereader
    from tfscope.storage.sources import source_of
    from tfscope.tui.app import explore
    from tfscope.tui.subject import Subject

    manifest.create(recording, command)
    with contextlib.closing(output.Output(recording / f"output-{os.getpid()}.log")) as log:
        # Python would hold back what it prints to a file.
        launch = start(environment={"PYTHONUNBUFFERED": "1", **environment}, output=log.file)
        controls = RunControls(launch, signals, trace)
        title = shlex.join(mask_command(command))
        try:
            explore(
                Subject(title, Rereader(recording, Options(own)), Options(own), source_of, controls, output=log.tail)
            )
        except Exception as error:  # whatever went wrong here, the job must not notice
            _say(f"the terminal UI stopped ({type(error).__name__}: {error})")
        while not controls.wait(PASS_ON_S):
            log.pass_on(sys.stdout.buffer)
        log.pass_on(sys.stdout.buffer)
    return launch


def _prepare_summary(launch: Launch) -> None:
    """Import what the summary needs while the job does its own imports, so that the user need not wait at the end."""
    launch.poll()
    with contextlib.suppress(Exception):
        for module in ("analyzers.job.analysis", "render.summary", "storage.load", "storage.rereading"):
            importlib.import_module(f"tfscope.{module}")


def summarise(recording: Path, own: tuple[str, ...] = ()) -> None:
    """Print the summary. A fault or a signal ends only the summary, and leaves the job's exit status alone."""
    from tfscope.live.signals import interruptible

    try:
        with interruptible():
            from tfscope.analyzers.job.analysis import analyze
            from tfscope.render.summary import print_summary
            from tfscope.report.options import Options
            from tfscope.storage.load import load

            if sys.stderr:
                print_summary(analyze(load([recording], Options(own)), Options(own)), str(recording), sys.stderr)
    except BaseException as error:  # rich exits when a pipe is broken
        why = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error) or type(error).__name__
        _say(f"no summary ({why}); the recording is in {recording}")


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(run)
