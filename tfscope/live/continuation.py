"""Lets one recorder carry on a process's recording where another left off, so that it stays one rank."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from tfscope.recording.json_text import to_json
from tfscope.recording.losses import Gap
from tfscope.recording.notes import Process
from tfscope.recording.tables import Calls, Frames, Samples, Table
from tfscope.storage import store
from tfscope.storage.layout import WRITE_LOCK
from tfscope.storage.segments import rewrite_segment

# A handover between recorders takes a few seconds, and is no gap worth a warning.
HANDOVER_NS = 5 * 10**9
Note = tuple[str, str]
"""A note's kind and its JSON."""


def try_write_lock(recording: Path) -> IO[bytes] | None:
    """Lock `recording` for writing or thinning until the returned file is closed. None if another process has it."""
    lock = open(recording / WRITE_LOCK, "ab")  # noqa: SIM115 - the caller closes it
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def segments(directory: Path, table: str, damaged_too: bool = False) -> Iterator[tuple[Path, pa.Table]]:
    """One table, oldest first, a segment at a time: a week of it need not fit in memory.

    A damaged segment is left out, because rewriting its sound part would hide the damage.
    """
    for path in sorted(directory.glob(f"{table}-*.arrows")):
        damaged: list[Path] = []
        if (batches := list(store.read_batches(path, damaged))) and (damaged_too or not damaged):
            yield path, pa.Table.from_batches(batches)


def notes_in(table: pa.Table) -> list[Note]:
    return list(zip(table["kind"].to_pylist(), table["json"].to_pylist(), strict=True))


def rewrite_notes(path: Path, notes: list[Note]) -> None:
    columns = {"kind": [kind for kind, _ in notes], "json": [text for _, text in notes]}
    rewrite_segment(path, pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()}))


class ContinuingWriter(store.Writer):
    """Collectors number frames and call sites from zero. This gives them the recording's numbers."""

    def __init__(self, recording: Path, name: str) -> None:
        super().__init__(recording, name, resume=True)
        self._first: Process | None = None
        self._probed_before = False
        self._first_site = 0
        self._left_ns = int(store.last_write_s(self.directory) * 1e9)
        for path, table in segments(self.directory, "notes", damaged_too=True):
            self._recall(path, notes_in(table))
        stored = store.read_table(self.directory, Frames)
        rows = stored.as_rows()
        self._ids: dict[tuple[Any, ...], int] = {row: number for number, row in enumerate(rows)}
        self._frames = len(stored)
        self._numbers = [-1]  # by the collector's frame id plus one, so that "no parent" maps to itself

    def _recall(self, path: Path, notes: list[Note]) -> None:
        for kind, text in notes:
            if kind == "Site":
                self._first_site = max(self._first_site, json.loads(text)["id"] + 1)
            elif kind == "Ended":
                self._left_ns = json.loads(text)["time_ns"]
            elif kind == "Process":
                self._first = msgspec.json.decode(text, type=Process)
            self._probed_before = self._probed_before or kind == "Probed"
        if any(kind == "Ended" for kind, _ in notes):  # it has not, after all
            rewrite_notes(path, [note for note in notes if note[0] != "Ended"])

    def append(self, table: Table) -> None:
        if isinstance(table, Frames):
            table = self._new_frames(table)
        elif isinstance(table, Samples) and len(table):
            table = replace(table, frame=np.array([self._numbers[f + 1] for f in table.frame.tolist()], np.int32))
        elif isinstance(table, Calls):
            table = replace(table, site=table.site + np.int32(self._first_site))
        super().append(table)

    def _new_frames(self, frames: Frames) -> Frames:
        fresh = []
        for parent, *place in frames.as_rows():
            row = (self._numbers[parent + 1], *place)
            if row not in self._ids:
                self._ids[row] = self._frames
                self._frames += 1
                fresh.append(row)
            self._numbers.append(self._ids[row])
        return Frames.from_rows(fresh)

    def _append_masked(self, notes: list[Note]) -> None:
        super()._append_masked([(kind, self._continued(kind, text)) for kind, text in notes])
        for start_ns in (json.loads(text)["start_ns"] or 0 for kind, text in notes if kind == "Process"):
            left_ns, self._left_ns = self._left_ns, 0
            if left_ns and start_ns - left_ns > HANDOVER_NS:
                self.note(Gap(left_ns, start_ns, "unwatched"))

    def _continued(self, kind: str, text: str) -> str:
        if key := {"Site": "id", "Retrace": "site"}.get(kind):
            fields = json.loads(text)
            return json.dumps({**fields, key: fields[key] + self._first_site})
        if kind == "Process" and self._first:
            now = msgspec.json.decode(text, type=Process)
            mode = "attach" if self._probed_before else now.mode
            return to_json(replace(now, start_ns=self._first.start_ns, mode=mode)).decode()
        return text
