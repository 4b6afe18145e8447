"""`tfscope view`: explore recordings and saved files in the terminal."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tfscope.commands._options import BatchSize, Own, Pattern, Ranks, StepsPerEpoch, TotalSteps
from tfscope.commands._viewing import explore_paths


def view(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH...]", help="Recordings, files, or directories of them. [default: choose one]"),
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
    from tfscope.report.options import Options

    options = Options(tuple(own or ()), ranks, batch_size, steps_per_epoch, total_steps, pattern)
    explore_paths(paths or [], against, options)


def register(app: typer.Typer) -> None:
    app.command()(view)
