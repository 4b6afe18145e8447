"""`tfscope ps`: the TensorFlow and Keras jobs on this machine."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfscope.commands._options import Json

if TYPE_CHECKING:
    from tfscope.collectors.process.discovery import Job


def ps(
    all_users: Annotated[bool, typer.Option("--all", help="Other users' jobs too, where they can be seen.")] = False,
    as_json: Json = False,
) -> None:
    """List this user's TensorFlow and Keras jobs."""
    from tfscope.collectors.process.discovery import Finder
    from tfscope.render.jobs import jobs_table

    jobs = described(Finder(all_users=all_users).jobs())
    if as_json:
        print(json.dumps({"jobs": jobs}, indent=2))
    else:
        print(jobs_table(jobs) if jobs else "No training job is running.")


def described(jobs: list[Job]) -> list[dict[str, Any]]:
    from tfscope.live.job_listing import describe_jobs

    return describe_jobs(jobs)


def register(app: typer.Typer) -> None:
    app.command()(ps)
