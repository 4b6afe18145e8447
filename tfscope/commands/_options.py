"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

# Typer is told not to check that a path is readable, because tfscope's own message is one line.
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", readable=False, help="Recordings, files, or directories of them.")
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="DIR", readable=False, help="Where to record. [default: tfscope-runs/NAME-N]"
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON document to stdout.")]
NoTrace = Annotated[bool, typer.Option("--no-trace", help="Never start TensorFlow's profiler.")]
TraceDevices = Annotated[bool, typer.Option("--trace-devices", help="Trace GPU kernels even when there are several.")]
Own = Annotated[
    list[str] | None,
    typer.Option("--own", metavar="PACKAGE", help="Count this installed package, and no other, as your code."),
]
Ranks = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many ranks ran, where the files do not say.")]
BatchSize = Annotated[int | None, typer.Option(min=1, metavar="N", help="Examples in one step of one rank.")]
StepsPerEpoch = Annotated[int | None, typer.Option(min=1, metavar="N", help="For data with no epoch marks.")]
TotalSteps = Annotated[int | None, typer.Option(min=1, metavar="N", help="The pass's length, for an ETA.")]
Pattern = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Which lines of a log to follow, such as 'step (?P<step>\\d+)'.")
]
Markdown = Annotated[bool, typer.Option("--markdown", help="Write Markdown, to paste into an issue.")]
FailSlower = Annotated[
    float | None,
    typer.Option(min=0, metavar="PERCENT", help="Exit with 1 if the verdict is `slower`, by more than this."),
]
Sandbox = Annotated[
    Literal["auto", "overlay", "bubblewrap", "landlock", "seccomp", "none"],
    typer.Option(help="What keeps the copies from your files."),
]
AllowNetwork = Annotated[bool, typer.Option("--allow-network", help="Let the copies use the network.")]
