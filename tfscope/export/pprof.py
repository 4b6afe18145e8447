"""pprof's gzipped profile.proto: the ledger as stacks, labelled by category, phase, epoch and rank."""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any

from tfscope.analyzers.drilldown.stacks import Entry
from tfscope.export import Subject
from tfscope.recording.protos import messages

COMPRESSION = 6
# Only the fields that are written.
_MESSAGES = """
message_type { name: 'ValueType'
  field { name: 'type' number: 1 type: TYPE_INT64 }
  field { name: 'unit' number: 2 type: TYPE_INT64 } }
message_type { name: 'Label'
  field { name: 'key' number: 1 type: TYPE_INT64 }
  field { name: 'str' number: 2 type: TYPE_INT64 } }
message_type { name: 'Sample'
  field { name: 'location_id' number: 1 type: TYPE_UINT64 label: LABEL_REPEATED }
  field { name: 'value' number: 2 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: 'label' number: 3 type_name: 'Label' label: LABEL_REPEATED } }
message_type { name: 'Line'
  field { name: 'function_id' number: 1 type: TYPE_UINT64 }
  field { name: 'line' number: 2 type: TYPE_INT64 } }
message_type { name: 'Location'
  field { name: 'id' number: 1 type: TYPE_UINT64 }
  field { name: 'line' number: 4 type_name: 'Line' label: LABEL_REPEATED } }
message_type { name: 'Function'
  field { name: 'id' number: 1 type: TYPE_UINT64 }
  field { name: 'name' number: 2 type: TYPE_INT64 }
  field { name: 'filename' number: 4 type: TYPE_INT64 } }
message_type { name: 'Profile'
  field { name: 'sample_type' number: 1 type_name: 'ValueType' label: LABEL_REPEATED }
  field { name: 'sample' number: 2 type_name: 'Sample' label: LABEL_REPEATED }
  field { name: 'location' number: 4 type_name: 'Location' label: LABEL_REPEATED }
  field { name: 'function' number: 5 type_name: 'Function' label: LABEL_REPEATED }
  field { name: 'string_table' number: 6 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: 'duration_nanos' number: 10 type: TYPE_INT64 } }
"""


def profile_class() -> Any:
    return messages(_MESSAGES)["Profile"]


def write(subject: Subject, path: Path) -> None:
    """A protobuf may be written in parts, whose repeated fields add up. Each epoch's samples are one part."""
    profile = profile_class()()
    strings: dict[str, int] = {}
    functions: dict[tuple[str, str | None], int] = {}
    locations: dict[Entry, int] = {}

    def text(value: object) -> int:
        if str(value) not in strings:
            strings[str(value)] = len(strings)
            profile.string_table.append(str(value))
        return strings[str(value)]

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

    text("")
    profile.sample_type.add(type=text("wall"), unit=text("nanoseconds"))
    text("category")
    duration_ns = 0
    with open(path, "wb") as file, gzip.GzipFile("", "wb", COMPRESSION, file) as out:
        for group in subject.labelled_stacks():
            labels = {
                "phase": group.phase,
                "epoch": group.epoch or None,
                "rank": group.rank if len(subject.ranks) > 1 else None,
            }
            for stack, category, seconds in group.stacks:
                sample = profile.sample.add(location_id=map(location, reversed(stack)), value=[round(seconds * 1e9)])
                for key, value in {"category": category, **labels}.items():
                    if value is not None:
                        sample.label.add(key=text(key), str=text(value))
                duration_ns += sample.value[0]
            out.write(profile.SerializeToString())
            profile = type(profile)()
        profile.duration_nanos = duration_ns
        out.write(profile.SerializeToString())
