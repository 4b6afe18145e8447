"""`tfscope analyze`: report on recordings and saved files."""

from __future__ import annotations

import sys

import typer

from tfscope.commands._options import BatchSize, Json, Own, Paths, Ranks, StepsPerEpoch, TotalSteps


def analyze(
    paths: Paths,
    json: Json = False,
    ranks: Ranks = None,
    batch_size: BatchSize = None,
    steps_per_epoch: StepsPerEpoch = None,
    total_steps: TotalSteps = None,
    own: Own = None,
) -> None:
    """Report on recordings, traces and logs, or directories of them."""
    from tfscope.analyzers import analysis
    from tfscope.analyzers.options import Options
    from tfscope.load import load
    from tfscope.render.as_json import as_json
    from tfscope.render.summary import print_summary

    report = analysis.analyze(load(paths), Options(tuple(own or ()), ranks, batch_size, steps_per_epoch, total_steps))
    if json:
        sys.stdout.buffer.write(as_json(report).encode() + b"\n")
    else:
        print_summary(report, str(paths[0]) if len(paths) == 1 else None, sys.stdout)


def register(app: typer.Typer) -> None:
    app.command()(analyze)
