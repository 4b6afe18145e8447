"""Follow a call of a library, by what `libraries.py` says of it."""

from __future__ import annotations

import ast

from tfscope.collectors.project import libraries
from tfscope.collectors.project.call import Call
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.imports import module_value
from tfscope.collectors.project.library_changes import LibraryChanges
from tfscope.collectors.project.objects import Objects, key_of
from tfscope.collectors.project.scopes import FUNCTIONS, Scope
from tfscope.collectors.project.values import (
    ANY_FIELD,
    ANY_KEY,
    GIVEN,
    PLAIN,
    SYMBOLIC,
    UNKNOWN,
    Kind,
    Value,
    made,
)

_OWN_CALLABLES = (Kind.FUNCTION, Kind.METHOD, Kind.INSTANCE)
_IMPORTS_BY_TEXT = ("importlib.import_module", "builtins.__import__", "runpy.run_path", "runpy.run_module")
_RUNS_TEXT = ("builtins.exec", "importlib.reload", *_IMPORTS_BY_TEXT)
_FINDS_BY_TEXT = ("builtins.eval", "builtins.type", *_IMPORTS_BY_TEXT)


class LibraryCalls:
    def __init__(self, heap: Heap, objects: Objects) -> None:
        self._heap = heap
        self._objects = objects
        self.changes = LibraryChanges(heap)

    def symbolic(self, call: Call, layer: Value) -> set[Value]:
        """Return the output of a layer or an op, if it is called in order to put a model together."""
        if SYMBOLIC not in self._heap.with_items(call.given) and not (layer.node and UNKNOWN in call.given):
            return set()
        self.keep(SYMBOLIC, {layer} if layer.node else set())
        return {SYMBOLIC}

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
        self._objects.give_rest(scope)
        heap.run(scope)

    def hand_over(self, call: Call, function: Value) -> None:
        """The library may call any function that it is given, with any of the other arguments."""
        heap = self._heap
        given = self._heap.with_items(call.given)
        self.changes.of_handing_over(call, function, given)
        is_runner = libraries.RUNNERS.fullmatch(function.name)
        callables = [each for each in given if each.kind in _OWN_CALLABLES and not heap.library_base(each)]
        if not callables:
            return
        others = {each for each in given if each.kind is Kind.INSTANCE or (each.origin and not each.is_part)}
        if function.package in ("keras", "tensorflow") and "arguments" not in call.keywords:  # they pass tensors
            others = set()
        elif function.package == "builtins":
            others = self._objects.items(others, call.node)
        for value in callables:
            for scope in heap.entries(value):
                if value.kind is Kind.INSTANCE:
                    self.let_library_call(scope, set(), value)
                else:
                    self.let_library_call(scope, others)
                if is_runner or heap.calls_at_once(call.node, function):
                    heap.callees[call.node].add(scope)
                    heap.repeated.update([] if is_runner else [scope])
                else:
                    heap.deferred.setdefault(scope, set()).add(call.node)
                    heap.callees[call.node].update([scope] if function.name in libraries.LAZY else [])

    def keep(self, holder: Value, values: set[Value]) -> None:
        is_dataset = holder.name.startswith(libraries.DATASET)  # which copies its arrays
        kept = (each for each in values if each not in (PLAIN, GIVEN) and not (is_dataset and libraries.is_data(each)))
        self._heap.add(self._heap.held, holder.node, kept, most=None)

    def built_in(self, call: Call, function: Value) -> set[Value] | None:
        """Follow the functions that only pass objects on. Return None for any other."""
        heap, objects, node, name = self._heap, self._objects, call.node, function.name
        field = str(key_of(call.written[1])) if len(call.written) > 1 else ANY_KEY
        if name.endswith((".__setattr__", "mock.patch.object")) and len(call.written) == 3:
            name = "builtins.setattr"
        if name == "builtins.vars" and not call.positional:
            name = "builtins.locals"
        if libraries.WRAPPERS.fullmatch(name) and call.positional:
            return set(call.positional[-1] if name == "typing.cast" else call.first)
        if libraries.WRAPPERS.fullmatch(name):  # with options alone, it gives a decorator
            return call.keywords.get("func") or {Value(Kind.LIBRARY, f"{name}()", node)}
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
            case "builtins.setattr":  # its arguments come from a list
                objects.set_attribute(node, call.first, ANY_KEY, set(), None)
                return {PLAIN}
            case "collections.ChainMap" if call.positional:
                return set().union(*call.positional)
            case "builtins.globals" | "builtins.locals":
                return {module_value(heap.files.file_of(node))}
            case "builtins.dict.fromkeys":
                heap.put(made("dict", node), ANY_KEY, set().union({PLAIN}, *call.positional[1:]))
                return {made("dict", node)}
            case "builtins.range":
                heap.put(made("list", node), ANY_KEY, {PLAIN})
                return {made("list", node)}
            case "builtins.zip" | "builtins.enumerate":
                columns = [{PLAIN}] * (name == "builtins.enumerate") + [objects.items(c, node) for c in call.positional]
                return {self._rows(call, columns)}
        if name in _RUNS_TEXT or function.last == "exec_module" or "mock.patch" in name:
            self.changes.note(call, {UNKNOWN}, ANY_FIELD)
        return {UNKNOWN} if name in _FINDS_BY_TEXT or function.last == "__new__" else None

    def _rows(self, call: Call, columns: list[set[Value]]) -> Value:
        row = made("tuple", call.node)
        is_ragged = any(isinstance(each, ast.Starred) for each in call.written)
        for position, values in enumerate(columns):
            self._objects.put_item(row, ANY_KEY if is_ragged else position, values)
        self._heap.put(made("list", call.node), ANY_KEY, {row})
        return made("list", call.node)

    def of_container(self, call: Call, method: Value) -> set[Value]:
        """Follow a method of a list, a dict or the like."""
        heap, objects = self._heap, self._objects
        owner = heap.instance_behind(method.receiver)
        if libraries.changes_container(method.last):
            self.changes.note(call, {owner})
        if method.last in libraries.DICT_VIEWS:
            heap.add(heap.viewed, call.node, [owner])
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

    def of_library(self, call: Call, function: Value) -> set[Value]:
        heap, objects, node, name = self._heap, self._objects, call.node, function.name
        if not libraries.only_looks(function):
            self.hand_over(call, function)
        self.changes.of_call(call, function)
        if libraries.PICKS_ITEM.fullmatch(name):
            return objects.items(call.first, node).union(*call.positional[1:], call.first & {PLAIN})
        if libraries.COPIES_ITEMS.fullmatch(name) or libraries.ITERATORS.fullmatch(name):
            return self._copy(call, function)
        if name == "builtins.sum" and any(map(libraries.is_container, set().union(*call.positional[1:]))):
            heap.put(made("list", node), ANY_KEY, objects.items(objects.items(call.first, node), node))
            return {made("list", node)}
        if libraries.walks_tree(function):
            heap.put(made("list", node), ANY_KEY, self._leaves(call.given) | {GIVEN})
            return {made("list", node)}
        if function.package == "numpy" and (buffers := set(filter(libraries.is_buffer, heap.within(call.given)))):
            return buffers | {made("data", node)}
        if libraries.may_give_view(function, call.keywords):
            arrays = self._heap.with_items(call.first | call.keywords.get("out", set()))
            same = {function.receiver} if function.is_part else set(filter(libraries.is_data, arrays))
            return (same - {GIVEN} or {made("data", node)}) | self._objects_in_array(call, function)
        if libraries.FINDS_ANYTHING.fullmatch(function.origin or name):
            return {UNKNOWN}
        result = libraries.result_of(function, node)
        if result.node and not libraries.is_data(result):
            self.keep(result, call.given | ({function} if function.origin else set()))
        if result.node and not libraries.is_data(result) and result.package not in ("keras", "tensorflow"):
            self._fill_namespace(call, function, result)
        found = {result} | self._objects_in_array(call, function)
        if result == GIVEN or (function.package == "keras" and not function.origin and function.last.islower()):
            found |= self.symbolic(call, function)
        is_stored = libraries.is_foreign(function) and function.last in libraries.ADDS_ITEM | libraries.ADDS_ITEMS
        if function.is_part and (function.last in ("compile", "add", "add_loss", "__init__") or is_stored):
            self.keep(function, call.given)
        if function.origin == "functools.partial" or function.last == "apply":
            for scope in (scope for each in heap.within([function, *call.given]) for scope in heap.entries(each)):
                found |= heap.returned[scope]
        return found

    def _leaves(self, trees: set[Value]) -> set[Value]:
        while (found := self._heap.with_items(trees)) != trees:
            trees = found
        return {each for each in trees if not libraries.is_container(each)}

    def _objects_in_array(self, call: Call, function: Value) -> set[Value]:
        """numpy copies numbers, but not dicts or the project's objects. It gives one of them, or an array of them."""
        if function.package != "numpy":
            return set()
        items = self._heap.with_items(call.first) - call.first
        kept = {each for each in items if each.kind is Kind.INSTANCE or each.origin in libraries.MAPPINGS}
        if not kept:
            return set()
        array = made("list", call.node)
        self._heap.put(array, ANY_KEY, kept | {array})
        return kept | {array}

    def _fill_namespace(self, call: Call, function: Value, result: Value) -> None:
        """Such as `SimpleNamespace` and a named tuple give their arguments back as attributes."""
        for name, values in call.keywords.items():
            self._heap.put(result, name or ANY_KEY, values if name else self._objects.item(values, ANY_KEY, call.node))
        if function.origin == "collections.namedtuple":
            self._heap.put(result, ANY_KEY, set().union(*call.positional))

    def _copy(self, call: Call, function: Value) -> set[Value]:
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
