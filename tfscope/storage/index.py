"""Which of a process's segments hold which time, so that a range can be read without the rest."""

from __future__ import annotations

import contextlib
import zlib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from tfscope.recording import Rank
from tfscope.recording.kinds import DATED
from tfscope.recording.notes import Window
from tfscope.recording.tables import Calls, Column, Counters, Frames, Samples, Steps
from tfscope.recording.trace import Trace
from tfscope.storage import store
from tfscope.storage.segments import read_batches
from tfscope.storage.windows import add_windows, window_checksum

# A counter's change is interpolated, so a range needs a reading on each side.
COUNTER_MARGIN_NS = 15 * 10**9
_NEVER = 2**62
# A live recorder changes a few segments between two looks. If more have changed, they may not fit in memory.
MOST_HELD_SEGMENTS = 24
T = TypeVar("T", Steps, Calls, Samples)
Note = tuple[str, bytes]


class Entry(msgspec.Struct, array_like=True):
    stamp: tuple[int, int]
    """The file's size and time when this was made."""
    rows: int
    damaged: bool
    first_ns: int = _NEVER
    last_ns: int = -_NEVER
    standing: list[Note] = []
    """Its notes that hold for the whole recording."""
    plans: dict[int, tuple[int, bytes]] = {}
    """The last Plan for each kind of step, and its time."""
    checksum: int = 0
    """Of its values, so that it is the same after the file has been compressed or copied."""
    windows_ns: list[int] = []
    """When each of its Window notes began."""
    last_frame: int = -1
    """The highest frame that its samples use."""


@dataclass
class Changes:
    """How the files differ from what the index knew of them."""

    added_from_ns: int | None = None
    """The earliest time that anything new bears on. None if nothing is new."""
    lost: bool = False
    """Whether any segment has gone, or has fewer rows."""
    reread: int = 0
    """How many segments had to be read."""

    def add(self, time_ns: int) -> None:
        if self.added_from_ns is None or time_ns < self.added_from_ns:
            self.added_from_ns = time_ns

    def reach_before(self, time_ns: int) -> bool:
        return self.added_from_ns is not None and self.added_from_ns < time_ns


class Index:
    def __init__(self, directory: Path, entries: dict[str, Entry], unread_windows: dict[str, int]) -> None:
        self.directory, self.entries = directory, entries
        self.unread_windows = unread_windows
        """The trace windows that could not be read, each with its file's checksum at the time."""
        self.damaged: list[str] = []
        self._open: set[str] | None = None
        self._held: dict[str, Any] = {}
        """The contents of the frames' files, and of those that the newest range was read from."""
        self._traces: dict[str, Trace] = {}

    def refresh(self) -> Changes:
        """Only the first time, and when files have gone, are those that are no longer written to looked at."""
        names = {name for name in store.segment_names(self.directory) if _table_of(name) in store.TABLES}
        gone = self.entries.keys() - names
        doubtful = names if gone or self._open is None else (names - self.entries.keys()) | self._open
        changes = Changes(lost=bool(gone))
        newest = {_table_of(name): name for name in sorted(self.entries)}
        frames, last_frame = self._frame_count(), max((each.last_frame for each in self.entries.values()), default=-1)
        # Rows are read before what they refer to, because a live writer writes them after it.
        for name in sorted(doubtful, key=lambda name: name.startswith(("frames-", "notes-"))):
            with contextlib.suppress(FileNotFoundError):
                status = (self.directory / name).stat()
                known, stamp = self.entries.get(name), (status.st_size, status.st_mtime_ns)
                if known is None or known.stamp != stamp or known.damaged:
                    self._enter(name, stamp, newest.get(_table_of(name), ""), changes)
        self.entries = dict(sorted(item for item in self.entries.items() if item[0] not in gone))
        last_of_tables = {_table_of(name): name for name in self.entries}.values()
        self._open = {*last_of_tables, *(name for name, entry in self.entries.items() if entry.damaged)}
        if frames <= last_frame and self._frame_count() > frames:  # stacks that had to be dropped can now be read
            changes.add(-_NEVER)
        for path, checksum in list(self.unread_windows.items()):
            if window_checksum(self.directory.parents[1], path) != checksum:
                del self.unread_windows[path]
                changes.add(-_NEVER)
        return changes

    def _frame_count(self) -> int:
        return sum(entry.rows for name, entry in self.entries.items() if name.startswith("frames-"))

    def windows_before(self, time_ns: int) -> int:
        return sum(open_ns < time_ns for entry in self.entries.values() for open_ns in entry.windows_ns)

    @property
    def span(self) -> tuple[int, int]:
        rows = [entry for name, entry in self.entries.items() if not name.startswith("notes-")]
        return min((each.first_ns for each in rows), default=_NEVER), max((each.last_ns for each in rows), default=0)

    def read(self, start_ns: int, end_ns: int) -> Rank:
        """The rows, notes and traces that overlap a range, with the notes that hold throughout."""
        held: dict[str, Any] = {}
        parts: dict[str, list[Any]] = defaultdict(list)
        rank, plans = Rank(), {}
        first_ns, last_ns = start_ns - COUNTER_MARGIN_NS, end_ns + COUNTER_MARGIN_NS
        for name, entry in self.entries.items():
            if name.startswith("frames-") or (entry.last_ns >= first_ns and entry.first_ns <= last_ns):
                held[name] = self._held[name] if name in self._held else self._contents(name, [])
                parts[_table_of(name)].append(held[name])
            if entry.standing or entry.plans:
                store.add_notes(rank, entry.standing)
                plans.update({kind: plan for kind, plan in entry.plans.items() if plan[0] < start_ns})
        store.add_notes(rank, [("Plan", text) for _, text in sorted(plans.values())])
        dated = (each for notes in parts["notes"] for each in notes)
        store.add_notes(rank, [note for note, span in dated if span and span[1] >= start_ns and span[0] <= end_ns])
        rank.steps = _overlapping(Steps.concat(parts["steps"]).settled(), start_ns, end_ns)
        rank.calls = _overlapping(Calls.concat(parts["calls"]), start_ns, end_ns)
        rank.samples = _overlapping(Samples.concat(parts["samples"]), start_ns, end_ns)
        counters, rank.frames = Counters.concat(parts["counters"]), Frames.concat(parts["frames"])
        rank.counters = counters[(counters.time_ns >= first_ns) & (counters.time_ns <= last_ns)]
        short = store.check_rows(rank, {name: entry.rows for name, entry in self.entries.items()})
        self.damaged = [*(name for name, entry in self.entries.items() if entry.damaged), *short]
        traces = add_windows(rank, self.directory.parents[1], self._traces)
        for window in rank.notes(Window):
            if window.path and window.path not in traces:
                self.unread_windows.setdefault(window.path, window_checksum(self.directory.parents[1], window.path))
        if end_ns >= _NEVER:
            self._held, self._traces = held, traces
        else:
            self._held |= {name: each for name, each in held.items() if name.startswith("frames-")}
        return _with_own_frames(rank)

    def _contents(self, name: str, damaged: list[Path]) -> Any:
        """A table, or notes with their times."""
        kind = store.TABLES[_table_of(name)]
        table = store.table_of(list(read_batches(self.directory / name, damaged)), kind)
        return [(note, _dates(*note)) for note in store.sound_notes(table)] if isinstance(table, store.Notes) else table

    def _enter(self, name: str, stamp: tuple[int, int], newest: str, changes: Changes) -> None:
        """Read a segment, and add what is new in it to `changes`. `newest` was the last segment of its table."""
        damaged: list[Path] = []
        contents = self._contents(name, damaged)
        changes.reread += 1
        self._held.pop(name, None)
        if name.startswith("frames-") or (self._open is not None and changes.reread <= MOST_HELD_SEGMENTS):
            self._held[name] = contents
        known = self.entries.get(name) or Entry(stamp, rows=0, damaged=False)
        self.entries[name] = _entry_of(contents, stamp, bool(damaged))
        if len(contents) < known.rows:
            changes.lost = True
        elif known.rows and _checksum(contents[: known.rows]) != known.checksum:
            changes.add(-_NEVER)
        elif len(contents) > known.rows:
            # A recorder only appends. Anything in an older segment has arrived late, and may bear on any time.
            changes.add(_earliest_effect_ns(contents[known.rows :]) if name >= newest else -_NEVER)


def _table_of(name: str) -> str:
    return name.partition("-")[0]


def _entry_of(contents: Any, stamp: tuple[int, int], damaged: bool) -> Entry:
    entry = Entry(stamp, len(contents), damaged, checksum=_checksum(contents))
    if isinstance(contents, list):
        times_ns = [time_ns for _, span in contents for time_ns in span or ()]
        entry.standing = [note for note, span in contents if not span]
        plans = ((text, span) for (kind, text), span in contents if kind == "Plan")
        entry.plans = {msgspec.json.decode(text)["kind"]: (span[0], text) for text, span in plans}
        entry.windows_ns = [span[0] for (kind, _), span in contents if kind == "Window"]
    else:
        times_ns = [int(edge(values)) for values in _time_columns(contents) for edge in (np.min, np.max)]
    if isinstance(contents, Samples):
        entry.last_frame = int(contents.frame.max(initial=-1))
    entry.first_ns, entry.last_ns = min(times_ns, default=_NEVER), max(times_ns, default=-_NEVER)
    return entry


def _time_columns(table: Any) -> list[Column]:
    return [values for key, values in table.columns().items() if key.endswith("_ns") and len(values)]


def _earliest_effect_ns(contents: Any) -> int:
    """Return how far back new rows bear. Frames, and notes with no date, bear only on later rows."""
    if isinstance(contents, list):
        return min((span[1] for _, span in contents if span), default=_NEVER)
    if isinstance(contents, Steps):  # a step is counted where it starts
        return int(contents.start_ns.min())
    columns = _time_columns(contents)
    return int(columns[-1].min()) if columns else _NEVER


def _checksum(contents: Any) -> int:
    checksum = 0
    if isinstance(contents, list):
        for (_, document), _ in contents:
            checksum = zlib.crc32(document, checksum)
        return checksum
    for values in contents.columns().values():
        if values.dtype != object:
            checksum = zlib.crc32(values.tobytes(), checksum)
    return checksum


def _overlapping(table: T, start_ns: int, end_ns: int) -> T:
    return table[(table.end_ns >= start_ns) & (table.start_ns <= end_ns)]


def _dates(kind: str, document: bytes) -> tuple[int, int] | None:
    if kind not in DATED:
        return None
    fields = msgspec.json.decode(document)
    return fields[DATED[kind][0]], fields[DATED[kind][-1]]


def _with_own_frames(rank: Rank) -> Rank:
    """Only the frames that its samples use, since each is analysed and a long job collects many."""
    frames, used = rank.frames, np.zeros(len(rank.frames) + 1, bool)  # the last is the root's parent, -1
    reached = np.unique(rank.samples.frame)
    while len(reached := reached[(reached >= 0) & ~used[reached]]):
        used[reached] = True
        reached = np.unique(frames.parent[reached])
    renumbered = np.append(np.cumsum(used[:-1]) - 1, -1).astype(np.int32)
    rank.frames = replace(frames, parent=renumbered[frames.parent])[used[:-1]]
    rank.samples = replace(rank.samples, frame=renumbered[rank.samples.frame])
    return rank
