"""Sets of time as sorted, disjoint pieces that each carry a number, and the algebra that attribution needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfscope.analyzers.timeline import covered, union
from tfscope.recording.tables import Column, Table, column
from tfscope.recording.trace import Events

_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Pieces(Table):
    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    value: Column = column(np.int32)

    @classmethod
    def between(cls, start_ns: int, end_ns: int) -> Pieces:
        return cls.of(start_ns=[start_ns], end_ns=[end_ns]) if end_ns > start_ns else cls.empty()

    @classmethod
    def covering(cls, starts: Column, ends: Column) -> Pieces:
        """The time that any of these intervals covers."""
        starts, ends = union(starts, ends)
        return cls(starts, ends, np.zeros(len(starts), np.int32)).nonempty()

    @classmethod
    def during(cls, events: Events, rows: Column) -> Pieces:
        return cls.covering(events.start_ns[rows], events.end_ns[rows])

    @classmethod
    def first_come(cls, events: Events, rows: Column, values: Column) -> Pieces:
        """The time that these events cover. Where they overlap, the one that began first keeps it."""
        order = np.argsort(events.start_ns[rows], kind="stable")
        rows, values = rows[order], values.astype(np.int32, copy=False)[order]
        del order
        starts, ends = events.start_ns[rows], events.end_ns[rows]
        np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1], out=starts[1:])
        return cls(starts, ends, values).nonempty()

    @classmethod
    def shared(cls, events: Events, rows: Column, values: Column) -> Pieces:
        """The time that these events cover. Those that overlap share it equally, and keep the order of their starts."""
        order = np.argsort(events.start_ns[rows], kind="stable")
        starts, ends = events.start_ns[rows[order]], events.end_ns[rows[order]]
        reached = np.maximum.accumulate(ends)
        if not (starts[1:] < reached[:-1]).any():
            return cls.first_come(events, rows, values)
        done_ns = np.cumsum(_equal_shares_ns(starts, ends))
        # A busy stretch is laid out from its own start, and is filled exactly.
        opens = np.append(True, starts[1:] >= reached[:-1])
        closes = np.append(opens[1:], True)
        stretch = np.cumsum(opens) - 1
        since_ns = np.rint(done_ns - np.append(0, done_ns[closes])[stretch]).astype(np.int64)
        until = np.where(closes, reached, np.minimum(starts[opens][stretch] + since_ns, reached[closes][stretch]))
        return cls(np.where(opens, starts, np.roll(until, 1)), until, values.astype(np.int32)[order]).nonempty()

    @classmethod
    def layered(cls, layers: Sequence[Pieces]) -> Pieces:
        """Each instant goes to the first layer that has it."""
        layers = [layer for layer in layers if len(layer)]
        if len(layers) < 2:
            return cls.concat(layers)
        return cls.joined([layers[0], cls.layered(layers[1:]).without(layers[0])])

    @classmethod
    def joined(cls, parts: Sequence[Pieces]) -> Pieces:
        """Sets that have no instant in common, as one."""
        if len(parts) < 2:
            return cls.concat(parts)
        order = np.argsort(np.concatenate([part.start_ns for part in parts]), kind="stable")
        return cls(*(np.concatenate([getattr(part, name) for part in parts])[order] for name in parts[0].columns()))

    @property
    def lengths_ns(self) -> Column:
        return self.end_ns - self.start_ns

    @property
    def seconds(self) -> float:
        return int(self.lengths_ns.sum()) / 1e9

    def nonempty(self) -> Pieces:
        lasting = self.end_ns > self.start_ns
        return self if lasting.all() else self[np.flatnonzero(lasting)]

    def valued(self, value: Column | int) -> Pieces:
        return replace(self, value=np.broadcast_to(np.asarray(value, np.int32), len(self)))

    def within(self, other: Pieces) -> Pieces:
        """The parts of these pieces that the other set also covers."""
        few, many = (self, other) if len(self) <= len(other) else (other, self)
        first = np.searchsorted(many.end_ns, few.start_ns, "right")
        counts = np.searchsorted(many.start_ns, few.end_ns) - first
        in_few = np.repeat(np.arange(len(few)), counts)
        in_many = np.arange(len(in_few)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return Pieces(
            np.maximum(few.start_ns[in_few], many.start_ns[in_many]),
            np.minimum(few.end_ns[in_few], many.end_ns[in_many]),
            self.value[in_few if few is self else in_many],
        )

    def without(self, other: Pieces) -> Pieces:
        if not len(self) or not len(other):
            return self
        starts, ends = np.append(_EARLIEST, other.end_ns), np.append(other.start_ns, _LATEST)
        return self.within(Pieces(starts, ends, np.zeros(len(starts), np.int32)).nonempty())

    def merged(self) -> Pieces:
        """The same time in as few pieces as possible, without the values."""
        return Pieces.covering(self.start_ns, self.end_ns)

    def cut(self, times: Column) -> Pieces:
        """The same, with a boundary at each of these times."""
        edges = np.unique(np.concatenate([[_EARLIEST], times, [_LATEST]]).astype(np.int64))
        return self.within(Pieces(edges[:-1], edges[1:], np.zeros(len(edges) - 1, np.int32)))

    def overlap_ns(self, starts: Column, ends: Column) -> Column:
        """How much of each interval these pieces cover."""
        return covered(self.start_ns, self.end_ns, starts, ends)

    def seconds_by_value(self, count: int) -> Column:
        return np.bincount(self.value, self.lengths_ns, count) / 1e9


def _equal_shares_ns(starts: Column, ends: Column) -> Column:
    """Return each interval's length, counting an instant that n of them cover as one nth. `starts` are in order."""
    edges = np.sort(np.concatenate([starts, ends]))
    running = np.searchsorted(starts, edges[:-1], "right") - np.searchsorted(np.sort(ends), edges[:-1], "right")
    clock = np.append(0, np.cumsum(np.diff(edges) / np.maximum(running, 1) * (running > 0)))
    return np.asarray(clock[np.searchsorted(edges, ends)] - clock[np.searchsorted(edges, starts)])
