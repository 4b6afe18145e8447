"""Turns the lines of one XPlane into labelled events."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tfscope.collectors.xplane import vocabulary
from tfscope.collectors.xplane.lines import Batch
from tfscope.collectors.xplane.vocabulary import READINGS, Reading, Stats
from tfscope.collectors.xplane.wire import MIXER, Message, WireError
from tfscope.recording.tables import Column
from tfscope.recording.trace import Events, Label

MAX_DENSE_ID = 1 << 24  # TensorFlow numbers metadata from 1; larger ids are hashes, and need a search
MEMORY_READINGS = 256  # kept from the end of each block: a peak only grows, so earlier ones say no more
_UNSEEN, _IGNORED = -1, -2


@dataclass(frozen=True)
class _Wanted:
    """A Reading in terms of one plane's stat ids."""

    any: Column
    value: Column


class Plane:
    """A plane's names. Each distinct event is interpreted once, and its label is appended to `labels`."""

    def __init__(self, message: Message, labels: list[Label], on_device: bool) -> None:
        self._labels = labels
        self._interpret = vocabulary.device_label if on_device else vocabulary.host_label
        self._data = message.data
        self._stat_names = {key: name for key, name, _ in _named_entries(message, 5)}
        entries = sorted(_named_entries(message, 4), key=lambda entry: entry[0])
        self._ids = np.array([key for key, _, _ in entries], np.int64)
        self._names = [name for _, name, _ in entries]
        self._metadata = [extent for _, _, extent in entries]
        self._dense = len(entries) > 0 and bool(np.array_equal(self._ids - self._ids[0], np.arange(len(entries))))
        ignored = [not on_device and vocabulary.is_ignored(name) for name in self._names]
        self._label = np.where(ignored, _IGNORED, _UNSEEN).astype(np.int32)
        self._reading = np.zeros(len(entries), np.int8)
        self._variants: dict[int, int] = {}
        self._wanted = [self._stat_masks(reading) for reading in READINGS]
        self.stats = self.read_stats(message, 6)

    def read_stats(self, message: Message, field: int) -> Stats:
        """The numbers and texts among a message's stats, by name."""
        found: dict[str, int | float | str] = {}
        for stat in message.messages(field):
            name = self._stat_names.get(stat.number(1), "")
            if 7 in stat.fields:
                found[name] = self._stat_names.get(stat.number(7), "")
            elif 2 in stat.fields:
                found[name] = stat.double(2)
            else:
                found[name] = stat.text(5) if 5 in stat.fields else stat.number(3) or stat.number(4)
        return found

    def times(self, batch: Batch) -> tuple[Column, Column]:
        """The offsets and durations of the events that matter, in picoseconds. The others leave the batch."""
        batch.metadata = self._rows_of(batch.metadata)
        if not (matters := self._label[batch.metadata] != _IGNORED).all():
            batch.keep(np.flatnonzero(matters))
        return batch.read_times()

    def events(self, batch: Batch) -> Events:
        """The events that matter, timed from the start of their line."""
        offsets_ps, durations_ps = self.times(batch)
        self._meet(batch)
        labels, readings = self._label[batch.metadata], self._reading[batch.metadata]
        values = np.zeros(len(labels), np.int64)
        keep = durations_ps >= 0
        for index in (np.flatnonzero(np.bincount(readings)[1:]) + 1).tolist():
            rows = np.flatnonzero(readings == index)
            if READINGS[index] is vocabulary.MEMORY:
                keep[rows[:-MEMORY_READINGS]] = False
                rows = rows[-MEMORY_READINGS:]
            self._read_each(batch, rows, index, labels, values)
        starts = offsets_ps // 1000
        events = Events(starts, starts + (durations_ps + 500) // 1000, labels, np.zeros_like(labels), values)
        return events if keep.all() else events[np.flatnonzero(keep)]

    def _rows_of(self, ids: Column) -> Column:
        rows = ids - self._ids[0] if self._dense else np.searchsorted(self._ids, ids)
        if not len(self._ids) or (self._ids.take(rows, mode="clip") != ids).any():
            raise WireError
        return rows

    def _meet(self, batch: Batch) -> None:
        """Interpret the names that occur for the first time."""
        fresh = np.flatnonzero(self._label[batch.metadata] == _UNSEEN)
        names, first = np.unique(batch.metadata[fresh], return_index=True)
        for name, row in zip(names.tolist(), fresh[first].tolist(), strict=True):
            label, reading = self._describe(batch, row)
            self._label[name], self._reading[name] = len(self._labels), READINGS.index(reading)
            self._labels.append(label)

    def _describe(self, batch: Batch, row: int) -> tuple[Label, Reading]:
        name = batch.metadata[row]
        stats: dict[str, int | float | str] = {}
        if extent := self._metadata[name]:
            stats.update(self.read_stats(Message(self._data, extent), 5))
        if batch.at[row] < batch.end[row]:
            stats.update(self.read_stats(batch.rest(row), 4))
        return self._interpret(self._names[name], stats)

    def _read_each(self, batch: Batch, rows: Column, index: int, labels: Column, values: Column) -> None:
        """Fill in the values, and the labels that depend on stats, of events that share a Reading."""
        reading, wanted = READINGS[index], self._wanted[index]
        values[rows] = reading.default
        keys: Column = batch.metadata * MIXER if reading.identity else batch.metadata
        for hits, ids, found in batch.stats(rows, wanted.any, first_only=not reading.identity):
            is_value = wanted.value[ids]
            values[hits[is_value]] = found[is_value]
            if reading.identity:
                mixed: Column = (keys[hits] + ids * MIXER + np.where(is_value, 0, found)) * MIXER
                keys[hits] = mixed ^ (mixed >> 29)
        if reading.identity:
            distinct, first, which = np.unique(keys[rows], return_index=True, return_inverse=True)
            pairs = zip(distinct.tolist(), rows[first].tolist(), strict=True)
            labels[rows] = np.array([self._variant(key, batch, row) for key, row in pairs], np.int32)[which]

    def _variant(self, key: int, batch: Batch, row: int) -> int:
        if key not in self._variants:
            self._variants[key] = len(self._labels)
            self._labels.append(self._describe(batch, row)[0])
        return self._variants[key]

    def _stat_masks(self, reading: Reading) -> _Wanted:
        names = {*reading.value, *reading.identity}
        ids = {key: name for key, name in self._stat_names.items() if name in names and 0 < key < MAX_DENSE_ID}
        wanted = _Wanted(*np.zeros((2, max(ids, default=0) + 2), bool))
        for key, name in ids.items():
            wanted.any[key], wanted.value[key] = True, name in reading.value
        return wanted


def compiled_programs(metadata_plane: Message) -> Iterator[tuple[str, bytes]]:
    """Yield the title and the serialised `HloProto` of each of XLA's programs, as far as the plane is undamaged."""
    with suppress(WireError):
        for entry in metadata_plane.messages(4):
            metadata = entry.message(2)
            for stat in metadata.messages(5):
                for extent in stat.extents(6):
                    yield metadata.text(2), bytes(stat.data[extent])


def _named_entries(plane: Message, field: int) -> Iterator[tuple[int, str, slice | None]]:
    """The id and name of each entry in a map of metadata, and where it lies if it has stats of its own."""
    for entry in plane.messages(field):
        extent = next(entry.extents(2), None)
        metadata = Message(plane.data, extent)
        yield entry.number(1), metadata.text(2) or metadata.text(4), extent if 5 in metadata.fields else None
