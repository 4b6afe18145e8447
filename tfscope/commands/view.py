"""`tfscope view`: explore recordings and saved files in the terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfscope.commands._choosing import candidates, has_terminal
from tfscope.commands._footprint import free_promptly, start_quickly
from tfscope.commands._options import BatchSize, Own, Pattern, Ranks, StepsPerEpoch, TotalSteps
from tfscope.recording import InputError

if TYPE_CHECKING:
    from tfscope.recording import Recording
    from tfscope.report.comparison import Comparison
    from tfscope.report.options import Options
    from tfscope.tui.subject import Subject


def view(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]", readable=False, help="Recordings, files, or directories of them. [default: choose one]"
        ),
    ] = None,
    against: Annotated[Path | None, typer.Option(metavar="PATH", help="An earlier run to compare it with.")] = None,
    ranks: Ranks = None,
    batch_size: BatchSize = None,
    steps_per_epoch: StepsPerEpoch = None,
    total_steps: TotalSteps = None,
    own: Own = None,
    pattern: Pattern = None,
) -> None:
    """Explore a recording, trace or log in the terminal; with no path, choose a job or recording."""
    free_promptly()
    start_quickly()
    from tfscope.report.options import Options

    paths = paths or []
    _check(paths, against)
    if not paths:
        from tfscope.commands.attach import attach
        from tfscope.tui.picker import Picker

        if (chosen := Picker(candidates).run()) is None:
            return
        if chosen.path is None:
            return attach([str(chosen.pid)], total_steps=total_steps, own=own)
        paths = [chosen.path]
    if len(paths) == 1 and "tune.json" in (paths[0].name, *(each.name for each in paths[0].glob("tune.json"))):
        from tfscope.storage import tunings
        from tfscope.tui.tuning import TuningApp

        return TuningApp(tunings.read(paths[0])).run()
    from tfscope.tui.app import explore

    options = Options(tuple(own or ()), ranks, batch_size, steps_per_epoch, total_steps, pattern)
    sys.exit(explore(subject_of(paths, against, options)))


def _check(paths: list[Path], against: Path | None) -> None:
    for path in (*paths, against):
        if path and not path.exists():
            raise InputError(f"{path}: no such file or directory")
    if against and len(paths) != 1:
        raise InputError("--against takes one other path: tfscope view NEW --against OLD")
    if not has_terminal():
        raise InputError("view needs a terminal; `tfscope analyze` prints a report anywhere")


def subject_of(paths: list[Path], against: Path | None, options: Options) -> Subject:
    """Return what the UI is to show. Reading and comparing are left to its worker thread, so that it opens at once."""
    from tfscope.storage.sources import source_of
    from tfscope.tui.subject import Subject

    def compare_with(old: Path) -> Comparison:
        from tfscope.storage.runs import comparison_of

        return comparison_of(old, paths[0], None, options)

    comparison = partial(compare_with, against) if against else None
    return Subject(" ".join(map(str, paths)), _reader(paths, options), options, source_of, comparison=comparison)


def _reader(paths: list[Path], options: Options) -> Callable[[], Recording]:
    """Return a function that loads the paths. After its first call, it reads only what a live recording has added."""
    rereader: Callable[[], Recording] | None = None

    def read() -> Recording:
        nonlocal rereader
        from tfscope.storage.load import load
        from tfscope.storage.manifest import is_recording

        if rereader:
            return rereader()
        recording = load(paths, options)
        if recording.live and len(paths) == 1 and is_recording(paths[0]):
            from tfscope.storage.rereading import Rereader

            rereader = Rereader(paths[0], options)
        return recording

    return read


def register(app: typer.Typer) -> None:
    app.command()(view)
