"""A live job's state, in a small file beside its tables, for whoever lists jobs."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from tfscope.recording.health_notes import Status
from tfscope.recording.json_text import to_json
from tfscope.recording.secrets import masked
from tfscope.storage.layout import PROCESSES, STATUS


def write(directory: Path, status: Status) -> None:
    with contextlib.suppress(OSError):  # the tables say so if the disk is full
        (draft := directory / "status.draft").write_bytes(to_json(status))
        draft.replace(directory / STATUS)


def read(directory: Path) -> Status | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return masked(msgspec.json.decode((directory / STATUS).read_bytes(), type=Status))
    return None


def of_process(recording: Path, pid: int) -> Status | None:
    return next(filter(None, map(read, (recording / PROCESSES).glob(f"*-{pid}"))), None)


def listing_fields(status: Status) -> dict[str, Any]:
    """Return what `daemon status`, `ps` and `top` show. `incident` is the newest, unless the job has recovered."""
    names = ("state", "epoch", "step", "steps_per_s", "trend", "eta_s", "memory_bytes", "memory_full_in_s", "gpu_use")
    trouble = [each for each in status.incidents if each.kind in (status.state, "died")][-1:]
    trouble = trouble or [each for each in status.incidents if each.kind == "memory" and status.memory_full_in_s]
    return {**{name: getattr(status, name) for name in names}, "incident": trouble[0].summary if trouble else None}
