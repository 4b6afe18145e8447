"""`tfscope compare`: did it get slower, and where?"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from tfscope.commands._options import BatchSize, FailSlower, Json, Markdown, Own, Pattern, StepsPerEpoch


def compare(
    a: Annotated[
        Path, typer.Argument(help="A recording, trace or log, or a directory of recordings of repeated runs.")
    ],
    b: Annotated[Path | None, typer.Argument(help="The same for the other side.")] = None,
    epochs: Annotated[tuple[int, int] | None, typer.Option(metavar="N M", help="Compare two epochs of A.")] = None,
    json: Json = False,
    markdown: Markdown = False,
    fail_slower: FailSlower = None,
    batch_size: BatchSize = None,
    steps_per_epoch: StepsPerEpoch = None,
    own: Own = None,
    pattern: Pattern = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write it as a page.")] = None,
) -> None:
    """Compare two runs, two sets of runs, or two epochs of one run."""
    from tfscope.render.as_json import as_json
    from tfscope.render.blocks import as_markdown, print_blocks
    from tfscope.render.comparison import comparison_blocks
    from tfscope.report.options import Options
    from tfscope.storage.runs import comparison_of

    options = Options(tuple(own or ()), batch_size=batch_size, steps_per_epoch=steps_per_epoch, pattern=pattern)
    comparison = comparison_of(a, b, epochs, options)
    if html:
        from tfscope.export import replacing
        from tfscope.export.html import write_comparison

        replacing.check(html, [path for path in (a, b) if path])
        replacing.replace(html, lambda path: write_comparison(comparison, path))
    if json or markdown:
        text = as_json(comparison) + "\n" if json else as_markdown(comparison_blocks(comparison))
        sys.stdout.buffer.write(text.encode())
    else:
        print_blocks(comparison_blocks(comparison), sys.stdout)
    if fail_slower is not None and comparison.is_slower_by(fail_slower):
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(compare)
