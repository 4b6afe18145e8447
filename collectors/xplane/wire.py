"""Protobuf's wire format, read in place. Only an XPlane is read this way; anything else uses the protobuf library.

That library would copy a whole trace into objects, at many times its size and a microsecond an event. These
functions walk a mapped file instead: `fields` one message at a time, the rest with numpy, many messages at a time.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np

from tfscope.recording.tables import Column

Buffer = bytes | bytearray | mmap.mmap
VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_HIGH_BITS = np.uint64(0x8080808080808080)
_LOW_BITS = np.uint64(0x0101010101010101)
_ALL_BITS = np.uint64(2**64 - 1)
_ONE = np.uint64(1)
# Three rounds squeeze eight 7-bit groups together: (bits that stay, bits that move, how far).
_SQUEEZES = [
    (np.uint64(stay), np.uint64(move), np.uint64(shift))
    for stay, move, shift in (
        (0x007F007F007F007F, 0x7F007F007F007F00, 1),
        (0x00003FFF00003FFF, 0x3FFF00003FFF0000, 2),
        (0x000000000FFFFFFF, 0x0FFFFFFF00000000, 4),
    )
]
MIXER = np.int64(0x2545F4914F6CDD1D)
"""An odd multiplier that spreads bits, for hashing."""


class WireError(Exception):
    """The bytes are not the message that they should be."""


class TruncatedError(WireError):
    """A field runs past the end of its message."""


def varint(data: Buffer, at: int) -> tuple[int, int]:
    """The unsigned number at a position, and the position after it."""
    value = shift = 0
    while shift < 70:
        try:
            byte = data[at]
        except IndexError:
            raise TruncatedError from None
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), at
        shift += 7
    raise WireError


def signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def next_field(data: Buffer, at: int, end: int) -> tuple[int, int | slice, int]:
    """A field's number, its value (a slice of the data, unless it is a varint), and the position after it."""
    tag, at = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
    kind = tag & 7
    value: int | slice
    if kind == VARINT:
        value, at = varint(data, at)
    elif kind in (BYTES, FIXED64, FIXED32):
        size, at = varint(data, at) if kind == BYTES else (8 if kind == FIXED64 else 4, at)
        value = slice(at, at + size)
        at += size
    else:
        raise WireError
    if tag < 8:
        raise WireError
    if at > end:
        raise TruncatedError
    return tag >> 3, value, at


class Message:
    """One message's fields by number. Asking for a field as the wrong type is a WireError."""

    def __init__(self, data: Buffer, extent: slice | None = None) -> None:
        self.data = data
        self.fields: dict[int, list[int | slice]] = {}
        at, end = (extent.start, extent.stop) if extent else (0, 0)
        while at < end:
            at = self.read_field(at, end)

    def read_field(self, at: int, end: int) -> int:
        number, value, at = next_field(self.data, at, end)
        self.fields.setdefault(number, []).append(value)
        return at

    def number(self, field: int) -> int:
        value = self.fields.get(field, (0,))[-1]
        if not isinstance(value, int):
            raise WireError
        return signed(value)

    def double(self, field: int) -> float:
        extent = next(self.extents(field))
        if extent.stop - extent.start != 8:
            raise WireError
        return float(struct.unpack("<d", self.data[extent])[0])

    def extents(self, field: int) -> Iterator[slice]:
        for value in self.fields.get(field, ()):
            if not isinstance(value, slice):
                raise WireError
            yield value

    def texts(self, field: int) -> list[str]:
        return [self.data[extent].decode(errors="replace") for extent in self.extents(field)]

    def text(self, field: int) -> str:
        extent = self.fields.get(field, (slice(0),))[-1]
        if not isinstance(extent, slice):
            raise WireError
        return self.data[extent].decode(errors="replace")

    def messages(self, field: int) -> Iterator[Message]:
        return (Message(self.data, extent) for extent in self.extents(field))

    def message(self, field: int) -> Message:
        return next(self.messages(field), None) or Message(self.data)


class Block:
    """A stretch of the file, read at many positions at once. Reading far past its end is an IndexError."""

    _PADDING = 32

    def __init__(self, file: BufferedIOBase, size: int) -> None:
        self.content, self.size = bytearray(size + self._PADDING), size
        if file.readinto(memoryview(self.content)[:size]) != size:
            raise TruncatedError
        self.bytes = np.frombuffer(self.content, np.uint8)
        self._words: Column = np.ndarray(len(self.content) - 7, "<u8", self.content, strides=(1,))

    def small_varints(self, at: Column) -> tuple[Column, Column]:
        """As `varints`, but faster when most take one byte."""
        values, after = self.bytes.take(at).astype(np.int64), at + 1
        if len(longer := np.flatnonzero(values >= 0x80)):
            values[longer], after[longer] = self.varints(at[longer])
        return values, after

    def varints(self, at: Column) -> tuple[Column, Column]:
        """The signed numbers at these positions, and the positions after them."""
        words = self._words[at]
        stops = ~words & _HIGH_BITS
        mask = stops ^ (stops - _ONE)
        words &= mask
        for stay, move, shift in _SQUEEZES:
            words = (words & stay) | ((words & move) >> shift)
        after = at + (((mask & _LOW_BITS) * _LOW_BITS) >> np.uint64(56)).view(np.int64)
        if len(longer := np.flatnonzero(stops == 0)):
            ninth = self.bytes.take(after[longer]).astype(np.uint64)
            words[longer] |= ninth << np.uint64(56)  # a tenth byte holds only the top bit, which the ninth's flag sets
            after[longer] += 1 + (ninth >= 0x80)
        return words.view(np.int64), after

    def hashes(self, at: Column, sizes: Column) -> Column:
        """A 64-bit hash of each string."""
        found = sizes.copy()
        rows, done = np.flatnonzero(sizes > 0), 0
        while len(rows):
            left = sizes[rows] - done
            words = self._words[at[rows] + done] & (_ALL_BITS >> (64 - 8 * np.minimum(left, 8)).astype(np.uint64))
            mixed = (found[rows] ^ words.view(np.int64)) * MIXER
            found[rows] = mixed ^ (mixed >> 29)
            rows, done = rows[left > 8], done + 8
        return found
