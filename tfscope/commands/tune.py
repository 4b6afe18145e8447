"""`tfscope tune`: try the fixes, prove the gain, and hand back a patch."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfscope.commands._options import AllowNetwork, Json, Sandbox

if TYPE_CHECKING:
    from tfscope.tune.session import Progress

INTERRUPTED = 130
# About what Python takes to get here.
STARTING_S = 0.3


def tune(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="The job's usual command line.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="For the result, or to go on from. [default: tfscope-runs/NAME-tune-N]",
        ),
    ] = None,
    budget: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="Be done by then.")] = 600,
    patches: Annotated[
        list[Path] | None, typer.Option("--try", metavar="FILE.patch", help="Also try this edit of yours.")
    ] = None,
    allow_precision: Annotated[bool, typer.Option("--allow-precision", help="Also try mixed precision.")] = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Say yes to a change that would be your call.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Try only these rules.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Do not try this rule.")] = None,
    recording: Annotated[
        Path | None, typer.Option("--from", metavar="RECORDING", help="Start from this profile of the job.")
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Make the confirmed changes to your files.")] = False,
    sandbox: Sandbox = "auto",
    allow_network: AllowNetwork = False,
    json: Json = False,
) -> None:
    """Try changes in sandboxed copies of a job, and write those that help as a patch."""
    began = time.monotonic() - STARTING_S
    from tfscope.render.as_json import as_json
    from tfscope.render.blocks import print_blocks
    from tfscope.render.tuning import tuning_blocks
    from tfscope.tune import session

    request = session.Request(
        command,
        output=output,
        budget_s=budget,
        patches=patches or (),
        allow_precision=allow_precision,
        apply=apply,
        sandbox=sandbox,
        network=allow_network,
        accepted=accept or (),
        only=only or (),
        skipped=skip or (),
        recording=recording,
    )
    with _progress() as show:
        tuning, interrupted = session.Session(request, began, show).run()
    if json:
        sys.stdout.buffer.write((as_json(tuning) + "\n").encode())
    else:
        print_blocks(tuning_blocks(tuning), sys.stdout)
    if interrupted:
        raise typer.Exit(INTERRUPTED)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[Progress], None]]:
    """A table that is drawn once a second, so as not to disturb the timing; or, with no terminal, a line at a time."""
    from rich.console import Group
    from rich.live import Live

    from tfscope.render.blocks import renderables
    from tfscope.render.summary import console_for
    from tfscope.render.tuning import trial_row, trial_table
    from tfscope.report.text import printable

    console = console_for(sys.stderr)
    shown = ""
    printed: set[str] = set()
    with (
        Live(console=console, auto_refresh=False, transient=True)
        if console.is_terminal
        else contextlib.nullcontext() as live
    ):

        def show(progress: Progress) -> None:
            nonlocal shown
            minutes, seconds = divmod(int(progress.left_s), 60)
            status = f"{progress.doing}: {minutes}:{seconds:02} left"
            if live and status != shown:
                blocks = [*progress.notes, trial_table(progress.trials) if progress.trials else None, status]
                live.update(Group(*renderables(filter(None, blocks))), refresh=True)
            elif not live:
                rows = ("  " + "  ".join(filter(None, trial_row(trial))) for trial in progress.trials)
                lines = [line for line in (*progress.notes, *rows) if line not in printed]
                printed.update(lines)
                for line in lines + [status] * (progress.doing not in ("", shown)):
                    console.print(printable(line), soft_wrap=True)
            shown = status if live else progress.doing

        yield show


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(tune)
