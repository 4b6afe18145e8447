"""TensorFlow 1's record of Session runs, whether it came as a timeline or as RunMetadata."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfscope.collectors.formats.assembly import assemble
from tfscope.collectors.formats.source import Source
from tfscope.recording.trace import HOST, Events, Label, Lane, Processor, Role, Trace

_GPU = re.compile(r"gpu:(\d{1,4})(?:/(stream:\w+|memcpy))?", re.IGNORECASE)
_COPY = re.compile(r"MEMCPY(H|D|P)to(H|D|P)", re.IGNORECASE)


class Node(NamedTuple):
    start_ns: int
    end_ns: int
    device: str
    name: str
    type: str


def trace_of(source: Source, nodes: Sequence[Node]) -> Trace:
    by_device: dict[str, list[Node]] = defaultdict(list)
    for node in sorted(nodes):
        by_device[node.device].append(node)
    places = {device: _GPU.search(device) for device in by_device}
    gpus = sorted({int(found[1]) for found in places.values() if found})
    labels: dict[tuple[Role, str, str], int] = {}
    lanes: list[tuple[Lane, Events]] = []
    for device, found in places.items():
        if found and found[2] and not _repeats_streams(found, places):
            events = _events(by_device[device], labels, on_gpu=True)
            lanes.append((Lane(found[2], 1 + gpus.index(int(found[1]))), events))
        elif not (found and found[2]) and "/host:" not in device:  # `/host:CPU` repeats the ops, with CUDA's calls
            lanes += [(Lane(device), _events(each, labels, on_gpu=False)) for each in _threads(by_device[device])]
    if any(len(events) for _, events in lanes):
        lanes.append((Lane("Session.run"), _runs(by_device, lanes, labels)))
    processors = [HOST, *(Processor(f"GPU:{index}", "gpu") for index in gpus)]
    described = [Label(role, name, kind, kind if role is Role.KERNEL else "") for role, name, kind in labels]
    return replace(assemble(source, lanes, described, processors), used_gpu=bool(gpus))


def _repeats_streams(row: re.Match[str], places: dict[str, re.Match[str] | None]) -> bool:
    """`stream:all` and `memcpy` list again what the numbered streams did."""
    numbered = any(other and other[1] == row[1] and (other[2] or "")[-1:].isdigit() for other in places.values())
    return numbered and not row[2][-1].isdigit()


def _threads(nodes: list[Node]) -> Iterator[list[Node]]:
    """Ops that overlap ran on different threads, which the format does not reliably name."""
    threads: list[list[Node]] = []
    free: list[tuple[int, int]] = []
    for node in nodes:
        thread = heapq.heappop(free)[1] if free and free[0][0] <= node.start_ns else len(threads)
        if thread == len(threads):
            threads.append([])
        threads[thread].append(node)
        heapq.heappush(free, (node.end_ns, thread))
    return iter(threads)


def _events(nodes: list[Node], labels: dict[tuple[Role, str, str], int], on_gpu: bool) -> Events:
    rows = []
    for node in nodes:
        key = (Role.KERNEL if on_gpu else Role.OP, node.name, node.type)
        if on_gpu and (copy := _COPY.match(node.type)) and (way := f"{copy[1]}2{copy[2]}".upper()) != "D2D":
            key = (Role.COPY, node.name, way)
        elif node.type == "RecvTensor":
            key = (Role.OP, node.name, "_Recv")
        rows.append((node.start_ns, node.end_ns, labels.setdefault(key, len(labels))))
    return Events.from_rows(rows)


def _runs(
    by_device: dict[str, list[Node]], lanes: list[tuple[Lane, Events]], labels: dict[tuple[Role, str, str], int]
) -> Events:
    """One event for each run in the file, whose number the ops are given. A run starts every device at `_SOURCE`."""
    sources = [[node.start_ns for node in nodes if node.name == "_SOURCE"] for nodes in by_device.values()]
    most = max(map(len, sources))
    starts = np.min([each for each in sources if len(each) == most], axis=0) if most else np.zeros(1, np.int64)
    first_ns, last_ns = np.full(len(starts), 2**62), np.zeros(len(starts), np.int64)
    for lane, events in lanes:
        run = np.maximum(np.searchsorted(starts, events.start_ns, "right") - 1, 0)
        np.minimum.at(first_ns, run, events.start_ns)
        np.maximum.at(last_ns, run, events.end_ns)
        events.value[:] = 0 if lane.processor else run + 1
    label = labels.setdefault((Role.SESSION_RUN, "SessionRun", ""), len(labels))
    runs = Events.of(start_ns=first_ns, end_ns=last_ns, label=label, value=np.arange(len(starts)) + 1)
    return runs[first_ns <= last_ns]
