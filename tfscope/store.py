"""A recording on disk: a manifest, append-only Arrow segments for each process, and ordinary XPlane files."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from tfscope import __version__
from tfscope.recording import InputError, Rank, Recording
from tfscope.recording.notes import Ended
from tfscope.recording.tables import Calls, Column, Counters, Frames, Samples, Steps, Table, column

FORMAT, VERSION = "tfscope-recording", 1
MANIFEST, PROCESSES = "manifest.json", "processes"
# A segment is appended to for this long, then rewritten as one compressed batch.
SEGMENT_S = 120.0
# Recorders write every second or so. One that is silent for this long, and wrote no Ended note, was killed.
LIVE_S = 15.0

T = TypeVar("T", bound=Table)
N = TypeVar("N")


@dataclass(frozen=True, eq=False)
class Notes(Table):
    kind: Column = column(object, "")
    json: Column = column(object, "")


def is_recording(path: Path) -> bool:
    """Whether `path` is a recording's directory, even a damaged one."""
    if not (path / MANIFEST).is_file():
        return False
    with open(path / MANIFEST, "rb") as manifest:
        return FORMAT.encode() in manifest.read(4096) or (path / PROCESSES).is_dir()


def create(path: Path, command: list[str]) -> None:
    """Make `path` a recording, or join the one that another rank has just made there."""
    try:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.chmod(0o700)
        if not (path / MANIFEST).exists():
            manifest = {"format": FORMAT, "version": VERSION, "tfscope": __version__, "command": command}
            draft = path / f".{MANIFEST}.{os.urandom(4).hex()}"
            draft.write_text(json.dumps({**manifest, "created_ns": time.time_ns()}, indent=1))
            draft.replace(path / MANIFEST)
        (path / PROCESSES).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write a recording here: {error.strerror}") from error


class Writer:
    """Appends one process's tables. When the disk is full it sets `error` and keeps what it has written."""

    def __init__(self, recording: Path, name: str, resume: bool = False) -> None:
        """With `resume`, carry on in the directory of that name if there is one."""
        self.recording = recording
        self.error: str | None = None
        self._open: dict[type[Table], _Segment] = {}
        # Frames and notes give meaning to later rows, so they wait for room; other rows are dropped.
        self._waiting: dict[type[Table], Table] = {}
        name = re.sub(r"[^\w.-]", "_", name)
        self.directory = recording / PROCESSES / name
        attempt = 1
        while self.directory.exists() and not resume:
            attempt += 1
            self.directory = recording / PROCESSES / f"{name}.{attempt}"
        self.directory.mkdir(parents=True, exist_ok=resume)
        self._segments = max((int(path.stem[-8:]) for path in self.directory.glob("*-????????.arrows")), default=0)

    def append(self, table: Table) -> None:
        kind = type(table)
        if kind in self._waiting:
            table = kind.concat([self._waiting.pop(kind), table])
        if not len(table):
            return
        try:
            segment = self._open.get(kind)
            if segment and time.monotonic() - segment.opened > SEGMENT_S:
                self._open.pop(kind).seal()
            if kind not in self._open:
                self._segments += 1
                self._open[kind] = _Segment(self.directory / f"{kind.__name__.lower()}-{self._segments:08}.arrows")
            self._open[kind].write(_to_arrow(table))
        except OSError as error:
            self.error = f"{self.recording}: {error.strerror or error}"
            if kind in (Frames, Notes):
                self._waiting[kind] = table

    def note(self, *notes: Any) -> None:
        """Append notes, which are dataclass instances."""
        self.raw_notes([(type(note).__name__, msgspec.json.encode(note).decode()) for note in notes])

    def raw_notes(self, notes: list[tuple[str, str]]) -> None:
        """Append notes given as (class name, JSON)."""
        self.append(Notes.from_rows(notes))

    def close(self) -> None:
        for kind in list(self._waiting):
            self.append(kind.empty())
        while self._open:
            self._open.popitem()[1].seal()


class _Segment:
    """One Arrow IPC stream, which always ends on a whole batch unless its writer is killed mid-write."""

    def __init__(self, path: Path) -> None:
        self.path, self.opened = path, time.monotonic()
        self._file: BinaryIO = open(path, "ab", buffering=0)  # noqa: SIM115 - closed by seal()
        self._size = 0

    def write(self, batch: pa.RecordBatch) -> None:
        data = (b"" if self._size else batch.schema.serialize().to_pybytes()) + batch.serialize().to_pybytes()
        try:
            done = 0
            while done < len(data):
                done += self._file.write(data[done:])
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += len(data)

    def seal(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):  # without room to compress it, the segment stays as it is
            if batches := list(read_batches(self.path)):
                rewrite_segment(self.path, pa.Table.from_batches(batches))


def rewrite_segment(path: Path, table: pa.Table) -> None:
    """Replace a segment with one compressed batch, so that a reader sees the old file or the new."""
    draft = path.with_suffix(".draft")
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    try:
        with open(draft, "wb") as out, pa.ipc.new_stream(out, table.schema, options=options) as stream:
            stream.write_table(table.combine_chunks())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _to_arrow(table: Table) -> pa.RecordBatch:
    arrays = {}
    for name, values in table.columns().items():
        if values.dtype == object:  # a path need not be valid Unicode
            arrays[name] = pa.array([text.encode(errors="replace") for text in values], pa.string())
        else:
            arrays[name] = pa.array(values)
    return pa.RecordBatch.from_pydict(arrays)


def read_batches(path: Path, damaged: list[Path] | None = None) -> Iterator[pa.RecordBatch]:
    """The whole batches of a segment. A cut tail is what a killed or busy writer leaves."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:  # thinned since it was listed
        return
    try:
        for batch in pa.ipc.open_stream(data) if data else ():
            batch.validate(full=True)
            yield batch
    except (pa.ArrowException, OSError):
        if damaged is not None:
            damaged.append(path)


def read_table(directory: Path, kind: type[T], damaged: list[Path] | None = None) -> T:
    """One table of one process, from all its segments."""
    paths = sorted(directory.glob(f"{kind.__name__.lower()}-*.arrows"))
    batches = [batch for path in paths for batch in read_batches(path, damaged)]
    if not batches:
        return kind.empty()
    table = pa.Table.from_batches(batches)
    columns = {}
    for name in {spec.name for spec in fields(kind)} & set(table.column_names):
        values = table[name]
        if pa.types.is_string(values.type):  # one Python string for each distinct value, not for each row
            coded = values.combine_chunks().dictionary_encode()
            columns[name] = np.array(coded.dictionary.to_pylist(), dtype=object)[coded.indices.to_numpy()]
        else:
            columns[name] = values.to_numpy()
    return kind.of(**columns)


def read_rank(directory: Path, damaged: list[Path] | None = None) -> Rank:
    """One process's tables and notes, without its trace windows."""
    # Rows are read before what they refer to, because a live writer writes them after it.
    steps, calls = read_table(directory, Steps, damaged).settled(), read_table(directory, Calls, damaged)
    samples, counters = read_table(directory, Samples, damaged), read_table(directory, Counters, damaged)
    frames = read_table(directory, Frames, damaged)
    return _with_notes(Rank(steps, calls, samples[samples.frame < len(frames)], frames, counters), directory, damaged)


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
    return dict(manifest)


def process_directories(path: Path) -> list[Path]:
    return sorted(entry for entry in (path / PROCESSES).glob("*") if entry.is_dir())


def read(path: Path, processes: Sequence[Path] | None = None) -> Recording:
    """Every process of a recording, or those in these directories. `tfscope.load` adds the trace windows."""
    read_manifest(path)
    recording = Recording(path=str(path))
    for directory in process_directories(path) if processes is None else processes:
        damaged: list[Path] = []
        rank = read_rank(directory, damaged)
        recording.ranks.append(rank)
        if rank.latest(Ended) is None:
            if time.time() - _last_write(directory) < LIVE_S:
                recording.live = True
                continue
            recording.warnings.append(f"The recorder of {directory.name} was killed: its last seconds are missing.")
        recording.warnings += [f"{segment} is cut short; the rows before the cut were read." for segment in damaged]
    return recording


def _last_write(directory: Path) -> float:
    newest = 0.0
    for segment in directory.glob("*.arrows"):
        with contextlib.suppress(FileNotFoundError):
            newest = max(newest, segment.stat().st_mtime)
    return newest


def read_notes(path: Path, kind: type[N]) -> list[N]:
    """Every process's notes of one kind, without reading the bulk tables."""
    return [note for directory in process_directories(path) for note in _with_notes(Rank(), directory).notes(kind)]


def _with_notes(rank: Rank, directory: Path, damaged: list[Path] | None = None) -> Rank:
    notes = read_table(directory, Notes, damaged)
    for kind, document in zip(notes.kind, notes.json, strict=True):
        rank.raw_notes.setdefault(kind, []).append(document.encode())
    return rank
