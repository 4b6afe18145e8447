"""Removes a recording's old detail, a segment at a time, and keeps what gives meaning to the rest.

The caller holds the recording's write lock. Segments that are wholly old are deleted, which works on a full disk too.
"""

from __future__ import annotations

import contextlib
import json
from collections import Counter, defaultdict, deque
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from tfscope.live.continuation import Note, notes_in, rewrite_notes, segments
from tfscope.recording import kinds
from tfscope.recording.notes import Thread
from tfscope.recording.ownership import library_of
from tfscope.recording.tables import Frames
from tfscope.storage import store, thinned
from tfscope.storage.layout import remove_window
from tfscope.storage.segments import is_sound, rewrite_segment

TIME_COLUMNS = {"steps": "start_ns", "calls": "start_ns", "samples": "start_ns", "counters": "time_ns"}
# The field that dates each kind of note that is dropped with the rows of its time.
DATED = {kind: names[0] for kind, names in kinds.DATED.items() if kind not in ("Plan", "EpochSummary")} | {
    "Gap": "start_ns"
}
# Notes that hold until the next of their kind: the last of the old ones stays.
STANDING = {"Plan": "time_ns", "Pipeline": "time_ns"}
# Each recorder that continued wrote these again.
REPEATED = ("Graph", "Layers", "SourceLine", "Listing", "Notice", "Gpu", "Timed", "Trouble")
TOP_LINES = 3
NOTES_A_SEGMENT = 10_000


def thin(directory: Path, before_ns: int, stored_ns: int) -> None:
    """Drop a process's rows, dated notes and trace windows from before `before_ns`. Epoch summaries stay.

    Its kept Workloads reach to `stored_ns`. A row that lasts beyond that is not wholly in them, and stays too.
    """
    lines = _top_lines(directory, before_ns)
    with contextlib.suppress(OSError):
        _forget_contents(directory)
    for name, column in TIME_COLUMNS.items():
        for path, table in segments(directory, name, damaged_too=True):
            recent = table[column].to_numpy() >= before_ns
            if "end_ns" in table.column_names:
                recent |= table["end_ns"].to_numpy() >= stored_ns
            if recent.all():
                break
            if not recent.any():
                path.unlink()
            elif is_sound(path):
                with contextlib.suppress(OSError):
                    rewrite_segment(path, table.filter(pa.array(recent)))
    with contextlib.suppress(OSError):
        _thin_notes(directory.parents[1], directory, before_ns, lines)
        _note_contents(directory)


def _forget_contents(directory: Path) -> None:
    """What is thinned is not missing."""
    for path, table in segments(directory, "notes"):
        if any(kind == "Contents" for kind, _ in notes_in(table)):
            rewrite_notes(path, [note for note in notes_in(table) if note[0] != "Contents"])


def _note_contents(directory: Path) -> None:
    """List the rows that are left, so that a segment which is later lost or shortened is noticed."""
    tables = (name for name in store.TABLES if name != "notes")
    rows = {path.name: len(table) for name in tables for path, table in segments(directory, name, damaged_too=True)}
    for path, table in deque(segments(directory, "notes"), maxlen=1):
        rewrite_notes(path, [*notes_in(table), ("Contents", json.dumps({"rows": rows}))])


def drop_windows(directory: Path, before_ns: int) -> None:
    """Drop only a process's trace windows, which are the bulkiest detail."""
    recording = directory.parents[1]
    for path, table in segments(directory, "notes"):
        notes = notes_in(table)
        kept = [note for note in notes if note[0] != "Window" or not _expire(recording, note, before_ns)]
        if len(kept) < len(notes):
            with contextlib.suppress(OSError):
                rewrite_notes(path, kept)


def _expire(recording: Path, note: Note, before_ns: int) -> bool:
    """Whether a dated note is old. If it is an old window's, the window is deleted."""
    fields = json.loads(note[1])
    if fields[DATED[note[0]]] >= before_ns:
        return False
    if note[0] == "Window" and fields.get("path"):
        remove_window(recording, fields["path"])
    return True


def _thin_notes(recording: Path, directory: Path, before_ns: int, lines: dict[int, dict[str, float]]) -> None:
    """Also joins small segments, so that a month of them does not become thousands of files."""
    last_old = {}
    for _, table in segments(directory, "notes"):
        for kind, text in notes_in(table):
            if kind in STANDING and (fields := json.loads(text))[STANDING[kind]] < before_ns:
                last_old[kind, fields.get("kind")] = text
    seen: set[int] = set()
    paths: list[Path] = []
    kept: list[Note] = []
    for path, table in segments(directory, "notes"):
        paths.append(path)
        for kind, text in notes_in(table):
            if kind in DATED and _expire(recording, (kind, text), before_ns):
                continue
            if kind in STANDING and json.loads(text)[STANDING[kind]] < before_ns and text not in last_old.values():
                continue
            if kind in REPEATED:
                if hash(text) in seen:
                    continue
                seen.add(hash(text))
            kept.append((kind, _revised(kind, text, before_ns, lines)))
        if len(kept) >= NOTES_A_SEGMENT:
            _join(paths, kept)
    _join(paths, kept)


def _revised(kind: str, text: str, before_ns: int, lines: dict[int, dict[str, float]]) -> str:
    if kind == "Process":
        return thinned.marked(text, before_ns)
    if kind == "EpochSummary" and lines and '"lines":{}' in text:
        fields = json.loads(text)
        return json.dumps({**fields, "lines": lines[fields["start_ns"]]}) if fields["start_ns"] in lines else text
    return text


def _join(paths: list[Path], notes: list[Note]) -> None:
    """Replace these segments with one, and empty both lists."""
    if paths:
        rewrite_notes(paths[0], notes)
    for path in paths[1:]:
        path.unlink()
    paths.clear()
    notes.clear()


def _top_lines(directory: Path, before_ns: int) -> dict[int, dict[str, float]]:
    """For each epoch about to lose stacks, by its start: the main thread's seconds on its costliest own lines."""
    oldest_ns = next(
        (int(table["start_ns"].to_numpy().min()) for _, table in segments(directory, "samples")), before_ns
    )
    spans: list[tuple[int, int]] = []
    main: Thread | None = None
    for _, table in segments(directory, "notes"):
        for kind, text in notes_in(table):
            if kind == "EpochSummary" and (fields := json.loads(text))["end_ns"] > oldest_ns:
                spans.append((fields["start_ns"], fields["end_ns"]))
            elif kind == "Thread" and '"MainThread"' in text and directory.name.endswith(f"-{json.loads(text)['pid']}"):
                main = Thread(**json.loads(text))
    spans = [span for span in spans if span[0] < before_ns]
    if main is None or not spans:
        return {}
    places, (starts, ends) = _own_lines(store.read_table(directory, Frames)), np.array(spans).T
    seconds: dict[int, Counter[str]] = defaultdict(Counter)
    for _, table in segments(directory, "samples"):
        rows = {name: table[name].to_numpy() for name in table.column_names}
        if rows["start_ns"].min() > ends[-1]:
            break
        chosen = (rows["pid"] == main.pid) & (rows["thread"] == main.id) & (rows["frame"] < len(places))
        for start, end, frame in zip(
            *(rows[name][chosen].tolist() for name in ("start_ns", "end_ns", "frame")), strict=True
        ):
            for epoch in range(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)):
                seconds[int(starts[epoch])][places[frame]] += int(min(end, ends[epoch]) - max(start, starts[epoch]))
    return {
        start_ns: {place: round(ns / 1e9, 3) for place, ns in counter.most_common(TOP_LINES) if place}
        for start_ns, counter in seconds.items()
    }


def _own_lines(frames: Frames) -> list[str]:
    """For each frame, `file:line` of the innermost of its stack in the user's code, or nothing."""
    places: list[str] = []
    for parent, file, line in zip(frames.parent.tolist(), frames.file, frames.line.tolist(), strict=True):
        inherited = places[parent] if parent >= 0 else ""
        places.append(f"{PurePath(file).name}:{line}" if library_of(file) is None else inherited)
    return places
