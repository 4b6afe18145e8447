"""Note the objects that a call of a library may change."""

from __future__ import annotations

import ast

from tfscope.collectors.project import in_place, libraries
from tfscope.collectors.project.call import Call
from tfscope.collectors.project.heap import Heap, Store
from tfscope.collectors.project.values import ANY_KEY, FITTED, GIVEN, PLAIN, Kind, Value

_LOADS = ("load_weights", "load_own_variables")
# These layers make new tensors or tables from what they load, and a graph would keep the old ones.
_WITH_CONSTANTS = (".Normalization", "Lookup", ".TextVectorization", ".Discretization")


class LibraryChanges:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap

    def note(self, call: Call, owners: set[Value], field: str = ANY_KEY) -> None:
        for owner in owners - {PLAIN, GIVEN}:
            self._heap.stores.setdefault(Store(call.node, owner, field))

    def of_handing_over(self, call: Call, function: Value, given: set[Value]) -> None:
        """A library may be given `items.append`, or `setattr` with its arguments."""
        if function.name == "functools.partial" or libraries.is_container(function.receiver):
            return
        methods = {each for each in given if each.is_part and libraries.is_container(each.receiver)}
        changed = {
            self._heap.instance_behind(each.receiver) for each in methods if libraries.changes_container(each.last)
        }
        if any(each.name == "builtins.setattr" or libraries.CHANGES_ARGUMENT.fullmatch(each.name) for each in given):
            changed |= {each for each in given if each.node}
        self.note(call, changed)
        if changed and not self._heap.calls_at_once(call.node, function):
            self._heap.deferred_changes.add(call.node)

    def of_call(self, call: Call, function: Value) -> None:
        """A call whose result is not used is there to change something, unless it is known not to."""
        heap = self._heap
        is_statement = self._is_for_effect(call.node)
        targets = call.keywords.keys() & {*in_place.OUTPUT_KEYWORDS, "namespace", "file"}
        self.note(call, self._heap.with_items(set().union(*(call.keywords[each] for each in targets))))
        for position in in_place.overwritten(function, len(call.positional), call.keywords):
            self.note(call, call.positional[position])
        if libraries.CHANGES_ARGUMENT.fullmatch(function.name):
            self.note(call, call.first)
        elif is_statement and "file" not in targets and libraries.may_change_arguments(function):
            self.note(call, set(filter(_can_be_changed, call.given)))
            if not function.origin and libraries.has_settings(function):
                self.note(call, {Value(Kind.LIBRARY, function.package)})
        if not function.origin and libraries.is_foreign(function):
            self._of_module(call, function, is_statement)
        if not function.is_part or function.package == "tensorflow" or libraries.is_generator(function):
            return
        owner = heap.instance_behind(function.receiver)
        if not libraries.is_keras(function):
            if libraries.changes_its_object(function, is_statement) or "inplace" in call.keywords:
                self.note(call, {owner})
        elif function.last == "compile":
            self.note(call, {owner}, "optimizer")
        elif function.last in libraries.KERAS_LOOPS:
            heap.add(heap.named, FITTED, [owner])
        elif function.last in libraries.RESTRUCTURES or self._starts_anew(call, function):
            self.note(call, {function.receiver}, function.last)
        elif self._loads_constants(function, owner) or (is_statement and self._may_change_settings(function)):
            self.note(call, {owner})

    def _loads_constants(self, method: Value, owner: Value) -> bool:
        return method.last in _LOADS and any(
            each.origin.endswith(_WITH_CONSTANTS) for each in self._heap.within([owner])
        )

    def _may_change_settings(self, method: Value) -> bool:
        return libraries.may_change_settings(method) and not self._heap.running_with(method.last)

    def _is_for_effect(self, node: ast.AST) -> bool:
        """Tell whether the result is thrown away, as it is in `ready and items.sort()`."""
        parent = self._heap.files.parent(node)
        if isinstance(parent, ast.Assign):
            return all(getattr(each, "id", None) == "_" for each in parent.targets)
        is_last = isinstance(parent, ast.BoolOp) and node is parent.values[-1]
        is_branch = isinstance(parent, ast.IfExp) and node is not parent.test
        if is_last or is_branch or node is getattr(parent, "elt", None):
            return self._is_for_effect(parent)
        return isinstance(parent, ast.Expr)

    def _starts_anew(self, call: Call, method: Value) -> bool:
        """Tell whether it calls a Keras object's constructor again, or gives a layer a weight or a lasting loss."""
        if method.last in ("__init__", "add_weight"):
            return self._heap.files.scope_of[call.node].name not in libraries.CONSTRUCTORS
        return method.last == "add_loss" and any(each.kind in (Kind.FUNCTION, Kind.METHOD) for each in call.given)

    def _of_module(self, call: Call, function: Value, is_statement: bool) -> None:
        """A module has objects of its own, such as `os.environ` and absl's `FLAGS`."""
        if function.last in libraries.CHANGES_ITEMS and "." in function.receiver.name:
            self.note(call, {function.receiver})
        elif is_statement and function.last.isupper():
            self.note(call, {function})


def _can_be_changed(value: Value) -> bool:
    is_foreign_object = libraries.is_foreign(value) and bool(value.origin)
    return libraries.is_data(value) or libraries.is_container(value) or is_foreign_object
