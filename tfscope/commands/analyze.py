"""`tfscope analyze`: report on recordings and saved files."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from tfscope.commands._footprint import reuse_memory, start_quickly
from tfscope.commands._options import BatchSize, Json, Own, Paths, Pattern, Ranks, StepsPerEpoch, TotalSteps

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Read the files on this Dask cluster, not on local cores.")
]


def analyze(
    paths: Paths,
    json: Json = False,
    ranks: Ranks = None,
    batch_size: BatchSize = None,
    steps_per_epoch: StepsPerEpoch = None,
    total_steps: TotalSteps = None,
    own: Own = None,
    scheduler: Scheduler = None,
    pattern: Pattern = None,
) -> None:
    """Report on recordings, traces and logs, or directories of them. `-` is standard input."""
    start_quickly()
    reuse_memory()
    from tfscope.recording import InputError
    from tfscope.report.options import Options
    from tfscope.storage.reduce import report_on
    from tfscope.storage.tunings import is_tuning

    if tuned := next(filter(is_tuning, paths), None):
        raise InputError(f"{tuned}: it is a result of tune, for `view` or `export`; its recordings are in profiles/")
    options = Options(tuple(own or ()), ranks, batch_size, steps_per_epoch, total_steps, pattern)
    report = report_on(paths, options, scheduler)
    if json:
        from tfscope.render.as_json import as_json

        sys.stdout.buffer.write(as_json(report).encode() + b"\n")
    else:
        from tfscope.render.summary import print_summary

        can_view = len(paths) == 1 and paths[0].exists()
        print_summary(report, str(paths[0]) if can_view else None, sys.stdout)


def register(app: typer.Typer) -> None:
    app.command()(analyze)
