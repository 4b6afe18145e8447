"""The way in to the analysis."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from functools import cached_property

from tfscope.collectors.project import disk
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.files import Files, Reader
from tfscope.collectors.project.flow import heap_of
from tfscope.collectors.project.order import CallGraph, Future
from tfscope.collectors.project.scopes import Scope
from tfscope.recording.notes import SeenCall


class Analysis:
    def __init__(
        self,
        read: Reader,
        known: Iterable[str],
        seen: Iterable[SeenCall] = (),
        directory: str = "",
        in_packages: bool = False,
    ) -> None:
        """`known` are files that the job runs, and `seen` are calls that it was seen to make."""
        self.files = Files(read, known, directory, in_packages)
        self.heap = heap_of(self.files, seen)

    @cached_property
    def graph(self) -> CallGraph:
        return CallGraph(self.heap)

    @cached_property
    def writes(self) -> list[tuple[disk.Write, bool]]:
        """Return each place that may write to a file, and whether it is known to."""
        known = [(each, True) for each in disk.writes(self.heap)]
        return known + [(each, False) for each in disk.paths_given_to_others(self.heap)]

    def after(self, *nodes: ast.AST) -> Future:
        return Future(self.graph, nodes)

    def extent(
        self,
        nodes: Iterable[ast.AST] = (),
        functions: Iterable[Scope] = (),
        in_graph: bool = False,
        own_names: Collection[str] = (),
        left_out: Collection[ast.AST] = (),
    ) -> Extent:
        """Return the code that these functions run, and these nodes with all that is written inside them."""
        own = [
            each for node in nodes for each in ast.walk(node) if self._is_beside(each, node) and each not in left_out
        ]
        return Extent(self.graph, own, functions, in_graph, own_names)

    def _is_beside(self, inner: ast.AST, outer: ast.AST) -> bool:
        return self.files.scope_of.get(inner) is self.files.scope_of[outer]
