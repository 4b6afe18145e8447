"""Find the places in the project that can later change the Python state which some code reads."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfscope.collectors.project import libraries
from tfscope.collectors.project.extent import Extent, sets_up_own_object
from tfscope.collectors.project.heap import Heap, Store
from tfscope.collectors.project.objects import key_of
from tfscope.collectors.project.order import Future
from tfscope.collectors.project.reads import FORM, SETTINGS, has_items, loads, reads_of, uses, with_nested
from tfscope.collectors.project.scopes import Scope, last_name, root_of
from tfscope.collectors.project.touches import later_touches
from tfscope.collectors.project.values import ANY_FIELD, ANY_KEY, GIVEN, PLAIN, UNKNOWN, Kind, Value

# No step reads these, except through a variable that setting them assigns.
_NOT_READ_BY_STEPS = ("stop_training", "history", "optimizer")
_RATES = ("learning_rate", "lr")


class Conflict(NamedTuple):
    """Something that the code reads, and a place that changes it later."""

    read: ast.AST
    store: ast.AST
    field: str
    """An attribute's or a variable's name, or ANY_KEY for a container's items."""
    is_certain: bool
    """False if the object of the read or of the store could not be followed."""
    by_library: bool = False
    """Whether it is the library that reads the field, when `read` is used."""


def conflicts(
    code: Extent, future: Future, objects: dict[ast.AST, set[Value]] | None = None, passed: Iterable[Value] = ()
) -> list[Conflict]:
    """`objects` are used by a library on the code's behalf, each at some node.

    `passed` are the arguments of a tf.function, which looks into arrays and containers anew in each call.
    """
    heap = code.heap
    reads = list(reads_of(code, set(with_nested(heap, passed))))
    for node, values in (objects or {}).items():
        reads += uses(code, node, values)
    later = [store for store in heap.stores if store.node not in code and _is_change(code, store, future)]
    found = list(_rebound_variables(code, future))
    nodes_reading: dict[tuple[Value, str], list[ast.AST]] = {}
    for read in reads:
        nodes_reading.setdefault((read.owner, read.field), []).append(read.node)
    for store in later:
        is_swapped = store.field == "optimizer" and isinstance(store.node, ast.Attribute)  # and not by `compile`
        is_setting = (is_swapped or store.field not in _NOT_READ_BY_STEPS) and not _is_own_field(heap, store)
        for (owner, field), nodes in nodes_reading.items():
            if field == SETTINGS:
                is_certain = _reaches_settings(heap, store, owner) if is_setting else None
            else:
                is_certain = _reaches(heap, store, owner, field)
            if is_certain is not None:
                changed = field if store.field in (ANY_FIELD, ANY_KEY) and field != SETTINGS else store.field
                found += [Conflict(node, store.node, changed, is_certain, field == SETTINGS) for node in nodes]
    found += [Conflict(read, touch, ANY_KEY, False, True) for read, touch in later_touches(code, future, reads)]
    return sorted(set(found), key=lambda each: (not each.is_certain, _position(each.store), _position(each.read)))


def _position(node: ast.AST) -> tuple[int, int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0), getattr(node, "end_col_offset", 0)


def _rebound_variables(code: Extent, future: Future) -> Iterator[Conflict]:
    files = code.files
    for node in loads(code):
        variables: list[tuple[Scope | None, str]] = []
        if isinstance(node, ast.Name) and not code.is_local(node):
            variables = [(files.scope_of[node].owner_of(node.id), node.id)]
        elif isinstance(node, ast.Attribute):
            modules = (each.node for each in code.heap.values[node.value] if each.kind is Kind.MODULE)
            variables = [(files.scopes[module], node.attr) for module in modules if module]
        for owner, name in variables:
            for binding in rebindings(code, owner, name, future) if owner else ():
                yield Conflict(node, binding, name, is_certain=True)
        if isinstance(node, ast.Name) and not code.is_local(node):
            stars = (each for each in files.file_of(node).top.bindings.get("*", ()) if future.follows(each))
            yield from (Conflict(node, each, node.id, is_certain=False) for each in stars)


def rebindings(code: Extent, owner: Scope, name: str, future: Future) -> list[ast.AST]:
    """Return the later assignments to a variable. Another call of its function would have a variable of its own."""
    files = code.files
    bindings = owner.bindings.get(name, [])
    if len(bindings) == 1 and files.scope_of[bindings[0]] is owner and not owner.file.loops_around(bindings[0]):
        return []
    values = code.heap.values
    if all(isinstance(each, ast.alias) and values[each] == values[bindings[0]] != {PLAIN} for each in bindings):
        return []  # the same thing is imported again
    outside = (each for each in bindings if each not in code)
    return [each for each in outside if (future.follows(each) if files.scope_of[each] is owner else each in future)]


def _is_change(code: Extent, store: Store, future: Future) -> bool:
    """Tell whether the store can come later, and can reach an object that is already in use."""
    if store.node not in future or store.owner in (PLAIN, GIVEN) or sets_up_own_object(code.graph, store):
        return False
    heap = code.heap
    value = heap.stores[store]
    is_keras = heap.is_keras(store.owner) or store.owner == UNKNOWN
    if store.field in _RATES and is_keras and not _is_own_field(heap, store):
        return value is not None and any(_is_schedule(heap, each) for each in heap.values[value])
    scope = code.files.scope_of[store.node]
    return future.follows(store.node) or not scope.is_function or not _is_made_in(heap, scope, store)


def _is_schedule(heap: Heap, rate: Value) -> bool:
    """An optimizer keeps a schedule or a function, where it would assign a number to its variable."""
    return rate.kind in (Kind.FUNCTION, Kind.METHOD, Kind.INSTANCE) or (heap.is_keras(rate) and not rate.is_part)


def _is_made_in(heap: Heap, scope: Scope, store: Store) -> bool:
    """Tell whether the store is to an object that the same call has just made, and holds in a local variable."""
    target = getattr(store.node, "target", store.node)
    root = root_of(target.func if isinstance(target, ast.Call) else target)
    if not isinstance(root, ast.Name) or scope.owner_of(root.id) is not scope:
        return False
    bindings = scope.file.reaching(root)
    if any(isinstance(each, ast.arg) for each in bindings):
        return False
    if store.owner.kind is Kind.LIBRARY:
        return store.owner.node is not None and heap.files.scope_of[store.owner.node] is scope
    assigned = [getattr(heap.files.parent(each), "value", None) for each in bindings]
    makers = [heap.values[each.func] if isinstance(each, ast.Call) else set() for each in assigned]
    return all(each == {store.owner._replace(kind=Kind.CLASS)} for each in makers)


def _reaches(heap: Heap, store: Store, owner: Value, field: str) -> bool | None:
    """Return True if the store changes that field of that object, False if it may, and None if it cannot."""
    is_method = owner.kind is Kind.INSTANCE and field in heap.methods(owner)
    if field == FORM:
        return True if store.owner == owner and _changes_form(store.node) else None
    if store.field == ANY_FIELD:
        is_of_library = owner.kind is Kind.LIBRARY and not owner.origin
        return None if is_method or is_of_library else False
    if store.owner == owner == Value(Kind.LIBRARY, owner.package) and store.field == ANY_KEY:
        return False if field == ANY_KEY else None  # a call may have changed the library's own settings
    if _is_same(heap, store.owner, owner):
        if field in (store.field, ANY_KEY) or (has_items(owner) and store.field == ANY_KEY):
            return True
        return False if store.field == ANY_KEY and not is_method else None
    if libraries.is_data(store.owner):
        return False if owner in heap.held.get(store.owner.node, ()) else None
    if _may_stand_for(heap, store.owner, owner) or _may_stand_for(heap, owner, store.owner):
        return False if (field == store.field or ANY_KEY in (field, store.field)) and not is_method else None
    if store.field != field:
        return None
    if UNKNOWN in (store.owner, owner):
        return False
    if heap.is_keras(store.owner) and heap.is_keras(owner):
        return _is_inside(heap, store.owner, owner) or _is_inside(heap, owner, store.owner)
    return None


def _changes_form(store: ast.AST) -> bool:
    """An array keeps its shape when its items are set. A table gains a row or a column when a new label is."""
    if isinstance(store, ast.Subscript):
        is_column = isinstance(store.slice, ast.Constant | ast.JoinedStr) and not isinstance(key_of(store.slice), int)
        return is_column or last_name(store.value) in ("loc", "at")
    if isinstance(store, ast.Call):
        is_in_place = any(each.arg == "inplace" for each in store.keywords)
        return is_in_place or last_name(store.func) in ("resize", "insert", "pop")
    return isinstance(store, ast.Attribute)


def _may_stand_for(heap: Heap, value: Value, other: Value) -> bool:
    """Tell whether what an unknown library gave may be another part of the same object, or an object that it holds."""
    if not (libraries.is_foreign(value) and value.origin) or heap.is_keras(other):
        return False
    return any(
        each == other or (each.node is other.node and libraries.is_foreign(other)) for each in heap.behind(value)
    )


def _is_same(heap: Heap, one: Value, other: Value) -> bool:
    if one.kind in (Kind.CLASS, Kind.INSTANCE) and other.kind in (Kind.CLASS, Kind.INSTANCE):
        is_inherited = one.kind is Kind.CLASS and one.node in heap.lineage(other.node)
        return is_inherited or (one.kind, one.node) == (other.kind, other.node)
    return one == other and one != UNKNOWN


def _is_inside(heap: Heap, whole: Value, other: Value) -> bool | None:
    """Tell whether `whole` is an unnamed part of a model, such as an item of its `layers`, that may be `other`."""
    if not heap.is_vague(whole):
        return None
    return True if other.node in heap.makers_within(whole) else None


def _is_own_field(heap: Heap, store: Store) -> bool:
    """Tell whether the field is one that a class of the project's has, so that no library reads it."""
    if store.owner.kind in (Kind.INSTANCE, Kind.CLASS):
        return heap.is_own_field(store.owner, store.field) and store.field != "trainable"
    if not heap.is_vague(store.owner) or store.field == "trainable":
        return False
    classes = (scope for scope in heap.running if scope.is_class)
    return any(store.field in each.bindings or store.field in each.assigned_attributes for each in classes)


def _reaches_settings(heap: Heap, store: Store, used: Value) -> bool | None:
    """Answer as `_reaches` does, for an object that a library uses."""
    owner = store.owner
    if owner == UNKNOWN or used == UNKNOWN:
        may_be_keras = all(each == UNKNOWN or heap.is_keras(each) for each in (owner, used))
        return False if may_be_keras and store.field != ANY_KEY else None
    if owner.package == "keras" and not owner.origin:  # a class or a module of Keras's is patched
        return False if heap.is_keras(used) else None
    if not heap.is_keras(owner):
        return True if owner.node is used.node and owner.name.startswith(used.name) and not has_items(owner) else None
    if not heap.is_keras(used):
        return None
    is_passed_down = store.field == "trainable" and used.node in heap.makers_within(owner)
    return True if owner.node is used.node or is_passed_down else _is_inside(heap, owner, used)
