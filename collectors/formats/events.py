"""TensorBoard's event files: `global_step/sec`, or else the steps and wall times of the most frequent scalar."""

from __future__ import annotations

import math
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tfscope.collectors.formats import ForeignFile
from tfscope.collectors.formats.logs.rows import logged_rank, rows_of
from tfscope.collectors.formats.source import MAX_DOCUMENT_BYTES, Source
from tfscope.collectors.xplane.wire import Message, WireError
from tfscope.recording import Rank
from tfscope.recording.file_notes import Logged
from tfscope.recording.notes import Notice

RATE = "global_step/sec"
_HEADER, _FOOTER = 12, 4  # a record's length and its checksum; the data's checksum


@dataclass
class _Scalar:
    wall_s: array[float] = field(default_factory=lambda: array("d"))
    steps: array[int] = field(default_factory=lambda: array("q"))
    rates: array[float] = field(default_factory=lambda: array("d"))


def recognises(source: Source) -> bool:
    """A short first record, which begins with a wall time."""
    head = source.head
    return b"brain.Event:" in head[12:64] or (head[3:8] == bytes(5) and head[12:13] == b"\x09" and any(head[:3]))


def read(source: Source) -> list[Rank]:
    scalars: dict[str, _Scalar] = defaultdict(_Scalar)
    notices = []
    try:
        for record in _records(source):
            _take(record, scalars)
    except (WireError, struct.error):
        notices.append(Notice(f"{source.label} is cut short or damaged; the events before that point were read."))
    timed = {tag: scalar for tag, scalar in scalars.items() if len(set(scalar.steps)) > 1}
    if not timed:
        if notices:
            raise source.error("the event file is cut short or damaged before its second step")
        raise ForeignFile(f"{source.name}: the event file has no summary at two different steps, so it gives no speed")
    tag = max(timed, key=lambda tag: (tag == RATE, not tag.startswith("epoch_"), len(timed[tag].steps)))
    rank = _rank(source, tag, timed[tag])
    rank.add(*notices)
    return [rank]


def _records(source: Source) -> Iterator[bytes]:
    data = bytearray()
    for chunk in source.chunks():
        data += chunk
        at = 0
        while at + _HEADER <= len(data):
            (size,) = struct.unpack_from("<Q", data, at)
            if size > MAX_DOCUMENT_BYTES or not size:
                raise WireError
            if at + _HEADER + size + _FOOTER > len(data):
                break
            yield bytes(data[at + _HEADER : at + _HEADER + size])
            at += _HEADER + size + _FOOTER
        del data[:at]
    if data:
        raise WireError


def _take(record: bytes, scalars: dict[str, _Scalar]) -> None:
    event = Message(record, slice(0, len(record)))
    wall_s = _real(event, 1, "<d")
    for value in (value for summary in event.messages(5) for value in summary.messages(1)):
        if 0 < wall_s < 4e9 and abs(event.number(2)) < 2**50:
            tag = value.text(1)
            scalars[tag].wall_s.append(wall_s)
            scalars[tag].steps.append(event.number(2))
            scalars[tag].rates.append(_real(value, 2, "<f") if tag == RATE else math.nan)


def _real(message: Message, number: int, layout: str) -> float:
    extent = next(message.extents(number), None)
    return struct.unpack(layout, message.data[extent])[0] if extent else math.nan


def _rank(source: Source, tag: str, scalar: _Scalar) -> Rank:
    wall_s, steps, rates = np.array(scalar.wall_s), np.array(scalar.steps), np.array(scalar.rates)
    fresh = np.append(True, np.diff(steps) != 0)
    wall_s, steps, rates = wall_s[fresh], steps[fresh], rates[fresh]
    counts, seconds, index, ends_s = np.diff(steps), np.diff(wall_s), steps[:-1], wall_s[1:]
    if rated := bool((rates > 0).all()):  # each rate covers the steps since the one before, and so does the first
        counts, ends_s = np.append(counts[0], counts), wall_s
        seconds, index = counts / rates, np.maximum(steps - counts, 0)
    by_epoch = tag.startswith("epoch_")
    rows = rows_of(counts, seconds, index=index, epoch=steps[1:] + 1 if by_epoch else 0, ends_ns=ends_s * 1e9)
    if by_epoch:
        notice = (
            f"{source.label} has one point an epoch, so the first epoch's time is unknown, the others' include "
            "validation, and steps are unknown: --steps-per-epoch gives them."
        )
        return logged_rank(source, rows, Logged(unit="epoch"), notice)
    notices = [] if rated else [f"{source.label}: steps are those of the summary `{tag}`, whatever the job counted."]
    return logged_rank(source, rows, Logged(warm_up_rows=int(len(rows) > 1)), *notices)
