"""Follow the methods that run although no line of the project calls them by name.

Python calls some for an operator, an attribute or a new class, and Keras calls its hooks however they were attached.
A method that was not followed would count as code that never runs, and what it reads or changes would be missed.
"""

from __future__ import annotations

import ast
import re

from tfscope.collectors.project import libraries
from tfscope.collectors.project.calls import Calls
from tfscope.collectors.project.heap import Heap, is_called_by
from tfscope.collectors.project.objects import Objects, key_of
from tfscope.collectors.project.scopes import last_name
from tfscope.collectors.project.values import GIVEN, PLAIN, UNKNOWN, Kind, Value

_IN_PLACE = re.compile(r"__i(add|sub|mul|matmul|truediv|floordiv|mod|pow|lshift|rshift|and|xor|or)__")
# These are followed where the source shows their use, or only describe an object.
_FOLLOWED_ELSEWHERE = re.compile(
    r"__(init|post_init|new|init_subclass|set_name|del|call|iter|next|enter|exit|(get|set|del)(item|attr)?"
    r"|repr|str|[gs]etstate|reduce|hash)__"
)
_LOADS_OBJECTS = re.compile(r"(pickle|dill|cloudpickle|joblib)\.loads?")
_ANY_OPERAND = {PLAIN, GIVEN}


class UnnamedCalls:
    def __init__(self, heap: Heap, objects: Objects, calls: Calls) -> None:
        self._heap = heap
        self._objects = objects
        self._calls = calls

    def of_use(self, node: ast.expr, values: set[Value]) -> None:
        """An object that is an operand, a test or an argument may have any of its special methods called."""
        parent = self._heap.files.parent(node)
        if isinstance(parent, ast.Attribute | ast.Assign | ast.Return) or getattr(parent, "func", None) is node:
            return
        for instance in [each for each in values if each.kind is Kind.INSTANCE]:
            for name in self._heap.methods(instance):
                is_special = name.startswith("__") and name.endswith("__")
                if is_special and not _FOLLOWED_ELSEWHERE.fullmatch(name) and not _IN_PLACE.fullmatch(name):
                    self._objects.invoke(instance, name, node, [_ANY_OPERAND | {instance}])

    def of_update(self, statement: ast.AST, targets: set[Value], operands: set[Value]) -> None:
        """Follow `+=` and the like."""
        for instance in [each for each in targets if each.kind is Kind.INSTANCE]:
            for name in filter(_IN_PLACE.fullmatch, self._heap.methods(instance)):
                self._objects.invoke(instance, name, statement, [operands])

    def of_new_class(self, definition: ast.ClassDef, metaclasses: set[Value]) -> None:
        """Its bases and its metaclass hear of it, as a registry does, and so do the objects in its body."""
        heap = self._heap
        new = Value(Kind.CLASS, node=definition)
        for base in heap.lineage(definition)[1:]:
            self._run_with(base, "__init_subclass__", new, definition)
        for each in heap.lineage(definition)[1:]:
            for keyword in getattr(each, "keywords", ()):
                metaclasses = metaclasses | heap.values[keyword.value]
        for metaclass in [each for each in metaclasses if each.kind is Kind.CLASS]:
            for name in ("__new__", "__init__", "__call__"):
                self._run_with(metaclass.node, name, new, definition)
        for bindings in heap.files.scopes[definition].bindings.values():
            for member in [value for binding in bindings for value in heap.values[binding]]:
                self._objects.invoke(member, "__set_name__", definition, [{new}, {PLAIN}])

    def _run_with(self, definition: ast.AST | None, name: str, first: Value, node: ast.AST) -> None:
        method = self._heap.methods(Value(Kind.CLASS, node=definition)).get(name)
        if method and method.parameters:
            self._heap.add(self._heap.values, method.parameters[0], [first])
            self._objects.give_rest(method)
            self._objects.enter(method, node)

    def of_unknown_callbacks(self) -> None:
        """A callback that could not be followed may be of any of the project's callback classes."""
        heap = self._heap
        classes = [Value(Kind.CLASS, node=scope.node) for scope in heap.running if scope.is_class]
        classes = [each for each in classes if _is_callback(heap, each._replace(kind=Kind.INSTANCE))]
        for call in [each for each in heap.calls() if last_name(each.func) in libraries.KERAS_LOOPS]:
            given = [value for each in call.keywords if each.arg == "callbacks" for value in heap.values[each.value]]
            if UNKNOWN in heap.within(given):
                self._calls.result(call, set(classes), [], {})

    def of_methods_found_by_name(self) -> None:
        """A method may be called by its name in a string, or on an object that was loaded from a file."""
        heap = self._heap
        names: dict[str, ast.Call] = {}
        for call in heap.calls():
            functions = heap.called(call)
            if any(_LOADS_OBJECTS.fullmatch(each.origin) for each in functions):
                names[last_name(call.func)] = call
            if call.args and any(each.name == "operator.methodcaller" for each in functions):
                names[str(key_of(call.args[0]))] = call
        for name, call in names.items():
            for scope in [each for each in heap.running_with(name) if each.is_class]:
                if method := heap.methods(Value(Kind.CLASS, node=scope.node)).get(name):
                    self._calls.library.defer(method, call, {UNKNOWN})

    def of_attached_hooks(self) -> None:
        """Keras calls a function that was stored on one of its objects, or on a class that is derived from one."""
        heap = self._heap
        for store in list(heap.stores):
            owner = store.owner._replace(kind=Kind.INSTANCE) if store.owner.kind is Kind.CLASS else store.owner
            is_own = owner.kind is Kind.INSTANCE and heap.is_own_field(owner, store.field)
            is_hook = is_called_by("keras.", store.field)
            if (heap.is_keras(owner) and (is_hook or not is_own)) or (owner == UNKNOWN and is_hook):
                self._attach(owner, heap.fields[store.owner].get(store.field, set()), store.node)
        for scope in [each for each in heap.running if each.is_class]:
            instance = Value(Kind.INSTANCE, node=scope.node)
            names = scope.bindings.keys() - heap.methods(instance).keys() if heap.is_keras(instance) else ()
            for binding in [each for name in names if is_called_by("keras.", name) for each in scope.bindings[name]]:
                self._attach(instance, heap.values[binding], binding)

    def _attach(self, owner: Value, values: set[Value], node: ast.AST) -> None:
        for function in [each for each in values if each.kind in (Kind.FUNCTION, Kind.METHOD)]:
            if owner.node:
                self._calls.library.keep(owner, {function})
            for scope in self._heap.entries(function):
                self._calls.library.defer(scope, node, set())


def _is_callback(heap: Heap, instance: Value) -> bool:
    return heap.library_base(instance).startswith("keras.callbacks.")
