"""`tfscope top`: every job on this machine, live."""

from __future__ import annotations

import contextlib
import json
import time
from typing import Annotated

import typer

from tfscope.commands._choosing import has_terminal
from tfscope.commands._options import Json

# With no terminal, jobs that nothing records are watched for up to this long, to learn their rates.
LOOK_S = 8.0


def top(
    all_users: Annotated[bool, typer.Option("--all", help="Other users' jobs too, where they can be seen.")] = False,
    as_json: Json = False,
) -> None:
    """Show each job's rate, trend, state, memory, GPU use and time left. Enter opens one."""
    from tfscope.daemon.temporary_trackers import TemporaryTrackers
    from tfscope.render.jobs import top_table

    with contextlib.closing(TemporaryTrackers(all_users)) as trackers:
        if as_json or not has_terminal():
            deadline = time.monotonic() + LOOK_S
            while (
                any(not (job["recording"] or job["steps_per_s"]) for job in trackers.jobs())
                and time.monotonic() < deadline
            ):
                time.sleep(0.5)
            jobs = trackers.jobs()
            print(
                json.dumps({"jobs": jobs}, indent=2)
                if as_json
                else top_table(jobs)
                if jobs
                else "No training job is running."
            )
            return
        from tfscope.tui.top import Top

        pid = Top(trackers.jobs).run()
    if pid is not None:
        from tfscope.commands.attach import attach

        attach([str(pid)])


def register(app: typer.Typer) -> None:
    app.command()(top)
