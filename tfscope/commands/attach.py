"""`tfscope attach`: record a job that is already running, and say whether it is stuck, slow or just big."""

from __future__ import annotations

import contextlib
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfscope.commands._choosing import has_terminal, running
from tfscope.commands._footprint import stay_small
from tfscope.commands._options import Json, NoTrace, Output, Own, TotalSteps, TraceDevices

if TYPE_CHECKING:
    from tfscope.collectors.process.discovery import Job
    from tfscope.live.attachment import Settings

LONGEST_S = 365 * 86400.0


def attach(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PID | HOST:PORT...]", help="A process, or profiler servers. [default: the only job]"),
    ] = None,
    output: Output = None,
    duration: Annotated[
        float | None, typer.Option(metavar="S", help="Show nothing live; report after S seconds.")
    ] = None,
    passive: Annotated[bool, typer.Option("--passive", help="Write nothing into the job.")] = False,
    no_trace: NoTrace = False,
    trace_devices: TraceDevices = False,
    total_steps: TotalSteps = None,
    own: Own = None,
    as_json: Json = False,
) -> None:
    """Record a running job, live in the terminal, and report on it."""
    stay_small()
    from tfscope.recording import InputError

    if duration is not None and not 0 < duration <= LONGEST_S:
        raise InputError(f"--duration {duration:g}: give a positive number of seconds, up to a year")
    warnings: list[str] = []
    if targets and not (len(targets) == 1 and targets[0].isdecimal() and len(targets[0]) < 20):
        if passive or no_trace:
            raise InputError("HOST:PORT gives nothing but a trace, so it cannot go with --passive or --no-trace")
        recording, warnings = _capture(targets, output, duration)
    else:
        from tfscope.live.attachment import LOADER_LIFE_S, Settings
        from tfscope.live.session import find_job

        loader_life_s = min(duration or LOADER_LIFE_S, LOADER_LIFE_S)
        settings = Settings(passive, not no_trace, trace_devices or None, loader_life_s=loader_life_s)
        shown = duration is None and not as_json and has_terminal()
        job = find_job(int(targets[0])) if targets else _only_job(may_ask=shown)
        if shown:
            recording = _watch(job, output, settings, tuple(own or ()), total_steps)
        else:
            recording = _record(job, output, settings, duration, total_steps)
    _report(recording, warnings, tuple(own or ()), total_steps, as_json)


def _only_job(may_ask: bool) -> Job:
    from tfscope.collectors.process.discovery import Finder
    from tfscope.commands.ps import described
    from tfscope.recording import InputError
    from tfscope.render.jobs import jobs_table

    jobs = Finder().jobs()
    if not jobs:
        raise InputError("no training job of this user is running; give a process id or HOST:PORT")
    if len(jobs) > 1 and may_ask:
        from tfscope.live.session import find_job
        from tfscope.tui.picker import Picker

        if (chosen := Picker(lambda: list(running())).run()) is None or chosen.pid is None:
            raise typer.Exit
        return find_job(chosen.pid)
    if len(jobs) > 1:
        print(jobs_table(described(jobs)), file=sys.stderr)
        raise InputError(f"{len(jobs)} jobs are running; choose one: tfscope attach PID")
    return jobs[0]


def _record(job: Job, output: Path | None, settings: Settings, duration_s: float | None, total: int | None) -> Path:
    from tfscope.live.follow import follow, until_interrupted
    from tfscope.live.session import Session

    with until_interrupted() as interrupted, contextlib.closing(Session(job, output, settings)) as session:
        follow(session, interrupted, duration_s, total, sys.stderr)
    return session.output


def _watch(job: Job, output: Path | None, settings: Settings, own: tuple[str, ...], total_steps: int | None) -> Path:
    from tfscope.live.controls import AttachControls
    from tfscope.live.follow import until_interrupted
    from tfscope.live.session import Session
    from tfscope.report.options import Options
    from tfscope.storage.rereading import Rereader
    from tfscope.storage.sources import source_of
    from tfscope.tui.app import explore
    from tfscope.tui.subject import Subject

    with (
        until_interrupted() as interrupted,
        contextlib.closing(Session(job, output, settings)) as session,
        contextlib.closing(AttachControls(session, interrupted, settings.trace)) as controls,
    ):
        title, options = f"{job.pid} {shlex.join(job.command)}", Options(own=own, total_steps=total_steps)
        explore(Subject(title, Rereader(session.source, options), options, source_of, controls))
    return session.output


def _capture(targets: list[str], output: Path | None, duration_s: float | None) -> tuple[Path, list[str]]:
    from tfscope.collectors.process import remote
    from tfscope.live.naming import release
    from tfscope.live.session import claim_empty

    addresses, wanted_s = remote.parse_addresses(targets), duration_s or remote.DEFAULT_CAPTURE_S
    existed = output is not None and output.exists()
    directory = claim_empty(output, ["remote"])
    try:
        warnings = remote.capture(addresses, directory, min(wanted_s, remote.LONGEST_CAPTURE_S))
    finally:
        with contextlib.suppress(OSError):
            release(directory)
            if not existed:
                directory.rmdir()  # only if nothing was captured
    if wanted_s > remote.LONGEST_CAPTURE_S:
        warnings.append(f"The capture was cut to {remote.LONGEST_CAPTURE_S:g} s: a trace grows in the job's memory.")
    return directory, warnings


def _report(path: Path, warnings: list[str], own: tuple[str, ...], total_steps: int | None, as_json: bool) -> None:
    from tfscope.analyzers.job.analysis import analyze
    from tfscope.render.as_json import as_json as to_json
    from tfscope.render.summary import print_summary
    from tfscope.report.options import Options
    from tfscope.storage.load import load

    options = Options(own=own, total_steps=total_steps)
    recording = load([path], options)
    recording.warnings += warnings
    report = analyze(recording, options)
    if as_json:
        print(to_json(report))
    else:
        print_summary(report, str(path), sys.stdout)


def register(app: typer.Typer) -> None:
    app.command()(attach)
