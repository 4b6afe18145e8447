"""A recording on disk: a manifest, append-only Arrow segments for each process, and ordinary XPlane files."""

from __future__ import annotations

import contextlib
import heapq
import json
import os
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from tfscope.recording import InputError, Rank, Recording, unique
from tfscope.recording.health_notes import Abandoned
from tfscope.recording.json_text import to_json
from tfscope.recording.kinds import KINDS, name_of
from tfscope.recording.losses import Contents, Gap, Trouble, gap_warnings
from tfscope.recording.notes import Ended
from tfscope.recording.secrets import mask_command, masked_note
from tfscope.recording.tables import Calls, Column, Counters, Frames, Samples, Steps, Table, column
from tfscope.storage.layout import MANIFEST, PROCESSES, VERSION
from tfscope.storage.presence import Presence, is_present
from tfscope.storage.segments import Segment, read_batches

# A segment is appended to for this long, then rewritten as one compressed batch.
SEGMENT_S = 120.0
# Recorders write every second or so. One that is silent for this long, and wrote no Ended note, was killed.
LIVE_S = 15.0
MID_WRITE_S = 2.0

T = TypeVar("T", bound=Table)
N = TypeVar("N")


@dataclass(frozen=True, eq=False)
class Notes(Table):
    kind: Column = column(object, "")
    json: Column = column(object, "")


TABLES: dict[str, type[Table]] = {
    kind.__name__.lower(): kind for kind in (Steps, Calls, Samples, Counters, Frames, Notes)
}
RankReader = Callable[[Path, list[Path]], Rank]
"""Reads a process's directory, and adds its damaged files to the list."""


class Writer:
    """Appends one process's tables. When the disk is full it sets `error`, and later notes what it had to drop."""

    def __init__(self, recording: Path, name: str, resume: bool = False) -> None:
        """With `resume`, carry on in the directory of that name if there is one."""
        self.recording = recording
        self.error: str | None = None
        self._open: dict[type[Table], Segment] = {}
        # Frames and notes give meaning to later rows, so they wait for room; other rows are dropped.
        self._waiting: dict[type[Table], Table] = {}
        self._dropped: dict[type[Table], Gap] = {}
        self._rows: dict[str, int] = {}
        self.on_note: Callable[[Any], None] = lambda _: None
        name = re.sub(r"[^\w.-]", "_", name)
        self.directory = recording / PROCESSES / name
        attempt = 1
        while self.directory.exists() and not resume:
            attempt += 1
            self.directory = recording / PROCESSES / f"{name}.{attempt}"
        self.directory.mkdir(parents=True, exist_ok=resume)
        self._segments = max((int(path.stem[-8:]) for path in self.directory.glob("*-????????.arrows")), default=0)
        self._presence = Presence(self.directory)

    def append(self, table: Table) -> None:
        kind = type(table)
        if kind in self._waiting:
            table = kind.concat([self._waiting.pop(kind), table])
        if not len(table):
            return
        try:
            segment = self._open.get(kind)
            if segment and (time.monotonic() - segment.opened > SEGMENT_S or segment.is_deleted):
                self._open.pop(kind).seal()
            if kind not in self._open:
                self._segments += 1
                self._open[kind] = Segment(self.directory / f"{kind.__name__.lower()}-{self._segments:08}.arrows")
            self._open[kind].write(table)
        except OSError as error:
            self.error = f"{self.recording}: {error.strerror or error}"
            if kind in (Frames, Notes):
                self._waiting[kind] = table
            else:
                times_ns = next(iter(table.columns().values()))
                since_ns = self._dropped[kind].start_ns if kind in self._dropped else int(times_ns.min())
                self._dropped[kind] = Gap(since_ns, int(getattr(table, "end_ns", times_ns).max()), "write_failed")
            return
        self._rows[self._open[kind].path.name] = self._open[kind].rows
        if kind in self._dropped:
            self.note(self._dropped.pop(kind))

    def note(self, *notes: Any) -> None:
        """Append notes, which are dataclass instances."""
        documents = []
        for note in notes:
            kind = name_of(type(note))
            exact = to_json(note).decode()
            document = masked_note(kind, exact)
            self.on_note(note if document == exact else msgspec.json.decode(document, type=type(note)))
            documents.append((kind, document))
        self._append_masked(documents)

    def raw_notes(self, notes: list[tuple[str, str]]) -> None:
        """Append notes given as (the name of their kind, JSON). Secrets in them are masked."""
        self._append_masked([(kind, masked_note(kind, text)) for kind, text in notes])

    def _append_masked(self, notes: list[tuple[str, str]]) -> None:
        if notes or Notes in self._waiting:
            self.append(Notes.from_rows(notes))

    def end(self, ended: Ended) -> None:
        """Note what was written and what was not, say that it is over, and close."""
        self.append(Frames.empty())
        dropped, self._dropped = self._dropped, {}
        self.note(*dropped.values(), Contents(self._rows), ended)
        self.close()

    def close(self) -> None:
        self.note(*self._dropped.values())
        for kind in list(self._waiting):
            self.append(kind.empty())
        while self._open:
            self._open.popitem()[1].seal()
        self._presence.close()


def read_table(
    directory: Path, kind: type[T], damaged: list[Path] | None = None, rows: dict[str, int] | None = None
) -> T:
    """One table of one process, from all its segments. `rows` is told how many each had."""
    batches = []
    for path in sorted(directory.glob(f"{kind.__name__.lower()}-*.arrows")):
        found = list(read_batches(path, damaged))
        batches += found
        if rows is not None:
            rows[path.name] = sum(map(len, found))
    return table_of(batches, kind)


def table_of(batches: Sequence[pa.RecordBatch], kind: type[T]) -> T:
    """Segments that different releases wrote can differ in their columns. What one lacks takes its default."""
    parts = []
    for _, alike in groupby(batches, lambda batch: batch.schema):
        table, columns = pa.Table.from_batches(list(alike)), {}
        for name in {spec.name for spec in fields(kind)} & set(table.column_names):
            values = table[name].combine_chunks()
            if pa.types.is_string(values.type):  # one Python string for each distinct value, not for each row
                coded = values.dictionary_encode()
                columns[name] = np.array(coded.dictionary.to_pylist(), dtype=object)[
                    np.from_dlpack(coded.indices).astype(np.intp)
                ]
            else:
                columns[name] = np.from_dlpack(values)  # `to_numpy` imports pandas, which is slow
        parts.append(kind.of(**columns))
    return kind.concat(parts)


def read_rank(directory: Path, damaged: list[Path] | None = None) -> Rank:
    """One process's tables and notes, without its trace windows."""
    damaged = [] if damaged is None else damaged
    rows: dict[str, int] = {}
    # Rows are read before what they refer to, because a live writer writes them after it.
    steps, calls = read_table(directory, Steps, damaged, rows).settled(), read_table(directory, Calls, damaged, rows)
    samples, counters = read_table(directory, Samples, damaged, rows), read_table(directory, Counters, damaged, rows)
    rank = Rank(steps, calls, samples, read_table(directory, Frames, damaged, rows), counters)
    add_notes(rank, sound_notes(read_table(directory, Notes, damaged, rows)))
    damaged += [directory / name for name in check_rows(rank, rows)]
    return rank


def check_rows(rank: Rank, rows: dict[str, int]) -> list[str]:
    """The segments that have fewer rows than were written. Stacks that rest on lost frames are dropped."""
    written = {name: count for contents in rank.notes(Contents) for name, count in contents.rows.items()}
    short = [name for name, count in written.items() if rows.get(name, 0) < count and not name.startswith("notes-")]
    # A frame's id is its row, so none can be trusted after rows that are missing.
    broken = min((name for name in short if name.startswith("frames-")), default=None)
    known = (
        len(rank.frames)
        if broken is None
        else sum(count for name, count in rows.items() if "frames-" <= name <= broken)
    )
    known = min([known, *np.flatnonzero(rank.frames.parent >= np.arange(len(rank.frames)))[:1]])
    missing = [name for name in written if name not in rows]
    if (rank.samples.frame >= known).any() and not any(name.startswith("frames-") for name in short + missing):
        missing.append("frames-*.arrows")
    rank.frames, rank.samples = rank.frames[:known], rank.samples[rank.samples.frame < known]
    return short + missing


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((path / MANIFEST).read_text(encoding="utf-8-sig"))
        version = int(manifest["version"])
    except OSError as error:
        raise InputError(f"{path / MANIFEST}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path / MANIFEST}: the recording's manifest is damaged") from error
    if version > VERSION:
        raise InputError(f"{path}: recording format {version} is newer than this tfscope reads; upgrade tfscope")
    command = manifest.get("command")
    return {**manifest, "command": mask_command(list(map(str, command))) if isinstance(command, list) else []}


def process_directories(path: Path) -> list[Path]:
    return sorted(entry for entry in (path / PROCESSES).glob("*") if entry.is_dir())


def read(path: Path, processes: Sequence[Path] | None = None, reader: RankReader | None = None) -> Recording:
    """Every process of a recording, or those in these directories. `storage.load` adds the trace windows."""
    read_manifest(path)
    recording = Recording(path=str(path))
    for directory in process_directories(path) if processes is None else processes:
        damaged: list[Path] = []
        present = is_present(directory)
        rank = (reader or read_rank)(directory, damaged)
        recording.ranks.append(rank)
        ended = rank.latest(Ended)
        written_s = ended.time_ns / 1e9 if ended else last_write_s(directory)
        recording.warnings += gap_warnings(rank.notes(Gap), int(written_s * 1e9))
        # A lock shows only on the machine that holds it.
        elsewhere = rank.process.host not in ("", socket.gethostname())
        if not ended and time.time() - written_s < LIVE_S and (present or elsewhere or is_present(directory)):
            recording.live = True
            damaged = [path for path in damaged if time.time() - _modified_s(path) > MID_WRITE_S]
        elif not ended and not any(path.name.startswith("notes-") for path in damaged):
            rank.add(Abandoned(int(written_s * 1e9)))
            recording.warnings.append(
                f"The recording of {directory.name} is incomplete: its recorder was killed, the disk was full, "
                "or it was not copied whole."
            )
        for name in unique(map(str, damaged)):
            recording.warnings.append(f"{name} is damaged, cut short or missing; the rows before the damage were read.")
    if processes is None and not recording.ranks:
        recording.warnings.append("The recording is incomplete: nothing has been written of any process.")
    return recording


def _modified_s(path: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0.0


def segment_names(directory: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return [name for name in os.listdir(directory) if name.endswith(".arrows")]
    return []


def last_write_s(directory: Path) -> float:
    """Segments are numbered as they are opened, and only the newest few can still be written to."""
    newest = heapq.nlargest(2 * len(TABLES), segment_names(directory), key=lambda name: name[-15:])
    return max((_modified_s(directory / name) for name in newest), default=0.0)


def read_notes(path: Path, kind: type[N]) -> list[N]:
    """Every process's notes of one kind, without reading the bulk tables."""
    ranks = (add_notes(Rank(), sound_notes(read_table(directory, Notes))) for directory in process_directories(path))
    return [note for rank in ranks for note in rank.notes(kind)]


def sound_notes(notes: Notes) -> Iterator[tuple[str, bytes]]:
    """Older recorders stored whatever the job sent, malformed records and secrets included."""
    malformed = set()
    for kind, document in zip(notes.kind, notes.json, strict=True):
        try:
            if kind in KINDS:
                msgspec.json.decode(document, type=KINDS[kind])
            yield kind, masked_note(kind, document).encode()
        except msgspec.DecodeError:
            malformed.add(kind)
    if malformed:
        yield name_of(Trouble), to_json(Trouble("bad_records", ", ".join(sorted(malformed))))


def add_notes(rank: Rank, notes: Iterable[tuple[str, bytes]]) -> Rank:
    for kind, document in notes:
        rank.raw_notes.setdefault(kind, []).append(document)
    return rank
