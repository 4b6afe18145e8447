"""speedscope's JSON: the ledger as stacks, each under its category."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from tfscope.analyzers.drilldown.stacks import Entry
from tfscope.export import Subject
from tfscope.recording.json_text import to_json
from tfscope.version import __version__


def write(subject: Subject, path: Path) -> None:
    frames: dict[Entry, int] = {}
    weights: dict[tuple[int, ...], float] = defaultdict(float)
    for stack, category, seconds in subject.stacks():
        rooted = stack if stack[0] == Entry(category) else (Entry(category), *stack)
        weights[tuple(frames.setdefault(entry, len(frames)) for entry in rooted)] += seconds
    profile = {
        "type": "sampled",
        "name": "ledger",
        "unit": "seconds",
        "startValue": 0,
        "endValue": sum(weights.values()),
    }
    described = ({"name": entry.name, "file": entry.file, "line": entry.line} for entry in frames)
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": subject.name,
        "exporter": f"tfscope@{__version__}",
        "shared": {
            "frames": [{key: value for key, value in frame.items() if value is not None} for frame in described]
        },
        "profiles": [{**profile, "samples": list(weights), "weights": list(weights.values())}],
    }
    path.write_bytes(to_json(document))
