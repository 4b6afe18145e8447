"""py-spy's `--format speedscope`."""

from __future__ import annotations

import re
from itertools import groupby

import msgspec

from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.stack_text import DEFAULT_PERIOD_NS, MAX_TOTAL_NS, StackList, frame
from tfscope.recording import Rank

_UNIT_NS = {"seconds": 1e9, "milliseconds": 1e6, "microseconds": 1e3, "nanoseconds": 1.0}
_SIGNS = re.compile(r'speedscope\.app|"shared":\s*{\s*"frames"|"exporter":\s*"py-spy')
_PROCESS = re.compile(r"Process (\d{1,9})\b")


class _Frame(msgspec.Struct):
    name: str
    file: str | None = None
    line: int | None = None


class _Shared(msgspec.Struct):
    frames: list[_Frame]


class _Profile(msgspec.Struct):
    type: str
    name: str = ""
    unit: str = "none"
    samples: list[list[int]] = []
    weights: list[float] = []


class _Document(msgspec.Struct):
    profiles: list[_Profile]
    shared: _Shared


def recognises(source: Source) -> bool:
    return source.text_head.lstrip().startswith("{") and _SIGNS.search(source.text_head) is not None


def read(source: Source) -> list[Rank]:
    document = source.json(_Document, "speedscope profile")
    frames = [frame(each.file or "", each.line or 0, each.name) for each in document.shared.frames]
    stacks = StackList(source)
    for number, profile in enumerate(document.profiles):
        if profile.type != "sampled":
            raise source.error("an evented speedscope profile; only sampled ones, such as py-spy's, are read")
        if len(profile.samples) != len(profile.weights):
            raise source.error("the speedscope profile is damaged: samples and weights differ in number")
        process, name = _PROCESS.match(profile.name), profile.name.partition('"')[2].removesuffix('"')
        for stack, same in groupby(zip(profile.samples, profile.weights, strict=True), key=lambda pair: pair[0]):
            if not all(0 <= index < len(frames) for index in stack):
                raise source.error("the speedscope profile is damaged: a sample names a frame that it lacks")
            length_ns = sum(weight for _, weight in same) * _UNIT_NS.get(profile.unit, DEFAULT_PERIOD_NS)
            python = [frames[index] for index in stack if frames[index][0]]  # py-spy's own labels have no file
            length_ns = round(min(max(length_ns, 0), 2 * MAX_TOTAL_NS))
            stacks.add(python, length_ns, str(number), name, int(process[1]) if process else 0)
    timed = all(profile.unit in _UNIT_NS for profile in document.profiles)
    return [stacks.rank() if timed else stacks.counted_rank()]
