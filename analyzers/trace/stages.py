"""The tf.data stages in a trace, and which of them was at work while training waited."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tfscope.analyzers.trace.activity import Activity
from tfscope.analyzers.trace.op_types import Work
from tfscope.analyzers.trace.pieces import Pieces
from tfscope.recording.tables import Column
from tfscope.recording.trace import Role

_ASYNCHRONOUS = re.compile(r"Prefetch|(Legacy)?Parallel|MapAndBatch|ParseExample|DataService")
_BRANCHES = re.compile(r"(?<!Zip)(?<!Concatenate)\[\d+\]")  # other stages number every inner dataset that they open
REFILL_ELEMENTS = 8  # a full shuffle buffer pulls one element for each that it gives; this many is a refill
MAX_DEPTH = 200  # of a pipeline; a deeper stage is counted as its ancestor at this depth


class Refill(NamedTuple):
    """A stretch in which a Shuffle stage filled its buffer before giving one element."""

    stage: str
    start_ns: int
    end_ns: int
    elements: int


@dataclass(frozen=True)
class Node:
    path: str
    kind: str
    name: str
    parent: int
    """-1 for the last stage of a pipeline."""
    depth: int

    @property
    def asynchronous(self) -> bool:
        return _ASYNCHRONOUS.match(self.kind) is not None


def numbered(kind: str, seen: Counter[str]) -> str:
    """`Map`, then `Map#2`."""
    seen[kind] += 1
    return kind if seen[kind] == 1 else f"{kind}#{seen[kind]}"


class StageTree:
    """The stages, parents first. One whose events all crossed the trace's edge is known from its children's names."""

    def __init__(self, activity: Activity) -> None:
        self._activity, self._events = activity, activity.events
        labels = activity.trace.labels
        paths = {index: _segments(label.name) for index, label in enumerate(labels) if label.role is Role.STAGE}
        known = {_key(path[:depth]): depth for path in paths.values() for depth in range(1, len(path) + 1)}
        position = {key: index for index, key in enumerate(sorted(known, key=lambda key: (known[key], key)))}
        seen: Counter[str] = Counter()
        self.nodes = [
            Node("::".join(key), key[-1], numbered(key[-1], seen), position.get(_key(key[:-1]), -1), len(key))
            for key in position
        ]
        self._node_of_label = np.full(len(labels), -1, np.int32)
        self._node_of_label[list(paths)] = [position[_key(path)] for path in paths.values()]
        self._parents = np.array([node.parent for node in self.nodes] + [-1], np.int32)
        self.rows = activity.trace.rows(Role.STAGE)
        self.node = self._node_of(self.rows)

    def _node_of(self, rows: Column) -> Column:
        return np.where(rows >= 0, self._node_of_label[self._events.label[rows]], -1)

    @cached_property
    def ops(self) -> Column:
        """The ops that stages' functions ran."""
        rows = self._activity.input_ops
        return rows[~np.isin(self._activity.work(rows), (Work.PLUMBING, Work.WAIT))]

    @cached_property
    def op_node(self) -> Column:
        """The stage that ran each of `ops`, or -1."""
        functions = self._activity.trace.rows(Role.STAGE_FUNCTION)
        if not len(functions):
            return np.full(len(self.ops), -1, np.int32)
        functions = functions[np.argsort(self._events.value[functions])]
        owners, runs = self._owners(functions), self._events.value[functions]
        found = np.minimum(np.searchsorted(runs, self._events.value[self.ops]), len(runs) - 1)
        node = np.where(runs[found] == self._events.value[self.ops], owners[found], -1)
        # Ops of a run that crossed the trace's edge belong where the same op ran at other times.
        labels = self._events.label[self.ops]
        usual = np.full(len(self._node_of_label), -1, np.int32)
        usual[labels[node >= 0]] = node[node >= 0]
        return np.where(node >= 0, node, usual[labels])

    def _owners(self, functions: Column) -> Column:
        """The stage that called each function."""
        activity = self._activity
        around = activity.enclosing(activity.trace.rows(Role.STAGE, Role.PRODUCE), functions)
        owners = self._node_of(around)
        # A parallel stage's own thread fetches an input and then starts the function, so the input names the stage.
        if len(parallel := np.flatnonzero(owners < 0)) and len(self.rows):
            outermost = self.rows[activity.parents(self.rows) < 0]
            fetched = outermost[np.maximum(np.searchsorted(outermost, functions[parallel]) - 1, 0)]
            same_thread = self._events.lane[fetched] == self._events.lane[functions[parallel]]
            mappers = [index for index, node in enumerate(self.nodes) if node.asynchronous and "Map" in node.kind]
            consumers = self._parents[self._node_of(fetched)]
            owners[parallel] = np.where(same_thread, consumers, mappers[0] if len(mappers) == 1 else -1)
        return owners

    def at_work(self, waits: Pieces) -> Pieces:
        """The waits, valued by the stage at the far end of the chain of stages that were waiting for one another."""
        reached: list[Pieces] = []
        working: list[Pieces] = []
        for index, node in enumerate(self.nodes):
            asked = Pieces.during(self._events, self.rows[self.node == index])
            above = reached[node.parent] if node.parent >= 0 else waits
            reached.append(above.within(self._with_edges(asked)))
            computing = Pieces.during(self._events, self.ops[self.op_node == index])
            seen = Pieces.layered([asked, computing]) if len(computing) else asked
            working.append(reached[index].within(seen).valued(index))
        return reduce(lambda outer, inner: Pieces.layered([inner, outer]), working, waits.valued(-1))

    def _with_edges(self, asked: Pieces) -> Pieces:
        """Events that cross an edge of the trace are lost, so a stage may have worked before and after its own."""
        trace = self._activity.trace
        if not len(asked):
            return Pieces.between(trace.start_ns, trace.end_ns)
        starts, ends = asked.start_ns.copy(), asked.end_ns.copy()
        starts[0], ends[-1] = trace.start_ns, trace.end_ns
        return Pieces(starts, ends, asked.value)

    def first_fetch_ns(self, index: int) -> int | None:
        """When a stage was first seen to ask its input for anything."""
        starts = self._events.start_ns[self.rows[self._parents[self.node] == index]]
        return int(starts.min()) if len(starts) else None

    def refills(self) -> list[Refill]:
        found = []
        for index, node in enumerate(self.nodes):
            if node.kind.startswith("Shuffle"):
                found += self._refills_of(index)
        return sorted(found, key=lambda refill: refill.start_ns)

    def _refills_of(self, index: int) -> list[Refill]:
        starts, ends, name = self._events.start_ns, self._events.end_ns, self.nodes[index].name
        asks, pulls = self.rows[self.node == index], self.rows[self._parents[self.node] == index]
        around = self._activity.enclosing(asks, pulls)
        rows, counts = np.unique(around[around >= 0], return_counts=True)
        rows, counts = rows[counts >= REFILL_ELEMENTS], counts[counts >= REFILL_ELEMENTS]
        found = [Refill(name, int(starts[row]), int(ends[row]), int(n)) for row, n in zip(rows, counts, strict=True)]
        orphans = pulls[around < 0]  # of a refill that crossed an edge of the trace
        early = starts[orphans] < (starts[asks].min() if len(asks) else 0)
        for part in (orphans[early], orphans[~early]):
            if len(part) >= REFILL_ELEMENTS:
                found.append(Refill(name, int(starts[part].min()), int(ends[part].max()), len(part)))
        return found


def _segments(name: str) -> tuple[str, ...]:
    return tuple(_BRANCHES.sub("[]", name).split("::")[:MAX_DEPTH])


def _key(path: tuple[str, ...]) -> tuple[str, ...]:
    """A stage's own path. The branch number on its last part is that of a child."""
    return (*path[:-1], path[-1].partition("[")[0]) if path else ()
