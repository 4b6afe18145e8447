"""What can still run once the job has come to some place, and how often a place is reached."""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from tfscope.collectors.project import libraries
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import Scope, end_of
from tfscope.collectors.project.values import Kind, Value


class CallGraph:
    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self._times_called: dict[Scope, float] = {}
        self._constructs: dict[Scope, bool] = {}
        self.callers: dict[Scope, list[ast.AST]] = defaultdict(list)
        for node, callees in heap.callees.items():
            for scope in callees:
                self.callers[scope].append(node)

    def makers(self, value: Value) -> list[ast.AST]:
        """Return the calls that make an object."""
        if value.kind is not Kind.INSTANCE:
            return [value.node] if value.node and value.kind is Kind.LIBRARY else []
        return self._constructions.get(value.node, [])

    @cached_property
    def _constructions(self) -> dict[ast.AST | None, list[ast.AST]]:
        found: dict[ast.AST | None, list[ast.AST]] = {}
        for call in self.heap.calls():
            for value in self.heap.values[call.func]:
                if value.kind is Kind.CLASS:
                    found.setdefault(value.node, []).append(call)
        return found

    def readers(self, attribute: str) -> list[ast.AST]:
        """Return the places that read an attribute of this name, of any object."""
        nodes = (node for scope in self.heap.running for node in scope.nodes if isinstance(node, ast.Attribute))
        return [each for each in nodes if each.attr == attribute and isinstance(each.ctx, ast.Load)]

    def runs_any_time(self, scope: Scope) -> bool:
        """A generator's body runs whenever its next item is asked for, and a coroutine's whenever it is awaited."""
        is_generator = scope.is_generator and "contextmanager" not in scope.decorators
        return scope in self.heap.deferred or is_generator or isinstance(scope.node, ast.AsyncFunctionDef)

    def called_from(self, nodes: Iterable[ast.AST], imported: Collection[Scope] = ()) -> set[Scope]:
        """Return the functions that these nodes run, directly or not, and the modules that are not yet `imported`."""
        found: set[Scope] = set()
        pending = list(nodes)
        while pending:
            for scope in self.heap.callees.get(pending.pop(), set()) - found:
                if scope not in imported:
                    found.add(scope)
                    pending += scope.nodes
        return found

    def nodes_run_by(self, node: ast.AST) -> list[ast.AST]:
        """Return the nodes of every function that an expression runs."""
        return [each for scope in self.called_from(ast.walk(node)) for each in scope.nodes]

    @cached_property
    def any_time(self) -> set[Scope]:
        """Return the functions that a library may call at any time, and all that those call."""
        entries = set(filter(self.runs_any_time, self.heap.running))
        modules = {scope for scope in self.heap.running if scope.parent is None}
        nodes = [*self.heap.deferred_changes, *(node for scope in entries for node in scope.nodes)]
        return entries | self.called_from(nodes, modules)

    def times_reached(self, node: ast.AST) -> float:
        """Return how often the job can get to the node. In a loop, that is without end."""
        scope = self.heap.files.scope_of[node]
        if scope in self.heap.deferred or scope in self.heap.repeated or scope.file.loops_around(node):
            return math.inf
        if scope.parent is None:
            return 1
        if scope not in self._times_called:
            self._times_called[scope] = math.inf  # what a recursive call finds
            self._times_called[scope] = max(sum(map(self.times_reached, self.callers[scope])), 1)
        return self._times_called[scope]

    def is_one_of_several_branches(self, node: ast.AST, seen: frozenset[Scope] = frozenset()) -> bool:
        """Tell whether every way to the node leads through an `if` that has an `else`."""
        scope = self.heap.files.scope_of[node]
        if any(isinstance(each, ast.If) and each.orelse for each in scope.file.ancestors(node)):
            return True
        callers = [] if scope in seen or scope.parent is None else self.callers[scope]
        return bool(callers) and all(self.is_one_of_several_branches(each, seen | {scope}) for each in callers)

    def only_constructs(self, scope: Scope) -> bool:
        """Tell whether a method runs only while its object is being made."""
        if not scope.is_method or scope.name in libraries.CONSTRUCTORS:
            return scope.is_method and not any(map(self._starts_object_again, self.callers[scope]))
        if scope not in self._constructs:
            self._constructs[scope] = False
            callers = {self.heap.files.scope_of[each] for each in self.callers[scope]} - {scope}
            is_helper = bool(callers) and scope not in self.heap.deferred
            self._constructs[scope] = is_helper and all(map(self.only_constructs, callers))
        return self._constructs[scope]

    def _starts_object_again(self, call: ast.AST) -> bool:
        """Tell whether it calls `__init__` on an object that has already been made."""
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "__init__"):
            return False
        return self.heap.files.scope_of[call].name not in libraries.CONSTRUCTORS


class Future:
    """All the code that can run after some nodes have."""

    def __init__(self, graph: CallGraph, starts: Iterable[ast.AST]) -> None:
        self._graph = graph
        self._files = graph.heap.files
        self.under_way: dict[Scope, list[ast.AST]] = defaultdict(list)
        """The functions that have begun by then, with where each has got to."""
        entered: set[Scope] = set()
        pending = list(starts)
        while pending:
            node = pending.pop()
            scope = self._files.scope_of[node]
            if scope not in self.under_way:
                pending += [*graph.callers[scope], *graph.heap.deferred.get(scope, ())]
            self.under_way[scope].append(node)
            if scope in graph.heap.repeated:
                entered.add(scope)
        entered |= graph.any_time
        nodes = [node for scope in self.under_way for node in scope.nodes if self.follows(node)]
        nodes += [node for scope in entered for node in scope.nodes]
        self._entered = entered | graph.called_from(nodes, self._imported())

    def _imported(self) -> set[Scope]:
        """Return the modules that are sure to have been imported by then. A module's body runs only once."""
        heap = self._graph.heap
        found = [scope for scope in self.under_way if scope.parent is None]
        for module in found:  # which grows
            statements = (each for each in getattr(module.node, "body", ()) if not self.follows(each))
            imports = (each for each in statements if isinstance(each, ast.Import | ast.ImportFrom))
            found += {scope for each in imports for scope in heap.callees.get(each, ())}.difference(found)
        return set(found)

    def follows(self, node: ast.AST) -> bool:
        """Tell whether the node can run later in a call of its function that is under way."""
        file = self._files.file_of(node)
        statement = file.statement_of(node)
        is_target = isinstance(statement, ast.Assign) and isinstance(getattr(node, "ctx", None), ast.Store)
        for start in self.under_way.get(file.scope_of[node], ()):
            if is_target and end_of(statement) >= end_of(start):
                return True
            loops = file.loops_around(start)
            if end_of(node) > end_of(start) or (loops and loops[-1] in file.loops_around(node)):
                return True
        return False

    def __contains__(self, node: ast.AST) -> bool:
        is_deferred = node in self._graph.heap.deferred_changes
        return is_deferred or self._files.scope_of[node] in self._entered or self.follows(node)
