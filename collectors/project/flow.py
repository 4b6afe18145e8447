"""Go through the project's code again and again, until no expression is found to stand for anything new.

Each function has one set of values for each parameter, whoever calls it. So the result may have too much, but not too
little: what cannot be followed becomes UNKNOWN.
"""

from __future__ import annotations

import ast
import time
from collections.abc import Iterable

from tfscope.collectors.project import libraries
from tfscope.collectors.project.calls import Calls
from tfscope.collectors.project.files import Files
from tfscope.collectors.project.heap import Heap, Store
from tfscope.collectors.project.imports import Imports
from tfscope.collectors.project.objects import Objects, key_of
from tfscope.collectors.project.scopes import COMPREHENSIONS, FUNCTIONS, Scope
from tfscope.collectors.project.unnamed_calls import UnnamedCalls
from tfscope.collectors.project.values import ANY_KEY, GIVEN, PLAIN, SYMBOLIC, UNKNOWN, Kind, Value, made
from tfscope.recording.notes import SeenCall

MAX_CPU_S = 20
_DISPLAYS = {ast.List: "list", ast.Tuple: "tuple", ast.Set: "set"}
_COMPREHENDED = {ast.ListComp: "list", ast.SetComp: "set", ast.DictComp: "dict", ast.GeneratorExp: "generator"}


class TooLarge(Exception):
    """The project takes too long to analyse."""


def heap_of(files: Files, seen: Iterable[SeenCall] = ()) -> Heap:
    flow = _Flow(files)
    heap = flow.heap
    for file in files.known:
        heap.run(file.top)
    flow.settle()
    for scope in flow.decorated:
        if scope not in heap.running:
            flow.calls.library.defer(scope, scope.node, {UNKNOWN})
    flow.settle()
    heap.is_last_resort = True
    flow.settle()
    for call in seen:
        flow.learn_from(call)
    flow.settle()
    return heap


class _Flow:
    def __init__(self, files: Files) -> None:
        self.heap = Heap(files)
        self._files = files
        self._deadline = time.process_time() + MAX_CPU_S
        self._imports = Imports(self.heap)
        self._objects = Objects(self.heap, self._imports)
        self.calls = Calls(self.heap, self._objects)
        self.unnamed = UnnamedCalls(self.heap, self._objects, self.calls)
        self.decorated: dict[Scope, None] = {}
        """Functions that a library's decorator has been given, which may have registered them."""

    def settle(self) -> None:
        self.heap.has_grown = True
        while self.heap.has_grown:
            self.heap.has_grown = False
            done = 0
            while scopes := list(self.heap.running)[done:]:
                done += len(scopes)
                for scope in scopes:
                    self._run(scope)
                    if time.process_time() > self._deadline:
                        raise TooLarge
            self.unnamed.of_attached_hooks()
            if self.heap.is_last_resort:
                self.unnamed.of_unknown_callbacks()
                self.unnamed.of_methods_found_by_name()

    def learn_from(self, seen: SeenCall) -> None:
        """Where the source does not show what a line calls, take what it was seen to call."""
        heap = self.heap
        callee = self._files.function_at(seen.callee) if seen.callee else None
        calls = [each for each in self._files.nodes_at(seen.place) if isinstance(each, ast.Call)]
        for call in calls:
            if heap.is_unfollowed(call):
                heap.watched[call].update([callee] if callee else [])
        if callee and calls and callee not in heap.running:
            self.calls.library.let_library_call(callee, {UNKNOWN})
            heap.callees[calls[0]].add(callee)

    def _run(self, scope: Scope) -> None:
        if isinstance(scope.node, ast.Lambda):
            self.heap.add(self.heap.returned, scope, self._value(scope.node.body))
        else:
            self._block(getattr(scope.node, "body", ()))

    def _block(self, statements: Iterable[ast.AST]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.AST) -> None:
        heap = self.heap
        match node:
            case ast.Assign(targets, value):
                values = self._value(value)
                for target in targets:
                    self._assign(target, values, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value), value)
            case ast.AugAssign(target, _, value):
                self._augment(node, target, self._value(value))
            case ast.Delete(targets):
                for target in targets:
                    self._assign(target, set(), None)
            case ast.For(target, source) | ast.AsyncFor(target, source):
                self._assign(target, self._objects.items(self._value(source), source), None)
                self._block([*node.body, *node.orelse])
            case ast.withitem(manager, target):
                entered = self._objects.entered(self._value(manager), manager)
                if target:
                    self._assign(target, entered, manager)
            case ast.Return(ast.expr() as value):
                heap.add(heap.returned, self._files.scope_of[node], self._value(value))
            case ast.Import() | ast.ImportFrom():
                self._imports.run(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                heap.add(heap.values, node, self._decorated(node, self._define(node)))
            case ast.expr():
                self._value(node)
            case ast.AnnAssign() | ast.pattern():
                pass
            case _:
                self._block(ast.iter_child_nodes(node))

    def _define(self, node: ast.AST) -> Value:
        heap = self.heap
        scope = self._files.scopes[node]
        if isinstance(node, ast.ClassDef):
            for base in node.bases:
                heap.add_bases(node, self._value(base))
            heap.callees[node].add(scope)
            heap.run(scope)
            self.unnamed.of_new_class(node, self._values(each.value for each in node.keywords))
            return Value(Kind.CLASS, node=node)
        assert isinstance(node, FUNCTIONS)
        defaults = [*zip(reversed(scope.parameters), reversed(node.args.defaults), strict=False)]
        for parameter, default in [*defaults, *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)]:
            if default:
                heap.add(heap.values, parameter, self._value(default))
                heap.arguments[parameter].add(default)
        return Value(Kind.FUNCTION, node=node)

    def _decorated(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, defined: Value) -> set[Value]:
        """A library's decorator is taken to return something that behaves as what it was given."""
        values = {defined}
        for decorator in reversed(node.decorator_list):
            if isinstance(decorator, ast.Attribute) and decorator.attr == "setter":
                continue
            functions = self._value(decorator)
            own = {each for each in functions if each.kind not in (Kind.LIBRARY, Kind.UNKNOWN)}
            if own:
                values = self.calls.result(decorator, own, [values], {})
            elif defined.kind is Kind.FUNCTION and any(map(libraries.is_foreign, functions)):
                self.decorated[self._files.scopes[node]] = None
        return values

    def _assign(self, target: ast.expr, values: set[Value], source: ast.expr | None) -> None:
        match target:
            case ast.Name():
                self.heap.add(self.heap.values, target, values)
            case ast.Tuple(parts) | ast.List(parts):
                is_ragged = any(isinstance(part, ast.Starred) for part in parts)
                for position, part in enumerate(parts):
                    self._assign(part, self._objects.item(values, ANY_KEY if is_ragged else position, target), None)
            case ast.Starred(rest):
                self.heap.put(made("list", target), ANY_KEY, values)
                self._assign(rest, {made("list", target)}, None)
            case ast.Attribute(owner, name):
                self._objects.set_attribute(target, self._value(owner), name, values, source)
            case ast.Subscript(owner, index):
                self._value(index)
                self._objects.set_item(target, self._value(owner), key_of(index), values, source)

    def _augment(self, statement: ast.AugAssign, target: ast.expr, operands: set[Value]) -> None:
        """`+=` makes a new number or tensor, and changes anything else in place."""
        before = self._evaluate(target)
        self.unnamed.of_update(statement, before, operands)
        for value in before:
            # An attribute of a library's object is most often a number, but `|=` is used on dicts and sets.
            if (value.node and not value.is_part) or (
                isinstance(statement.op, ast.BitOr) and value not in (PLAIN, GIVEN)
            ):
                self.heap.stores.setdefault(Store(statement, value, ANY_KEY))
            if libraries.is_container(value):
                self.heap.put(value, ANY_KEY, self._objects.items(operands, statement))
        self._assign(target, before | self._combined(target, before | operands), None)

    def _value(self, node: ast.expr) -> set[Value]:
        values = self._evaluate(node)
        if not values and self.heap.is_last_resort:
            values = {UNKNOWN}
        self.heap.add(self.heap.values, node, values)
        self.unnamed.of_use(node, values)
        return self.heap.values[node]

    def _values(self, nodes: Iterable[ast.AST]) -> set[Value]:
        return set().union(*[self._value(each) for each in nodes if isinstance(each, ast.expr)])

    def _evaluate(self, node: ast.expr) -> set[Value]:
        heap = self.heap
        match node:
            case ast.Name():
                return self._imports.variable(node)
            case ast.Attribute(owner, name):
                return self._objects.attribute(self._value(owner), name, node)
            case ast.Call():
                return self._call(node)
            case ast.Subscript(owner, index):
                is_copy = not self._value(index) <= {PLAIN} and not isinstance(index, ast.Slice | ast.Tuple)
                if isinstance(index, ast.Slice):
                    return set(self._value(owner))
                return self._objects.item(self._value(owner), key_of(index), node, copies_arrays=is_copy)
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                return {self._display(node)}
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return {self._comprehension(node)}
            case ast.Lambda():
                return {self._define(node)}
            case ast.IfExp(test, one, other):
                self._value(test)
                return self._values([one, other])
            case ast.NamedExpr(target, value):
                self._assign(target, self._value(value), value)
                return set(heap.values[value])
            case ast.Yield(ast.expr() as value):
                heap.add(heap.returned, self._files.scope_of[node], self._value(value))
            case ast.YieldFrom(value):
                heap.add(heap.returned, self._files.scope_of[node], self._objects.items(self._value(value), node))
            case ast.Starred(value):
                return self._objects.items(self._value(value), node)
            case ast.BoolOp() | ast.Await():
                return self._values(ast.iter_child_nodes(node))
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                return self._combined(node, self._values(ast.iter_child_nodes(node)))
            case _:
                self._values(ast.iter_child_nodes(node))
        return {PLAIN}

    def _combined(self, node: ast.AST, operands: set[Value]) -> set[Value]:
        """Return the result of an operator."""
        found = operands & {PLAIN, UNKNOWN, GIVEN, SYMBOLIC}
        for value in operands - found:
            if libraries.is_container(value) and not isinstance(node, ast.Compare):
                self.heap.put(made("list", node), ANY_KEY, self.heap.get(value, ANY_KEY))
                found.add(made("list", node))
            elif value.package in ("keras", "tensorflow"):
                found.add(GIVEN)
            else:
                found.add(made("data", node))
        return found

    def _display(self, node: ast.List | ast.Tuple | ast.Set | ast.Dict) -> Value:
        if isinstance(node, ast.Dict):
            mapping = made("dict", node)
            for key, value in zip(node.keys, node.values, strict=True):
                values = self._value(value)
                if key is None:
                    self._objects.copy_items(values, mapping, node)
                else:
                    self._value(key)
                    self._objects.put_item(mapping, key_of(key), values)
            return mapping
        container = made(_DISPLAYS[type(node)], node)
        is_ragged = any(isinstance(each, ast.Starred) for each in node.elts)
        for position, each in enumerate(node.elts):
            self._objects.put_item(container, ANY_KEY if is_ragged else position, self._value(each))
        return container

    def _comprehension(self, node: ast.expr) -> Value:
        assert isinstance(node, COMPREHENSIONS)
        for loop in node.generators:
            self._assign(loop.target, self._objects.items(self._value(loop.iter), loop.iter), None)
            self._values(loop.ifs)
        result = made(_COMPREHENDED[type(node)], node)
        if isinstance(node, ast.GeneratorExp) and self.heap.is_kept(node):
            self.heap.deferred_changes.update(each for each in ast.walk(node.elt) if each in self._files.scope_of)
        if isinstance(node, ast.DictComp):
            self._value(node.key)
        self.heap.put(result, ANY_KEY, self._value(node.value if isinstance(node, ast.DictComp) else node.elt))
        return result

    def _call(self, node: ast.Call) -> set[Value]:
        functions = set(self._value(node.func))
        positional = [set(self._value(each)) for each in node.args]
        keywords: dict[str | None, set[Value]] = {}
        for each in node.keywords:
            keywords.setdefault(each.arg, set()).update(self._value(each.value))
        return self.calls.result(node, functions, positional, keywords)
