"""Chrome's trace-event JSON, in which both TensorBoard's traces and TensorFlow 1's timelines come."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec

from tfscope.collectors.formats.source import Source

MAX_US = 2**62 / 1000 / 2
MAX_SPAN_US = 30 * 86400e6


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: int | float = 0
    dur: float = 0
    args: dict[str, Any] | None = None

    @property
    def start_ns(self) -> int:
        return round(self.ts * 1000)

    @property
    def end_ns(self) -> int:
        return self.start_ns + round(self.dur * 1000)


class _Document(msgspec.Struct):
    events: list[Event] = msgspec.field(name="traceEvents")


@dataclass(frozen=True)
class Row:
    """One thread or stream, and its complete events."""

    process: str
    name: str
    events: list[Event]


def is_chrome_trace(source: Source) -> bool:
    return source.text_head.lstrip().startswith("{") and '"traceEvents"' in source.text_head


def rows_of(source: Source) -> tuple[list[Row], list[str], list[str]]:
    """The rows that have events, every process's name, and every thread's."""
    processes: dict[int | str, str] = {}
    threads: dict[tuple[int | str, int | str], str] = {}
    slices: dict[tuple[int | str, int | str], list[Event]] = defaultdict(list)
    for event in source.json(_Document, "trace's JSON").events:
        if event.ph == "X" and 0 <= event.dur < MAX_SPAN_US and 0 <= event.ts < MAX_US:
            slices[event.pid, event.tid].append(event)
        elif event.ph == "M" and event.args and event.name == "process_name":
            processes[event.pid] = str(event.args.get("name"))
        elif event.ph == "M" and event.args and event.name == "thread_name":
            threads[event.pid, event.tid] = str(event.args.get("name"))
    rows = [Row(processes.get(key[0], ""), threads.get(key, ""), events) for key, events in slices.items()]
    return rows, list(processes.values()), list(threads.values())
