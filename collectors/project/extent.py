"""All the project's code that a step, a stage or a loop runs."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from tfscope.collectors.project import libraries
from tfscope.collectors.project.heap import Store
from tfscope.collectors.project.order import CallGraph
from tfscope.collectors.project.scopes import PRIVATE_MARK, Scope, last_name, root_of
from tfscope.collectors.project.values import GIVEN, GUESSED, PLAIN, SYMBOLIC, Kind, Value

# What one of these is given stays Python inside a graph, and runs every time.
PYTHON_OPS = frozenset({"py_function", "numpy_function", "py_func"})
_WHOLE_STEPS = frozenset({"train_step", "test_step", "predict_step"})
LAYER_METHODS = libraries.STEP_METHODS - _WHOLE_STEPS


class Extent:
    def __init__(
        self,
        graph: CallGraph,
        nodes: Iterable[ast.AST] = (),
        functions: Iterable[Scope] = (),
        in_graph: bool = False,
        own_names: Collection[str] = (),
    ) -> None:
        """With `in_graph`, the code is traced, and what `tf.py_function` calls is no part of it.

        `own_names` are the variables that would be local if `nodes` were moved to a function of their own.
        """
        self.graph = graph
        self.heap = graph.heap
        self.files = graph.heap.files
        self._in_graph = in_graph
        self.entries = list(functions)
        self.scopes: set[Scope] = set()
        self.nodes: list[ast.AST] = list(nodes)
        self._own = {node for node in self.nodes if isinstance(node, ast.Name) and node.id in own_names}
        for scope in self.entries:
            self._include(scope)
        for node in self.nodes:  # which grows
            for scope in sorted(self._run_by(node), key=_order_in_source):
                self._include(scope)
        self._members = set(self.nodes)

    def _include(self, scope: Scope) -> None:
        is_python_op = self._in_graph and not scope.decorators.isdisjoint(PYTHON_OPS)
        if scope not in self.scopes and scope.parent is not None and not is_python_op and not scope.lacks_self:
            self.scopes.add(scope)
            self.nodes += scope.nodes

    def _run_by(self, node: ast.AST) -> set[Scope]:
        """A call that could not be followed runs what it was seen to, and not every method of its name."""
        found = set(self.heap.callees.get(node, ()))
        if not isinstance(node, ast.Call) or (self._in_graph and last_name(node.func) in PYTHON_OPS):
            return found
        functions = {each for each in self.heap.values[node.func] if each.name != GUESSED}
        guessed = {each.node for each in self.heap.values[node.func] - functions} - {each.node for each in functions}
        found = {each for each in found if each.node not in guessed} | self.heap.watched.get(node, set())
        if all(each.kind in (Kind.FUNCTION, Kind.METHOD, Kind.CLASS) for each in functions):
            return found
        arguments = [self.heap.values[each] for each in (*node.args, *(each.value for each in node.keywords))]
        given = {each for values in arguments for each in values if each != SYMBOLIC}
        methods = libraries.STEP_METHODS if last_name(node.func) in libraries.KERAS_RUNS else LAYER_METHODS
        return found | set(library_entries(self.graph, functions | given, methods))

    def __contains__(self, node: object) -> bool:
        return node in self._members

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.nodes if isinstance(node, ast.Call)]

    def library_calls(self) -> Iterator[tuple[ast.Call, Value]]:
        return ((call, function) for call in self.calls for function in self.heap.called(call))

    def is_local(self, name: ast.Name) -> bool:
        """Tell whether the variable is made anew each time that this code runs."""
        is_own = name in self._own or PRIVATE_MARK in name.id
        return is_own or self.files.scope_of[name].owner_of(name.id) in self.scopes

    def makes(self, value: Value) -> bool:
        """Tell whether the object is made anew each time that this code runs."""
        if value.kind is not Kind.INSTANCE:
            return value in (PLAIN, GIVEN, SYMBOLIC) or (value.kind is Kind.LIBRARY and value.node in self)
        makers = self.graph.makers(value)
        return bool(makers) and all(each in self for each in makers)


def library_entries(graph: CallGraph, values: Iterable[Value], methods: Collection[str]) -> Iterator[Scope]:
    """Yield the project's functions that a library runs when it uses these objects in a step."""
    heap = graph.heap
    for value in heap.within(values, datasets=False):
        named = heap.methods(value) if value.kind is Kind.INSTANCE else {}
        for scope in heap.entries(value):
            if value.name != GUESSED and (not named or any(named.get(each) is scope for each in methods)):
                yield scope


def sets_up_own_object(graph: CallGraph, store: Store) -> bool:
    """Tell whether a constructor stores to the object that it is making, which nothing can have read yet."""
    scope = graph.heap.files.scope_of[store.node]
    return is_through_new_self(graph, store.node) and not _was_made_elsewhere(graph, scope, store.owner)


def is_through_new_self(graph: CallGraph, target: ast.AST) -> bool:
    """Tell whether a store is in a constructor, and goes through its `self`."""
    scope = graph.heap.files.scope_of[target]
    node = getattr(target, "target", target)
    # A call may be `self.items.append(...)`, or `shuffle(self.items)`.
    roots = map(root_of, (node.func, *node.args[:1]) if isinstance(node, ast.Call) else [node])
    return graph.only_constructs(scope) and scope.parameters[0].arg in map(last_name, roots)


def _was_made_elsewhere(graph: CallGraph, constructor: Scope, value: Value) -> bool:
    """What `self` holds may be shared: an argument that it has kept, or an attribute of its class."""
    own = {each.node for each in graph.heap.values[constructor.parameters[0]]}
    if value.kind is Kind.CLASS:
        return True
    if value.node is None or value.node in own:
        return False
    scopes = {graph.heap.files.scope_of[maker] for maker in graph.makers(value)}
    constructors = [
        each for each in graph.heap.running if each.parent is constructor.parent and graph.only_constructs(each)
    ]
    run = graph.called_from(node for each in constructors for node in each.nodes)
    return any(not graph.only_constructs(each) and each not in run for each in scopes)


def _order_in_source(scope: Scope) -> tuple[str, int]:
    return scope.file.path, getattr(scope.node, "lineno", 0)
