"""pprof's gzipped profile.proto: the ledger as stacks, labelled by category, phase, epoch and rank."""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tfscope.analyzers.flame import Entry
from tfscope.export import Subject

_Field = descriptor_pb2.FieldDescriptorProto
# The fields that are written: name, number, and a message's name or a scalar type. `*` marks a repeated one.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "ValueType": [("type", 1, _Field.TYPE_INT64), ("unit", 2, _Field.TYPE_INT64)],
    "Label": [("key", 1, _Field.TYPE_INT64), ("str", 2, _Field.TYPE_INT64)],
    "Sample": [("*location_id", 1, _Field.TYPE_UINT64), ("*value", 2, _Field.TYPE_INT64), ("*label", 3, "Label")],
    "Line": [("function_id", 1, _Field.TYPE_UINT64), ("line", 2, _Field.TYPE_INT64)],
    "Location": [("id", 1, _Field.TYPE_UINT64), ("*line", 4, "Line")],
    "Function": [("id", 1, _Field.TYPE_UINT64), ("name", 2, _Field.TYPE_INT64), ("filename", 4, _Field.TYPE_INT64)],
    "Profile": [
        ("*sample_type", 1, "ValueType"),
        ("*sample", 2, "Sample"),
        ("*location", 4, "Location"),
        ("*function", 5, "Function"),
        ("*string_table", 6, _Field.TYPE_STRING),
        ("duration_nanos", 10, _Field.TYPE_INT64),
    ],
}


def profile_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind in fields:
            label = _Field.LABEL_REPEATED if field.startswith("*") else _Field.LABEL_OPTIONAL
            typed = {"type": _Field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field.lstrip("*"), number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))


def write(subject: Subject, path: Path) -> None:
    profile, strings = profile_class()(), {"": 0}
    functions: dict[tuple[str, str | None], int] = {}
    locations: dict[Entry, int] = {}

    def text(value: object) -> int:
        return strings.setdefault(str(value), len(strings))

    def location(entry: Entry) -> int:
        if entry not in locations:
            if (key := (entry.name, entry.file)) not in functions:
                functions[key] = len(functions) + 1
                # pprof drops whatever is in angle brackets, as it would a C++ template's arguments.
                name = entry.name.replace("<", "[").replace(">", "]")
                profile.function.add(id=functions[key], name=text(name), filename=text(entry.file or ""))
            locations[entry] = len(locations) + 1
            profile.location.add(id=locations[entry]).line.add(function_id=functions[key], line=entry.line or 0)
        return locations[entry]

    profile.sample_type.add(type=text("wall"), unit=text("nanoseconds"))
    for group in subject.stacks:
        labels = {
            "phase": group.phase,
            "epoch": group.epoch or None,
            "rank": group.rank if len(subject.analyses) > 1 else None,
        }
        for stack, category, seconds in group.stacks:
            sample = profile.sample.add(location_id=map(location, reversed(stack)), value=[round(seconds * 1e9)])
            for key, value in {"category": category, **labels}.items():
                if value is not None:
                    sample.label.add(key=text(key), str=text(value))
            profile.duration_nanos += sample.value[0]
    profile.string_table.extend(strings)
    path.write_bytes(gzip.compress(profile.SerializeToString()))
