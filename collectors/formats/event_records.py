"""TensorBoard's event files: `global_step/sec`, or else the steps and wall times of the most frequent scalar."""

from __future__ import annotations

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tfscope.collectors.formats import ForeignFile
from tfscope.collectors.formats.logs.rows import logged_rank, rows_of
from tfscope.collectors.formats.source import MAX_DOCUMENT_BYTES, Source
from tfscope.recording import Rank
from tfscope.recording.file_notes import Logged
from tfscope.recording.notes import Notice
from tfscope.recording.protos import DamagedMessageError, Parser, text_of

RATE = "global_step/sec"
_HEADER = 12  # a record's length, and the length's checksum
_FOOTER = 4  # the data's checksum
# A later time or a larger step can only be damage.
MAX_WALL_S = 4e9
MAX_STEP = 2**50
# The fields that are read, from TensorFlow's event.proto and summary.proto.
_MESSAGES = """
message_type { name: 'Event'
  field { name: 'wall_time' number: 1 type: TYPE_DOUBLE }
  field { name: 'step' number: 2 type: TYPE_INT64 }
  field { name: 'summaries' number: 5 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'Summary'
  field { name: 'values' number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'Value'
  field { name: 'tag' number: 1 type: TYPE_BYTES }
  field { name: 'simple_value' number: 2 type: TYPE_FLOAT } }
"""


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
    parser = Parser(_MESSAGES)
    try:
        for record in _records(source):
            _add_scalars(parser, record, scalars)
    except DamagedMessageError:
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
                raise DamagedMessageError
            if at + _HEADER + size + _FOOTER > len(data):
                break
            yield bytes(data[at + _HEADER : at + _HEADER + size])
            at += _HEADER + size + _FOOTER
        del data[:at]
    if data:
        raise DamagedMessageError


def _add_scalars(parser: Parser, record: bytes, scalars: dict[str, _Scalar]) -> None:
    event = parser.parse("Event", record)
    is_plausible = 0 < event.wall_time < MAX_WALL_S and abs(event.step) < MAX_STEP
    for summary in event.summaries:
        for encoded in parser.parse("Summary", summary).values:
            value = parser.parse("Value", encoded)
            if is_plausible:
                tag = text_of(value.tag)
                scalars[tag].wall_s.append(event.wall_time)
                scalars[tag].steps.append(event.step)
                scalars[tag].rates.append(value.simple_value if tag == RATE else 0.0)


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
