"""Find the Python state that some code reads."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfscope.collectors.project import libraries
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.objects import field_for, key_of
from tfscope.collectors.project.scopes import root_of
from tfscope.collectors.project.values import ANY_KEY, UNKNOWN, Kind, Value

SETTINGS = "()"
"""The field for all that a library reads of its own object when the object is used."""
FORM = "<form>"
"""The field for the shape and the type of an array or a table."""
_OF_AN_ARRAYS_FORM = ("shape", "ndim", "dtype", "size")
READS_BY_NAME = ("builtins.getattr", "builtins.hasattr")
# These read none of the fields of the object that they are given.
_READS_NO_FIELD = ("builtins.isinstance", "builtins.issubclass", "builtins.type", "builtins.super", "builtins.callable")


class Read(NamedTuple):
    node: ast.AST
    owner: Value
    field: str


def loads(code: Extent) -> Iterator[ast.Name | ast.Attribute | ast.Subscript]:
    for node in code.nodes:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load):
            yield node


def reads_of(code: Extent, passed: set[Value]) -> Iterator[Read]:
    heap = code.heap
    for call, function in code.library_calls():
        if function.name in ("os.getenv", "os.environ.get"):
            yield Read(call, Value(Kind.LIBRARY, "os.environ"), str(key_of(call.args[0])) if call.args else ANY_KEY)
        elif function.name in READS_BY_NAME and len(call.args) > 1:
            owners = (each for each in heap.values[call.args[0]] if not code.makes(each))
            yield from (Read(call, each, str(key_of(call.args[1]))) for each in owners)
    for call in code.calls:  # a function has its code and its defaults
        yield from (Read(call.func, each, ANY_KEY) for each in heap.values[call.func] if each.kind is Kind.FUNCTION)
    decorators = [each for scope in code.scopes for each in getattr(scope.node, "decorator_list", ())]
    for used in (*decorators, *(call.func for call in code.calls)):
        packages = {each.package for each in heap.values[used] if libraries.has_settings(each)}
        yield from (Read(used, Value(Kind.LIBRARY, each), ANY_KEY) for each in packages)
    for node in loads(code):
        root = root_of(node)
        is_local = isinstance(root, ast.Name) and code.is_local(root)
        holders = [heap.values[each.value] for each in ast.walk(node) if isinstance(each, ast.Attribute)]
        is_argument = is_local and all(has_items(value) for values in holders for value in values)
        read_anew = passed if is_argument else set()
        if isinstance(node, ast.Name):
            owner = code.files.scope_of[node].owner_of(node.id)
            if owner is None and UNKNOWN in heap.values[node]:
                yield Read(node, UNKNOWN, node.id)
            elif not is_local and owner and owner.parent is None:
                yield Read(node, Value(Kind.MODULE, node=owner.node), node.id)
        else:
            owners = (each for each in heap.values[node.value] - read_anew if not code.makes(each))
            yield from (Read(node, each, _field_read(node, each)) for each in owners)
        if getattr(code.files.parent(node), "value", None) is not node or not _is_looked_into(code.files.parent(node)):
            yield from uses(code, node, heap.values[node] - read_anew)
            yield from _of_own_objects(code, node)


def _of_own_objects(code: Extent, node: ast.AST) -> Iterator[Read]:
    """A library or an operator may read any field of one of the project's objects, as `dataclasses.asdict` does."""
    heap = code.heap
    user = code.files.parent(node)
    while isinstance(user, ast.keyword | ast.Starred | ast.List | ast.Tuple):
        user = code.files.parent(user)
    if isinstance(user, ast.Call) and user.func is not node:
        is_read = any(each.name not in (*READS_BY_NAME, *_READS_NO_FIELD) for each in heap.called(user))
    else:
        is_test_of_identity = isinstance(user, ast.Compare) and isinstance(user.ops[0], ast.Is | ast.IsNot)
        is_read = isinstance(user, ast.Compare | ast.FormattedValue | ast.Match) and not is_test_of_identity
    for value in heap.with_items(heap.values[node]) if is_read else ():
        if value.kind in (Kind.INSTANCE, Kind.MODULE) and not heap.library_base(value) and not code.makes(value):
            yield Read(node, value, ANY_KEY)


def _field_read(node: ast.Attribute | ast.Subscript, owner: Value) -> str:
    if isinstance(node, ast.Subscript):
        return field_for(owner, key_of(node.slice))
    if libraries.is_data(owner) and node.attr in _OF_AN_ARRAYS_FORM:
        return FORM
    return ANY_KEY if has_items(owner) else node.attr


def with_nested(heap: Heap, values: Iterable[Value]) -> list[Value]:
    """Return the arrays and containers among the values, and those inside them."""
    found = [each for each in values if has_items(each) and not each.is_part]
    for container in found:  # which grows
        inner = heap.get(container, ANY_KEY) | heap.viewed.get(container.node, set())
        found += [each for each in inner if has_items(each) and each not in found]
    return found


def _is_looked_into(parent: ast.AST) -> bool:
    return isinstance(parent, ast.Attribute | ast.Subscript)


def has_items(value: Value) -> bool:
    return libraries.is_container(value) or libraries.is_data(value) or libraries.is_iterator(value)


def uses(code: Extent, node: ast.AST, values: set[Value]) -> Iterator[Read]:
    """Yield what is read when these objects are used as a whole."""
    heap = code.heap
    holders = [each for each in heap.within(values, datasets=False) if each.origin and not has_items(each)]
    given_to_them = [each for holder in holders for each in heap.held.get(holder.node, ()) if has_items(each)]
    for container in with_nested(heap, [*values, *given_to_them]):
        if not code.makes(container):
            yield Read(node, container, ANY_KEY)
    yield from (Read(node, each, ANY_KEY) for each in values if heap.is_own_container(each) and not code.makes(each))
    is_called = getattr(code.files.parent(node), "func", None) is node
    for value in heap.within(values, datasets=False):
        is_object = value.origin and not has_items(value) and not has_items(value.receiver)
        if value == UNKNOWN or (not code.makes(value) and (is_object or heap.library_base(value))):
            yield Read(node, value.receiver if is_called and value.is_part else value, SETTINGS)
