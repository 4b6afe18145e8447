"""A Workload as bytes. They are data alone, so a recording from anywhere is safe to open."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from tfscope.analyzers.workload.model import Workload
from tfscope.recording.secrets import mask_source, masked

# Raise it when a Workload's fields, or the way in which any is worked out, change. Stored Workloads are then made
# again where their rows exist, and migrated where the rows have been thinned.
VERSION = 6
MAX_BYTES = 2**29

Fields = dict[str, msgspec.Raw]
"""A Workload's fields by name, each still in MessagePack."""


def _with_secrets_masked(fields: Fields) -> Fields:
    """Version 5 was written when fewer kinds of secret were recognised."""
    lines = unpacked(fields["lines"], dict[tuple[str, int], dict[str, Any]])
    values = {name: masked(msgspec.msgpack.decode(fields[name])) for name in ("process", "warnings")}
    values["lines"] = {place: line | {"text": mask_source(line["text"])} for place, line in lines.items()}
    return fields | {name: msgspec.Raw(msgspec.msgpack.encode(value)) for name, value in values.items()}


# For each version, what turns its fields into the next version's. A new field with a default needs no entry. One that
# is renamed, or changes its type or meaning, does. Entries are never removed.
MIGRATIONS: dict[int, Callable[[Fields], Fields]] = {5: _with_secrets_masked}


def encoded(value: Any) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value, enc_hook=_plain), 3)


def decoded(data: bytes, kind: Any = Workload) -> Any:
    """Raises ValueError if it is damaged."""
    unpacker = zlib.decompressobj()
    try:
        packed = unpacker.decompress(data, MAX_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if not unpacker.eof:
        raise ValueError("it is cut short, or too large")
    return unpacked(packed, kind)


def unpacked(packed: bytes | msgspec.Raw, kind: Any = Workload) -> Any:
    """Decode MessagePack that is not compressed. Raises ValueError if it is damaged."""
    try:
        return msgspec.msgpack.decode(packed, type=kind, dec_hook=_column)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def migrated(fields: Fields, version: int) -> Fields:
    """Return today's form of a Workload that was stored as `version`."""
    for step in range(version, VERSION):
        if step in MIGRATIONS:
            fields = MIGRATIONS[step](fields)
    return fields


def _plain(value: np.ndarray | np.generic) -> Any:
    return (value.dtype.str, value.tobytes(), value.shape) if isinstance(value, np.ndarray) else value.item()


def _column(kind: Any, stored: tuple[str, bytes, list[int]]) -> np.ndarray:
    return np.frombuffer(stored[1], stored[0]).reshape(stored[2])
