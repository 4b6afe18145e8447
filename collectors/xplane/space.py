"""Reads an XSpace: its planes, their lines, and the clock that they are on."""

from __future__ import annotations

import mmap
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscope.collectors.xplane.buffer import EventBuffer
from tfscope.collectors.xplane.hlo import name_xla_ops, tell_programs_apart
from tfscope.collectors.xplane.index import Index
from tfscope.collectors.xplane.lines import Batch, batches, read_ahead
from tfscope.collectors.xplane.planes import Plane, compiled_programs
from tfscope.collectors.xplane.runs import RunLinker
from tfscope.collectors.xplane.wire import Buffer, Message, TruncatedError, WireError
from tfscope.recording import InputError
from tfscope.recording.nesting import nesting_order
from tfscope.recording.trace import HOST, Events, Label, Lane, Processor, Trace

UNIX_TIME_FROM_NS = 10**18  # 2001: a line that starts later than this has an absolute timestamp
DENSE_EVENT_BYTES, ROOM_EVENTS = 16, 1 << 23
OUTLINE_PARTS = 8  # an outline names the ops in this fraction of the events that can be held
THREAD_FROM_BYTES = 1 << 22
MAX_LANE_NS = 2**61  # the trace's length times its lanes, which analysis lays end to end: 26 days of 1,000 threads
# A plane (after any errors or warnings): tag and length, an optional id, then a name.
_HEAD = re.compile(
    rb"\x0a[\x80-\xff]{0,9}[\x00-\x7f](\x08[\x80-\xff]{0,9}[\x00-\x7f])?\x12[\x01-\x7f](/(host|device):|Task Env|Host )"
)
ACCELERATOR = re.compile(r"/device:((GPU|TPU):\d+)")
# An accelerator's other lines (ops, name scopes, steps) are derived from these, and repeat their time.
STREAM = {"gpu": re.compile(r"Stream #|$"), "tpu": re.compile(r"XLA (Ops|Modules)$")}


def looks_like_xplane(head: bytes) -> bool:
    """Whether a file that starts with these bytes (64 are enough) is an XPlane."""
    return _HEAD.match(head) is not None


def read_xplane(path: Path, opened_ns: int | None = None) -> Trace:
    """Read a trace. Times are Unix times if the file gives its start; if not, they count from `opened_ns`, or 0."""
    with _opened(path) as (file, data):
        return _Space(file, data).trace(path, opened_ns)


class Slices:
    """A trace that may hold more than `most_events`, and so be too large to hold whole.

    It keeps the file open, so slices can still be read after a temporary copy has been deleted.
    """

    def __init__(self, path: Path, most_events: int) -> None:
        self._path = path
        self._index = Index()
        self._most_events = most_events
        self.whole: Trace | None = None
        """The trace, if it is small enough to hold."""
        self._descriptor: int | None = None
        with _opened(path) as (file, data):
            space = _Space(file, data, self._index, most_events)
            self.events = self._index.events
            self._origin_ns = space.clock(path, None).origin_ns
            if self.events <= most_events:
                self.whole = space.trace(path, None)
            elif isinstance(data, mmap.mmap):
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)

    def outline(self) -> Trace:
        """Return the trace with no events, and with the labels of its beginning."""
        start_ns, end_ns = (time_ns + self._origin_ns for time_ns in self._index.span)
        beginning = self.between(start_ns, self.after(start_ns, self._most_events // OUTLINE_PARTS) or end_ns)
        return replace(beginning, start_ns=start_ns, end_ns=end_ns, events=Events.empty())

    def after(self, start_ns: int, events: int) -> int | None:
        """When about this many events will have begun. None if fewer are left."""
        end_ns = self._index.after(start_ns - self._origin_ns, events)
        return None if end_ns is None else end_ns + self._origin_ns

    def between(self, start_ns: int, end_ns: int) -> Trace:
        """The events that begin in that time, each of them whole."""
        with _opened(self._path, self._descriptor) as (file, data):
            during = start_ns - self._origin_ns, end_ns - self._origin_ns
            return _Space(file, data, self._index, during=during).trace(self._path, None)


@contextmanager
def _opened(path: Path, descriptor: int | None = None) -> Iterator[tuple[BufferedIOBase, Buffer]]:
    try:
        with _mapped(path, descriptor) as opened:
            yield opened
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except TruncatedError:
        raise InputError(f"{path}: the XPlane trace is cut short or damaged; copy or record it again") from None
    except (WireError, IndexError):
        raise InputError(f"{path}: the XPlane trace is damaged; copy or record it again") from None


@contextmanager
def _mapped(path: Path, descriptor: int | None) -> Iterator[tuple[BufferedIOBase, Buffer]]:
    """The file, for reading events in bulk, and a map of it, for picking out the rest."""
    if descriptor is not None:
        os.lseek(descriptor, 0, os.SEEK_SET)
    with open(path if descriptor is None else descriptor, "rb", closefd=descriptor is None) as file:
        if not (head := file.peek(64)):
            raise InputError(f"{path}: the file is empty; the profiler was probably stopped before it wrote the trace")
        if not looks_like_xplane(head):
            raise InputError(f"{path}: not an XPlane trace")
        try:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):  # a pipe, or a file system that cannot map
            content = file.read()
            yield BytesIO(content), content
        else:
            with mapping:
                yield file, mapping


class _Clock(NamedTuple):
    """What a trace's times count from, and its span in those times."""

    origin_ns: int
    start_ns: int
    end_ns: int


class _Space:
    """One file's events, which are read when this is made. `trace` then links and names them."""

    def __init__(
        self,
        file: BufferedIOBase,
        data: Buffer,
        index: Index | None = None,
        most_events: int = 0,
        during: tuple[int, int] | None = None,
    ) -> None:
        """With `during`, the index is used. Without, it is filled, and events past `most_events` only go there."""
        self._file, self._data, self._index, self._most_events, self._during = file, data, index, most_events, during
        self._jumps = index.outside(*during) if index and during else {}
        self._started_ns = 0
        self._labels: list[Label] = []
        self._lanes: list[Lane] = []
        self._processors = [HOST]
        self._events = EventBuffer(min(len(data) // DENSE_EVENT_BYTES, ROOM_EVENTS))
        self._linker = RunLinker(self._labels)
        self._space = Message(data, slice(0, len(data)))
        self._planes = [(plane.text(2), plane) for plane in self._space.messages(1)]
        self._read_planes()

    def _read_planes(self) -> None:
        for name, plane in self._planes:
            if name == "Task Environment":
                self._started_ns = _number(Plane(plane, [], False), "profile_start_time") or 0
            elif match := ACCELERATOR.match(name):
                self._read_accelerator(plane, match[1])
            elif name.startswith(("/host:", "Host ")) and 3 in plane.fields:
                self._read_host(plane)

    def clock(self, path: Path, opened_ns: int | None) -> _Clock:
        """Return the clock of the events that are held. Call it before `trace`, which moves them to Unix time."""
        events = self._events.since(0)
        start_ns = end_ns = origin_ns = 0
        if len(events):
            start_ns = int(events.start_ns.min())
            end_ns = int(events.end_ns.max())
        if start_ns <= UNIX_TIME_FROM_NS:
            origin_ns = self._started_ns or opened_ns or 0
        if (end_ns - start_ns) * len(self._lanes) > MAX_LANE_NS or not -(2**62) < origin_ns + end_ns < 2**62:
            raise InputError(f"{path}: the XPlane trace is damaged: its events are years apart")
        return _Clock(origin_ns, start_ns, end_ns)

    def trace(self, path: Path, opened_ns: int | None) -> Trace:
        self._linker.link(self._events.since(0))
        first = len(self._events)
        self._events.append(self._linker.async_ops().in_order())
        self._add_lane(Lane("asynchronous ops"), first)
        for name, plane in self._planes:
            if name == "/host:metadata":
                name_xla_ops(compiled_programs(plane), self._labels)
        tell_programs_apart(self._labels)
        origin_ns, start_ns, end_ns = self.clock(path, opened_ns)
        events = self._events.since(0)
        _shift(events, origin_ns)
        return Trace(
            path=str(path),
            start_ns=origin_ns + start_ns,
            end_ns=origin_ns + end_ns,
            events=events,
            labels=self._labels,
            lanes=self._lanes,
            processors=self._processors,
            host=self._space.text(4),
            errors=(*self._space.texts(2), *self._space.texts(3)),
        )

    def _read_host(self, message: Message) -> None:
        plane = Plane(message, self._labels, on_device=False)
        for extent in message.extents(3):
            first = len(self._events)
            name = self._read_line(plane, extent)
            self._events.select(first, self._linker.take(self._events.since(first)))
            self._add_lane(Lane(name), first)

    def _read_accelerator(self, message: Message, name: str) -> None:
        plane = Plane(message, self._labels, on_device=True)
        major, minor = _number(plane, "compute_cap_major"), _number(plane, "compute_cap_minor") or 0
        capability = major + minor / 10 if major else None
        cycles, teraflops = _figure(plane, "clock_rate", 1e3), _figure(plane, "peak_teraflops_per_second", 1e12)
        processor = Processor(
            name,
            "gpu" if name.startswith("GPU") else "tpu",
            _number(plane, "memory_size"),
            capability,
            str(plane.stats.get("device_vendor", "")),
            cycles and _figure(plane, "core_count", cycles),
            teraflops,
            _figure(plane, "memory_bandwidth", 1) or _figure(plane, "peak_hbm_bw_gigabytes_per_second", 1e9),
        )
        self._processors.append(processor)
        for extent in message.extents(3):
            first = len(self._events)
            line = self._read_line(plane, extent, STREAM[processor.kind])
            self._add_lane(Lane(line, len(self._processors) - 1), first)

    def _read_line(self, plane: Plane, extent: slice, wanted: re.Pattern[str] | None = None) -> str:
        """Append a line's events in nesting order, and give its name."""
        header, first = Message(self._data), len(self._events)
        found = batches(self._file, extent, header, self._jumps)
        with closing(read_ahead(found) if extent.stop - extent.start > THREAD_FROM_BYTES else found) as found:
            for batch in found:
                if wanted and not wanted.match(header.text(2)):
                    break
                self._take(plane, batch, extent.start)
        if self._index:
            self._index.origins_ns[extent.start] = header.number(3)
        events = self._events.since(first)
        _shift(events, header.number(3))
        self._events.select(first, nesting_order(events.start_ns, events.end_ns))
        return header.text(2) or header.text(11)

    def _take(self, plane: Plane, batch: Batch, line: int) -> None:
        index = self._index
        if index and not self._during and index.events > self._most_events:
            offsets_ps, durations_ps = plane.times(batch)
            return index.add(line, batch.extent, offsets_ps // 1000, (offsets_ps + durations_ps) // 1000)
        events = plane.events(batch)
        if index and self._during:
            starts_ns = events.start_ns + index.origins_ns[line]
            events = events[np.flatnonzero((starts_ns >= self._during[0]) & (starts_ns < self._during[1]))]
        elif index:
            index.add(line, batch.extent, events.start_ns, events.end_ns)
        self._events.append(events)

    def _add_lane(self, lane: Lane, first: int) -> None:
        """Put the events from `first` on in a lane of their own."""
        if len(self._events) > first:
            self._events.since(first).lane[:] = len(self._lanes)
            self._lanes.append(lane)


def _shift(events: Events, offset_ns: int) -> None:
    np.add(events.start_ns, offset_ns, out=events.start_ns)
    np.add(events.end_ns, offset_ns, out=events.end_ns)


def _number(plane: Plane, stat: str) -> int | None:
    value = plane.stats.get(stat)
    return value if isinstance(value, int) else None


def _figure(plane: Plane, stat: str, unit: float) -> float | None:
    value = plane.stats.get(stat)
    return value * unit if isinstance(value, int | float) and 0 < value < 1e20 else None
