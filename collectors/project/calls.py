"""Follow a call, into the project's own function or by what is known of a library's."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from tfscope.collectors.project import libraries
from tfscope.collectors.project.heap import Heap, Store
from tfscope.collectors.project.imports import module_value
from tfscope.collectors.project.objects import Objects, key_of
from tfscope.collectors.project.scopes import FUNCTIONS, Scope, last_name
from tfscope.collectors.project.values import ANY_KEY, GIVEN, PLAIN, SYMBOLIC, UNKNOWN, Kind, Value, made

_OWN_CALLABLES = (Kind.FUNCTION, Kind.METHOD, Kind.INSTANCE)
_RUNS_TEXT = ("builtins.exec", "importlib.reload")
_FINDS_BY_TEXT = ("builtins.eval", "importlib.import_module", "builtins.__import__", "builtins.type")


@dataclass(frozen=True)
class _Call:
    node: ast.AST
    positional: list[set[Value]]
    keywords: dict[str | None, set[Value]]

    @property
    def first(self) -> set[Value]:
        return self.positional[0] if self.positional else set()

    @property
    def given(self) -> set[Value]:
        return set().union(*self.positional, *self.keywords.values())

    @property
    def written(self) -> list[ast.expr]:
        """Return the expressions of its positional arguments."""
        return self.node.args if isinstance(self.node, ast.Call) else []


class Calls:
    def __init__(self, heap: Heap, objects: Objects) -> None:
        self._heap = heap
        self._objects = objects
        self._scopes = heap.files.scopes

    def result(
        self, node: ast.AST, functions: set[Value], positional: list[set[Value]], keywords: dict[str | None, set[Value]]
    ) -> set[Value]:
        call = _Call(node, positional, keywords)
        found: set[Value] = set()
        for function in functions:
            found |= self._result(call, function)
        return found

    def _result(self, call: _Call, function: Value) -> set[Value]:
        match function:
            case Value(Kind.FUNCTION | Kind.METHOD as kind, _, ast.AST() as node):
                return self._enter(call, self._scopes[node], is_bound=kind is Kind.METHOD)
            case Value(Kind.CLASS, _, ast.AST() as node):
                return {self._construct(call, node)}
            case Value(Kind.INSTANCE):
                return self._call_object(call, function)
            case Value(Kind.LIBRARY):
                if function.is_part and libraries.is_container(function.receiver):
                    return self._of_container(call, function)
                passed_on = self._built_in(call, function)
                return self._of_library(call, function) if passed_on is None else passed_on
            case Value(Kind.UNKNOWN):
                if last_name(getattr(call.node, "func", call.node)) in libraries.CHANGES_ITEMS:
                    self._change(call, {UNKNOWN})
                self._hand_over(call, function)
                return {UNKNOWN}
        return set()

    def _enter(self, call: _Call, scope: Scope, is_bound: bool) -> set[Value]:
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
        self._give_rest(scope)
        return self._objects.enter(scope, call.node)

    def _give_rest(self, scope: Scope) -> None:
        assert isinstance(scope.node, FUNCTIONS)
        for kind, rest in (("list", scope.node.args.vararg), ("dict", scope.node.args.kwarg)):
            if rest:
                self._heap.add(self._heap.values, rest, [made(kind, rest)])

    def _call_method(self, call: _Call, instance: Value, name: str) -> set[Value]:
        if name not in self._heap.methods(instance):
            return set()
        methods = self._objects.attribute({instance}, name, call.node)
        return set().union(*(self._result(call, each) for each in methods if each.kind is Kind.METHOD))

    def _construct(self, call: _Call, definition: ast.AST) -> Value:
        heap = self._heap
        instance = Value(Kind.INSTANCE, node=definition)
        methods = heap.methods(instance)
        if "__init__" in methods:
            self._call_method(call, instance, "__init__")
        elif heap.library_base(instance):
            self._keep(instance, call.given)
        else:
            self._fill_record(call, instance)
        self._objects.invoke(instance, "__post_init__", call.node, [])
        if heap.library_base(instance):
            for scope in heap.entries(instance):
                self.defer(scope, call.node, set(), instance)
        return instance

    def _fill_record(self, call: _Call, instance: Value) -> None:
        """A dataclass or a NamedTuple has no `__init__` in the source."""
        bodies = [node for each in reversed(self._heap.lineage(instance.node)) for node in getattr(each, "body", ())]
        names = [last_name(node.target) for node in bodies if isinstance(node, ast.AnnAssign)]
        for name, values in [*zip(names, call.positional, strict=False), *call.keywords.items()]:
            self._heap.put(
                instance, name or ANY_KEY, values if name else self._objects.item(values, ANY_KEY, call.node)
            )

    def _call_object(self, call: _Call, instance: Value) -> set[Value]:
        found = self._call_method(call, instance, "__call__")
        if not self._heap.library_base(instance):
            return found
        tensors = [{GIVEN if each == SYMBOLIC else each for each in values} for values in call.positional]
        found |= self._call_method(replace(call, positional=tensors), instance, "call")
        return found | {GIVEN} | self._symbolic(call, instance)

    def _symbolic(self, call: _Call, layer: Value) -> set[Value]:
        """Return the output of a layer or an op, if it is called in order to put a model together."""
        if SYMBOLIC not in self._with_items(call.given) and not (layer.node and UNKNOWN in call.given):
            return set()
        self._keep(SYMBOLIC, {layer} if layer.node else set())
        return {SYMBOLIC}

    def _with_items(self, values: set[Value]) -> set[Value]:
        return values.union(*(self._heap.get(each, ANY_KEY) for each in values if libraries.is_container(each)))

    def defer(self, scope: Scope, where: ast.AST, given: set[Value], receiver: Value | None = None) -> None:
        """Note that a library may call the function at any time."""
        self._heap.deferred.setdefault(scope, set()).add(where)
        self.let_library_call(scope, given, receiver)

    def let_library_call(self, scope: Scope, given: set[Value], receiver: Value | None = None) -> None:
        heap = self._heap
        assert isinstance(scope.node, FUNCTIONS)
        parameters = [*scope.parameters, *scope.node.args.kwonlyargs]
        if scope.is_method and scope.parent:
            own = parameters.pop(0)
            if receiver or not heap.values[own]:
                heap.add(heap.values, own, [receiver or Value(Kind.INSTANCE, node=scope.parent.node)])
        for parameter in parameters:
            heap.add(heap.values, parameter, given | {GIVEN})
        self._give_rest(scope)
        heap.run(scope)

    def _hand_over(self, call: _Call, function: Value) -> None:
        """The library may call any function that it is given, with any of the other arguments."""
        heap = self._heap
        given = self._with_items(call.given)
        is_runner = libraries.RUNNERS.fullmatch(function.name)
        callables = [each for each in given if each.kind in _OWN_CALLABLES and not heap.library_base(each)]
        if not callables:
            return
        others = {each for each in given if each.kind is Kind.INSTANCE or (each.origin and not each.is_part)}
        if function.package in ("keras", "tensorflow"):  # which pass tensors
            others = set()
        elif function.package == "builtins":
            others = self._objects.items(others, call.node)
        for value in callables:
            for scope in heap.entries(value):
                if value.kind is Kind.INSTANCE:
                    self.let_library_call(scope, set(), value)
                else:
                    self.let_library_call(scope, others)
                if is_runner or libraries.CALLS_AT_ONCE.fullmatch(function.name):
                    heap.callees[call.node].add(scope)
                    heap.repeated.update([] if is_runner else [scope])
                else:
                    heap.deferred.setdefault(scope, set()).add(call.node)

    def _keep(self, holder: Value, values: set[Value]) -> None:
        kept = (each for each in values if each != PLAIN and not libraries.is_data(each))
        self._heap.add(self._heap.held, holder.node, kept, most=None)

    def _change(self, call: _Call, owners: set[Value], field: str = ANY_KEY) -> None:
        for owner in owners - {PLAIN, GIVEN}:
            self._heap.stores.setdefault(Store(call.node, owner, field))

    def _built_in(self, call: _Call, function: Value) -> set[Value] | None:
        """Follow the functions that only pass objects on. Return None for any other."""
        heap, objects, node, name = self._heap, self._objects, call.node, function.name
        field = str(key_of(call.written[1])) if len(call.written) > 1 else ANY_KEY
        if libraries.WRAPPERS.fullmatch(name) and call.positional:
            return set(call.positional[-1] if name == "typing.cast" else call.first)
        if libraries.WRAPPERS.fullmatch(function.origin) and not function.is_part:
            return set(call.first)
        match name:
            case "builtins.super":
                owner = self._heap.files.scope_of[node].parent
                return {Value(Kind.INSTANCE, "super", owner.node) if owner and owner.is_class else UNKNOWN}
            case "builtins.getattr" if field != ANY_KEY:
                return objects.attribute(call.first, field, node).union(*call.positional[2:])
            case "builtins.getattr":
                return objects.any_attribute(call.first, node)
            case "builtins.setattr" if len(call.written) == 3:
                objects.set_attribute(node, call.first, field, call.positional[2], call.written[2])
                return {PLAIN}
            case "builtins.globals":
                return {module_value(heap.files.file_of(node))}
            case "builtins.range":
                heap.put(made("list", node), ANY_KEY, {PLAIN})
                return {made("list", node)}
            case "builtins.zip" | "builtins.enumerate":
                columns = [{PLAIN}] * (name == "builtins.enumerate") + [objects.items(c, node) for c in call.positional]
                return {self._rows(call, columns)}
            case "functools.partial":
                self.result(node, call.first, call.positional[1:], call.keywords)
                heap.repeated.update(heap.callees[node])
        if name in _RUNS_TEXT:
            self._change(call, {UNKNOWN}, "*")
        return {UNKNOWN} if name in _FINDS_BY_TEXT else None

    def _rows(self, call: _Call, columns: list[set[Value]]) -> Value:
        row = made("tuple", call.node)
        is_ragged = any(isinstance(each, ast.Starred) for each in call.written)
        for position, values in enumerate(columns):
            self._objects.put_item(row, ANY_KEY if is_ragged else position, values)
        self._heap.put(made("list", call.node), ANY_KEY, {row})
        return made("list", call.node)

    def _of_container(self, call: _Call, method: Value) -> set[Value]:
        """Follow a method of a list, a dict or the like."""
        heap, objects = self._heap, self._objects
        owner = heap.instance_behind(method.receiver)
        if method.last in libraries.CHANGES_ITEMS:
            self._change(call, {owner})
        if method.last in libraries.ADDS_ITEM and call.positional:
            heap.put(owner, ANY_KEY, call.positional[-1])
        elif method.last in libraries.ADDS_ITEMS:
            objects.copy_items(call.first, owner, call.node)
            for name, values in call.keywords.items():
                heap.put(owner, name or ANY_KEY, values)
        match method.last:
            case "items":
                return {self._rows(call, [{PLAIN}, heap.get(owner, ANY_KEY)])}
            case "values" | "copy" | "keys":
                copy = made(
                    "dict" if method.last == "copy" and owner.origin in libraries.MAPPINGS else "list", call.node
                )
                heap.put(copy, ANY_KEY, {PLAIN} if method.last == "keys" else heap.get(owner, ANY_KEY))
                return {copy}
            case "get" | "pop" | "popleft" | "setdefault":
                key = key_of(call.written[0]) if call.written else ANY_KEY
                return objects.item({owner}, key, call.node).union(*call.positional[1:], [PLAIN])
        return {PLAIN}

    def _of_library(self, call: _Call, function: Value) -> set[Value]:
        heap, objects, node, name = self._heap, self._objects, call.node, function.name
        if not libraries.only_looks(function):
            self._hand_over(call, function)
        self._note_changes(call, function)
        if libraries.PICKS_ITEM.fullmatch(name):
            return objects.items(call.first, node).union(*call.positional[1:], call.first & {PLAIN})
        if libraries.COPIES_ITEMS.fullmatch(name) or libraries.ITERATORS.fullmatch(name):
            return self._copy(call, function)
        if function.last in libraries.VIEWS and (libraries.is_data(function) or function.package == "numpy"):
            same = {function.receiver} if function.is_part else set(filter(libraries.is_data, call.first))
            return same or {made("data", node)}
        result = libraries.result_of(function, node)
        if result.node and not libraries.is_data(result):
            self._keep(result, call.given | ({function} if function.origin else set()))
        found = {result}
        if result == GIVEN or (function.package == "keras" and not function.origin and function.last.islower()):
            found |= self._symbolic(call, function)
        if function.is_part and function.last in ("compile", "add", "add_loss", "__init__"):
            self._keep(function, call.given)
        if function.origin == "functools.partial" or function.last == "apply":
            for scope in (scope for each in heap.within([function, *call.given]) for scope in heap.entries(each)):
                found |= heap.returned[scope]
        return found

    def _copy(self, call: _Call, function: Value) -> set[Value]:
        if function.package == "copy":
            originals = {each for each in call.first if not libraries.is_container(each)}
            if originals == call.first:
                return {made("data", call.node) if libraries.is_data(each) else each for each in originals}
        is_own_kind = function.name in libraries.CONTAINERS or libraries.ITERATORS.fullmatch(function.name)
        copy = Value(Kind.LIBRARY, f"{function.name}()", call.node) if is_own_kind else made("list", call.node)
        if any(each.origin in libraries.MAPPINGS for each in call.first) and function.package == "copy":
            copy = made("dict", call.node)
        for values in call.positional:
            sources = {each for each in values if each.kind in (Kind.LIBRARY, Kind.INSTANCE, Kind.UNKNOWN)}
            self._objects.copy_items(sources, copy, call.node)
        for scope in self._heap.callees[call.node]:
            self._heap.put(copy, ANY_KEY, self._heap.returned[scope])
        if function.name == "collections.defaultdict":
            self._heap.put(copy, ANY_KEY, {made("list", call.node), PLAIN})
        if function.name in ("itertools.count", "tqdm.trange"):
            self._heap.put(copy, ANY_KEY, {PLAIN})
        for name, values in call.keywords.items() if function.name in libraries.MAPPINGS else ():
            self._heap.put(copy, name or ANY_KEY, values)
        return {copy}

    def _note_changes(self, call: _Call, function: Value) -> None:
        if libraries.CHANGES_ARGUMENT.fullmatch(function.name):
            self._change(call, call.first)
        self._change(call, call.keywords.get("out", set()))
        if not function.is_part:
            return
        owner = function.receiver
        if libraries.is_keras(owner):
            if function.last in libraries.RESTRUCTURES:
                self._change(call, {owner}, function.last)
            elif function.last == "compile":
                self._change(call, {self._heap.instance_behind(owner)}, "optimizer")
        elif function.package == "tensorflow" or libraries.is_generator(function):
            return
        elif libraries.changes_its_object(function) or "inplace" in call.keywords:
            self._change(call, {owner})
