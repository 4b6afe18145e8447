"""The mark that thinning leaves on a process's recording, so that a reader knows that it once had earlier rows."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from tfscope.storage import store
from tfscope.storage.segments import read_batches

_KEY = "thinned_before_ns"
# The first thinning had no mark. It moved `start_ns`, and was alone in writing a space after the colon.
_FIRST_FORM = '"start_ns": '


def marked(process_note: str, before_ns: int) -> str:
    """Return a Process note's JSON as it stands once the rows before `before_ns` are gone."""
    fields = json.loads(process_note)
    if before_ns <= (fields.get("start_ns") or 0):
        return process_note
    return json.dumps({**fields, "start_ns": before_ns, _KEY: before_ns})


def thinned_before_ns(directory: Path) -> int:
    """Return the time before which the process's rows were thinned, or 0 if they never were."""
    for text in _first_process_notes(directory):
        if _KEY in text or _FIRST_FORM in text:
            fields = json.loads(text)
            return int(fields.get(_KEY) or fields.get("start_ns") or 0)
    return 0


def has_first_notes(directory: Path) -> bool:
    """Whether the notes that would hold the mark are there. In a copy that is under way they may not be."""
    return any(_first_process_notes(directory))


def _first_process_notes(directory: Path) -> Iterator[str]:
    """As they were stored. Reading notes in the usual way may encode them afresh."""
    first = min((name for name in store.segment_names(directory) if name.startswith("notes-")), default=None)
    for batch in read_batches(directory / first) if first else ():
        for kind, text in zip(batch["kind"].to_pylist(), batch["json"].to_pylist(), strict=True):
            if kind == "Process":
                yield text


def moment(time_ns: int) -> str:
    """Return a time as a warning gives it."""
    return datetime.fromtimestamp(time_ns / 1e9, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
