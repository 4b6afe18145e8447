"""What is known of each running job, from whoever is recording it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from tfscope.collectors.process.discovery import Job
from tfscope.collectors.process.nvml import gpus_by_pid
from tfscope.collectors.process.permission import user_name
from tfscope.live import daemon_socket
from tfscope.live.session import launchers_recording
from tfscope.recording.health_notes import Status
from tfscope.storage import status


def describe_jobs(jobs: Sequence[Job]) -> list[dict[str, Any]]:
    """Return a row for each job. One that nothing records has no `recording`, and its state is unknown."""
    gpus = gpus_by_pid()
    watched = {each["pid"]: each for each in (daemon_socket.ask({"command": "status"}) or {}).get("jobs", ())}
    rows = []
    for job in jobs:
        from_daemon = watched.get(job.pid, {})
        if launchers := launchers_recording(job):
            recording = str(launchers)
            health = status.listing_fields(status.of_process(launchers, job.pid) or Status())
        else:
            recording = from_daemon.get("recording")
            health = {name: from_daemon.get(name, value) for name, value in status.listing_fields(Status()).items()}
        rows.append(
            {
                "pid": job.pid,
                "user": user_name(job.uid),
                "age_s": round((time.time_ns() - job.started_ns) / 1e9, 1),
                "gpus": gpus.get(job.pid, []),
                "command": list(job.command),
                "recording": recording,
                **health,
            }
        )
    return rows
