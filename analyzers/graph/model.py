"""The op graph of one step, and the questions that it answers: critical path, slack and replay."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tfscope.recording.tables import Column
from tfscope.report.findings import Category
from tfscope.report.machine import PathNode

if TYPE_CHECKING:
    import networkx as nx

PATH_NODES = 40  # named in a report's critical path; the rest are summed by category
DISPATCH = "dispatch"


class Node(NamedTuple):
    name: str
    kind: Literal["op", "kernel", "span"]
    """An op on the CPU; a kernel or copy on an accelerator; or a stretch of the training thread's own time."""
    category: Category
    start_s: float
    """From the start of the step."""
    seconds: float
    dispatch_s: float = 0.0
    """The framework's time just before an op, when nothing else ran."""
    device: str | None = None
    stage: str | None = None
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True, eq=False)
class StepGraph:
    """Nodes are numbered in order of their start, so every edge goes from a lower number to a higher one."""

    nodes: list[Node]
    edges: Column
    """A row for each: the node that is waited for, then the one that waits."""
    step_s: float
    edges_from: Literal["dataflow", "trace"]

    @cached_property
    def graph(self) -> nx.DiGraph:
        """As a networkx DAG, in which node i has `nodes[i]` as its `node` attribute."""
        import networkx as nx  # a report needs only the critical path, and this import is slower than finding it

        graph = nx.DiGraph()
        graph.add_nodes_from((index, {"node": node}) for index, node in enumerate(self.nodes))
        graph.add_edges_from(zip(*self.edges.T.tolist(), strict=True))
        return graph

    @cached_property
    def critical(self) -> list[int]:
        """The longest chain of nodes that wait for one another."""
        finish = self._earliest_finish
        path = [max(range(len(finish)), key=finish.__getitem__)] if finish else []
        while path and (before := self._before[path[-1]]):
            path.append(max(before, key=finish.__getitem__))
        return path[::-1]

    @cached_property
    def slack_s(self) -> list[float]:
        """How much longer each node could take without lengthening the critical path."""
        finish = self._earliest_finish
        after = [0.0] * len(finish)
        for index in reversed(range(len(finish))):
            rest = after[index] + self._lengths[index]
            for earlier in self._before[index]:
                after[earlier] = max(after[earlier], rest)
        longest = max(finish, default=0.0)
        return [max(longest - done - rest, 0.0) for done, rest in zip(finish, after, strict=True)]

    def critical_path(self) -> list[PathNode]:
        """The critical path for a report: in order, with repeats of a name summed."""
        seconds: dict[tuple[str, Category], float] = defaultdict(float)
        for node in (self.nodes[index] for index in self.critical):
            seconds[node.name, node.category] += node.seconds
            if node.dispatch_s:
                seconds[DISPATCH, "framework"] += node.dispatch_s
        named = set(heapq.nlargest(PATH_NODES, seconds, key=seconds.__getitem__))
        others: dict[Category, list[float]] = defaultdict(list)
        for key in (key for key in seconds if key not in named):
            others[key[1]].append(seconds[key])
        return [
            *(PathNode(*key, value) for key, value in seconds.items() if key in named),
            *(PathNode(f"{len(values)} others", category, sum(values)) for category, values in others.items()),
        ]

    def replay(self, seconds: Callable[[Node], float] = lambda node: node.seconds, cores: float = math.inf) -> float:
        """The step's length if each node took `seconds(node)`, and at most `cores` CPU ops ran at once.

        An op's recorded time already reflects the threads that it used itself. The graph also leaves out hand-overs
        between threads, so compare a replay with an unchanged one, rather than with `step_s`.
        """
        waiting_for = [len(before) for before in self._before]
        unblocked = [index for index, count in enumerate(waiting_for) if not count]
        ready: list[int] = []
        running: list[tuple[float, int]] = []
        now, free = 0.0, max(cores, 1)
        while unblocked or ready or running:
            for index in unblocked:
                if self.nodes[index].kind == "op":
                    heapq.heappush(ready, index)
                else:
                    heapq.heappush(running, (now + seconds(self.nodes[index]), index))
            while ready and free >= 1:
                node = self.nodes[index := heapq.heappop(ready)]
                heapq.heappush(running, (now + node.dispatch_s + seconds(node), index))
                free -= 1
            now, done = heapq.heappop(running)
            free += self.nodes[done].kind == "op"
            unblocked = []
            for later in self._after[done]:
                waiting_for[later] -= 1
                if not waiting_for[later]:
                    unblocked.append(later)
        return now

    @cached_property
    def _before(self) -> list[tuple[int, ...]]:
        return _grouped(self.edges[:, 1], self.edges[:, 0], len(self.nodes))

    @cached_property
    def _after(self) -> list[tuple[int, ...]]:
        return _grouped(self.edges[:, 0], self.edges[:, 1], len(self.nodes))

    @cached_property
    def _lengths(self) -> list[float]:
        return [node.dispatch_s + node.seconds for node in self.nodes]

    @cached_property
    def _earliest_finish(self) -> list[float]:
        finish: list[float] = []
        for length, before in zip(self._lengths, self._before, strict=True):
            finish.append(length + max(map(finish.__getitem__, before), default=0.0))
        return finish


def _grouped(keys: Column, values: Column, count: int) -> list[tuple[int, ...]]:
    """The values of each key below `count`."""
    order = np.argsort(keys, kind="stable")
    ordered = tuple(values[order].tolist())
    return [ordered[start:end] for start, end in pairwise(np.searchsorted(keys[order], np.arange(count + 1)).tolist())]
