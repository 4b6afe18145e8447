"""`tfscope export`: write a recording for other tools and people."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tfscope.commands._options import BatchSize, Own, Paths, Pattern, StepsPerEpoch

if TYPE_CHECKING:
    from tfscope.export import Subject

Format = Literal["pprof", "speedscope", "perfetto", "parquet", "dot", "html", "markdown"]


def export(
    paths: Paths,
    format_: Annotated[Format, typer.Option("--format", help="What to write.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The file to write.")],
    table: Annotated[Literal["ledger", "steps", "ops", "counters"], typer.Option(help="For Parquet.")] = "ledger",
    batch_size: BatchSize = None,
    steps_per_epoch: StepsPerEpoch = None,
    own: Own = None,
    force: Annotated[bool, typer.Option("--force", help="Replace OUT even if it is not an earlier export.")] = False,
    pattern: Pattern = None,
) -> None:
    """Write a recording or trace for another tool, or as a report to hand on."""
    import importlib
    from functools import partial

    from tfscope.export import Subject, replacing
    from tfscope.recording import InputError
    from tfscope.report.options import Options
    from tfscope.report.text import printable
    from tfscope.storage import tunings
    from tfscope.storage.load import load

    replacing.check(output, paths, force)
    options = Options(tuple(own or ()), batch_size=batch_size, steps_per_epoch=steps_per_epoch, pattern=pattern)
    module = importlib.import_module(f"tfscope.export.{format_}")
    if len(paths) == 1 and tunings.is_tuning(paths[0]):
        if not hasattr(module, "write_tuning"):
            raise InputError(f"{paths[0]}: a result of tune can be exported as html or markdown")
        replacing.replace(output, partial(module.write_tuning, tunings.read(paths[0])))
        return
    recording = load(paths, options)
    subject = Subject(recording, options, table)
    replacing.replace(output, partial(module.write, subject))
    if format_ not in ("html", "markdown"):  # those hold the report, with its warnings
        for warning in [*recording.warnings, *_omissions(subject, format_)]:
            print(f"tfscope: {printable(warning)}", file=sys.stderr)


def _omissions(subject: Subject, format_: Format) -> list[str]:
    """Return what the export lacks of the time that the report covers."""
    if subject.log and not (format_ == "parquet" and subject.table == "steps"):
        return ["This export holds only the time that was profiled. The report also covers the rest of the log."]
    if not subject.is_thinned:
        return []
    if format_ == "perfetto" or (format_ == "parquet" and subject.table in ("steps", "counters")):
        return ["The recording's early rows were thinned, and are missing from this export."]
    if format_ == "pprof" or (format_ == "parquet" and subject.table == "ledger"):
        return ["The recording's early rows were thinned. Their time is in this export, but has no epoch."]
    return []


def register(app: typer.Typer) -> None:
    app.command()(export)
