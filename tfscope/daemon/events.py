"""The daemon's log of incidents, one JSON object on each line."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfscope.recording.health_notes import Incident
from tfscope.recording.secrets import masked
from tfscope.report.findings import Where
from tfscope.storage.home import state_directory

LOG, OLDER, MAX_BYTES = "events.jsonl", "events.1.jsonl", 2 * 2**20
Event = dict[str, Any]
_writing = threading.Lock()


def event_of(incident: Incident, pid: int, recording: Path, command: Sequence[str], host: str) -> Event:
    where = Where(incident.file, incident.line, incident.function) if incident.file else None
    facts = {"kind": incident.kind, "summary": incident.summary, "where": msgspec.to_builtins(where)}
    return {
        "time": incident.time_ns / 1e9,
        **facts,
        "pid": pid,
        "recording": str(recording),
        "command": list(command),
        "host": host,
    }


def append(event: Event) -> None:
    """The newline comes first, so that a line that a full disk cut short costs no other."""
    path = state_directory() / LOG
    with _writing:
        if path.exists() and path.stat().st_size > MAX_BYTES:
            path.replace(path.with_name(OLDER))
        with open(path, "a") as log:
            log.write("\n" + json.dumps(event))


def read() -> list[Event]:
    """Oldest first. An earlier release may have stored secrets that it did not recognise."""
    events = []
    for path in (state_directory() / name for name in (OLDER, LOG)):
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):
                events.append(masked(json.loads(line)))
    return sorted(events, key=lambda event: event["time"])
