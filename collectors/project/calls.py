"""Follow a call into the project's own functions and classes."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfscope.collectors.project import libraries
from tfscope.collectors.project.call import Call
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.library_calls import LibraryCalls
from tfscope.collectors.project.objects import Objects
from tfscope.collectors.project.scopes import FUNCTIONS, Scope, last_name
from tfscope.collectors.project.values import ANY_KEY, FITTED, GIVEN, SYMBOLIC, UNKNOWN, Kind, Value, made


class Calls:
    def __init__(self, heap: Heap, objects: Objects) -> None:
        self._heap = heap
        self._objects = objects
        self._scopes = heap.files.scopes
        self.library = LibraryCalls(heap, objects)

    def result(
        self, node: ast.AST, functions: set[Value], positional: list[set[Value]], keywords: dict[str | None, set[Value]]
    ) -> set[Value]:
        call = Call(node, positional, keywords)
        found: set[Value] = set()
        for function in functions:
            found |= self._result(call, function)
        return found

    def _result(self, call: Call, function: Value) -> set[Value]:
        match function:
            case Value(Kind.FUNCTION | Kind.METHOD as kind, _, ast.AST() as node):
                return self._enter(call, self._scopes[node], is_bound=kind is Kind.METHOD)
            case Value(Kind.CLASS, _, ast.AST() as node):
                return {self._construct(call, node)}
            case Value(Kind.INSTANCE):
                return self._call_object(call, function)
            case Value(Kind.LIBRARY):
                if function.is_part and libraries.is_container(function.receiver):
                    return self.library.of_container(call, function)
                if function.name == "functools.partial":  # its arguments reach the function as those of a call do
                    own = {each for each in call.first if each.kind is not Kind.LIBRARY}
                    self.result(call.node, own, call.positional[1:], call.keywords)
                    self._heap.repeated.update(self._heap.callees[call.node])
                if function.origin == "functools.partial" and not function.is_part:
                    self._call_partial(call, function)
                if function.name == "dataclasses.field":
                    factories = call.keywords.get("default_factory", set())
                    return self.result(call.node, factories, [], {}) | call.keywords.get("default", set())
                if function.name == "collections.defaultdict":
                    factories = {each for each in call.first if each.kind is not Kind.LIBRARY}
                    mapping = Value(Kind.LIBRARY, "collections.defaultdict()", call.node)
                    self._heap.put(mapping, ANY_KEY, self.result(call.node, factories, [], {}))
                passed_on = self.library.built_in(call, function)
                return self.library.of_library(call, function) if passed_on is None else passed_on
            case Value(Kind.UNKNOWN):
                method = last_name(getattr(call.node, "func", call.node))
                if method in libraries.KERAS_LOOPS:
                    self._heap.add(self._heap.named, FITTED, [UNKNOWN])
                if method in libraries.CHANGES_ITEMS:
                    self.library.changes.note(call, {UNKNOWN})
                self.library.hand_over(call, function)
                return {UNKNOWN}
        return set()

    def _call_partial(self, call: Call, partial: Value) -> None:
        """A library's function changes its arguments when the partial is called, and not when that is made."""
        maker = partial.node
        if not (isinstance(maker, ast.Call) and maker.args):
            return
        values = self._heap.values
        positional = [set(values[each]) for each in maker.args[1:]] + call.positional
        keywords = {each.arg: set(values[each.value]) for each in maker.keywords} | call.keywords
        for function in [each for each in values[maker.args[0]] if each.kind is Kind.LIBRARY]:
            if function.name in ("builtins.setattr", "builtins.delattr") and positional:
                self._objects.set_attribute(call.node, positional[0], ANY_KEY, set().union(*positional[2:]), None)
            elif function.origin != "functools.partial":
                self._result(Call(call.node, positional, keywords), function)

    def _enter(self, call: Call, scope: Scope, is_bound: bool) -> set[Value]:
        heap = self._heap
        assert isinstance(scope.node, FUNCTIONS)
        signature = scope.node.args
        parameters = scope.parameters[is_bound:]
        starred = [isinstance(each, ast.Starred) for each in call.written]
        for position, values in enumerate(call.positional):
            is_loose = any(starred[: position + 1])
            first = starred.index(True) if is_loose else position
            for parameter in parameters[first:] if is_loose else parameters[first : first + 1]:
                heap.add(heap.values, parameter, values)
                heap.arguments[parameter].update(call.written[position : position + 1])
            if signature.vararg and (is_loose or position >= len(parameters)):
                heap.put(made("list", signature.vararg), ANY_KEY, values)
        named = {each.arg: each for each in (*parameters, *signature.kwonlyargs)}
        written = {each.arg: each.value for each in getattr(call.node, "keywords", ())}
        for name, values in call.keywords.items():
            for key in named if name is None else named.keys() & {name}:
                heap.add(heap.values, named[key], values if name else self._objects.item(values, key, call.node))
                heap.arguments[named[key]].add(written[name])
            if signature.kwarg and name is None:
                self._objects.copy_items(values, made("dict", signature.kwarg), call.node)
            elif signature.kwarg and name and name not in named:
                heap.put(made("dict", signature.kwarg), name, values)
        self._objects.give_rest(scope)
        return self._objects.enter(scope, call.node)

    def _call_method(self, call: Call, instance: Value, name: str) -> set[Value]:
        if name not in self._heap.methods(instance):
            return set()
        methods = self._objects.attribute({instance}, name, call.node)
        return set().union(*(self._result(call, each) for each in methods if each.kind is Kind.METHOD))

    def _construct(self, call: Call, definition: ast.AST) -> Value:
        heap = self._heap
        instance = Value(Kind.INSTANCE, node=definition)
        methods = heap.methods(instance)
        if "__init__" in methods:
            self._call_method(call, instance, "__init__")
        elif heap.library_base(instance):
            self.library.keep(instance, call.given)
        else:
            self._fill_record(call, instance)
        self._objects.invoke(instance, "__post_init__", call.node, [])
        if "__new__" in methods:
            self._enter(replace(call, positional=[{Value(Kind.CLASS, node=definition)}]), methods["__new__"], False)
        if "__del__" in methods:
            self.library.defer(methods["__del__"], call.node, set(), instance)
        if heap.library_base(instance):
            for scope in heap.entries(instance):
                self.library.defer(scope, call.node, set(), instance)
        return instance

    def _fill_record(self, call: Call, instance: Value) -> None:
        """A dataclass or a NamedTuple has no `__init__` in the source."""
        bodies = [node for each in reversed(self._heap.lineage(instance.node)) for node in getattr(each, "body", ())]
        names = [last_name(node.target) for node in bodies if isinstance(node, ast.AnnAssign)]
        for name, values in [*zip(names, call.positional, strict=False), *call.keywords.items()]:
            self._heap.put(
                instance, name or ANY_KEY, values if name else self._objects.item(values, ANY_KEY, call.node)
            )

    def _call_object(self, call: Call, instance: Value) -> set[Value]:
        found = self._call_method(call, instance, "__call__")
        if not self._heap.library_base(instance):
            return found
        tensors = [{GIVEN if each == SYMBOLIC else each for each in values} for values in call.positional]
        found |= self._call_method(replace(call, positional=tensors), instance, "call")
        return found | {GIVEN} | self.library.symbolic(call, instance)
