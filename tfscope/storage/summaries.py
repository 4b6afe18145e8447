"""The body of a file of Workloads: a process's past, and the index of the files that it was made from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import msgspec

from tfscope.analyzers.workload import codec
from tfscope.analyzers.workload.stretches import Past, Stretch
from tfscope.storage.cache import State, StoredFile
from tfscope.storage.index import Entry


@dataclass(frozen=True)
class Summary:
    past: Past = field(default_factory=Past)
    entries: dict[str, Entry] = field(default_factory=dict)
    unread_windows: dict[str, int] = field(default_factory=dict)


class _StoredPast(msgspec.Struct):
    """A Past whose Workloads may be of an earlier version."""

    until_ns: int
    whole: codec.Fields
    stretches: list[Stretch]


def encode(summary: Summary) -> bytes:
    return codec.encoded((summary.past, summary.entries, summary.unread_windows))


def decode(file: StoredFile) -> tuple[StoredFile, Summary]:
    """Return the file, with the state that decoding showed it to be in, and its contents in today's form."""
    version = file.header.version
    if not file.is_sound:
        return file, Summary()
    if version > codec.VERSION:
        return replace(file, state=State.NEWER), Summary()
    try:
        if version == codec.VERSION:
            return file, Summary(*codec.decoded(file.body, tuple[Past, dict[str, Entry], dict[str, int]]))
        # The index is not migrated, since it can always be made again.
        stored_past, *_ = codec.decoded(file.body, list[msgspec.Raw])
        return file, Summary(_migrated(codec.unpacked(stored_past, _StoredPast), version))
    except ValueError:
        return replace(file, state=State.DAMAGED), Summary()


def _migrated(stored: _StoredPast, version: int) -> Past:
    stretches = []
    for stretch in stored.stretches:
        fields = codec.migrated(codec.decoded(stretch.data, codec.Fields), version)
        stretches.append(replace(stretch, data=codec.encoded(fields)))
    whole = codec.unpacked(msgspec.msgpack.encode(codec.migrated(stored.whole, version)))
    return Past(stored.until_ns, whole, stretches)
