"""Find what some code does besides working out its result."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from tfscope.collectors.project import disk, libraries
from tfscope.collectors.project.constants import origins
from tfscope.collectors.project.extent import Extent, sets_up_own_object
from tfscope.collectors.project.scopes import bound_name, dotted, end_of, last_name, start_of
from tfscope.collectors.project.values import GIVEN, Kind, Value


class Does(Enum):
    DRAW = auto()
    """It draws at random in Python, or reads a clock."""
    DRAW_IN_GRAPH = auto()
    STORE = auto()
    """It changes an object or a variable that outlives the call."""
    SHARE = auto()
    """It uses an object that all its calls have in common, in a way that two at once may not bear."""
    OUTPUT = auto()
    """It prints or logs."""
    WRITE_FILE = auto()
    READ_FILE = auto()
    READ_WEIGHTS = auto()
    """It uses a model or a tf.Variable."""
    READ_PROGRESS = auto()
    """It reads what changes by itself, such as a fit's history or whether a thread has ended."""
    LEAVE_GRAPH = auto()
    """It needs a tensor's value in Python, or catches an error."""
    CHECK = auto()
    """It runs an op that raises an error on bad values."""
    UNKNOWN = auto()


class Effect(NamedTuple):
    does: Does
    node: ast.AST
    what: str
    """It follows the subject in a sentence: `calls rng.normal`."""
    is_certain: bool = True
    """It is not where the code belongs to one of several models that the job chooses among."""


_VALUE_METHODS = ("numpy", "item", "tolist")
_CHECKS = ("tensorflow.debugging.", "tensorflow.Assert", "tensorflow.assert_", "tensorflow.check_numerics")
_VARIABLES = ("tensorflow.Variable", "tensorflow.lookup.experimental.")
_STATELESS_LAYERS = ("keras.layers.Rescaling", "keras.layers.Resizing", "keras.preprocessing.", "keras.utils.")


def effects_of(code: Extent) -> list[Effect]:
    found = [effect for call in code.calls for effect in _of_call(code, call)]
    found += _stores(code)
    for node in code.nodes:
        if isinstance(node, ast.ExceptHandler):
            found.append(Effect(Does.LEAVE_GRAPH, node, "catches an error"))
        elif isinstance(node, ast.Assert) and GIVEN in code.heap.values[node.test]:
            found.append(Effect(Does.CHECK, node, "has an assertion"))
        elif isinstance(node, ast.Attribute) and _is_progress_of_fit(code, node):
            found.append(Effect(Does.READ_PROGRESS, node, f"reads {dotted(node)}, which Keras changes as it trains"))
        elif isinstance(node, ast.Name | ast.Attribute) and _changes_by_itself(code, node):
            found.append(Effect(Does.READ_PROGRESS, node, f"reads {dotted(node)}, which can change at any time"))
        elif isinstance(node, ast.Name | ast.Attribute) and any(_has_weights(code, v) for v in code.heap.values[node]):
            found.append(Effect(Does.READ_WEIGHTS, node, f"uses {dotted(node)}"))
    return [each._replace(is_certain=not _is_in_a_choice_of_model(code, each.node)) for each in found]


def _is_in_a_choice_of_model(code: Extent, node: ast.AST) -> bool:
    scope = code.files.scope_of[node]
    if not (scope.is_method and scope.parameters):
        return False
    layers = [each for each in code.heap.values[scope.parameters[0]] if code.heap.is_keras(each)]
    makers = [maker for each in layers for maker in code.graph.makers(each)]
    return bool(makers) and all(map(code.graph.is_one_of_several_branches, makers))


def _is_progress_of_fit(code: Extent, node: ast.Attribute) -> bool:
    values = code.heap.values
    if node.attr in ("history", "stop_training") and any(map(code.heap.is_keras, values[node.value])):
        return any(map(libraries.is_keras, values[node]))
    return any(each.origin.startswith("keras.callbacks.") and each.is_part for each in values[node])


def _changes_by_itself(code: Extent, node: ast.Name | ast.Attribute) -> bool:
    heap = code.heap
    if any(isinstance(each, ast.Call) and _is_weak(code, each) for each in origins(heap, node)):
        return True
    if not isinstance(node, ast.Attribute):
        return False
    owners = [each for each in heap.values[node.value] if not code.makes(each)]
    makers = [each.node for each in owners if libraries.is_container(each) and isinstance(each.node, ast.Call)]
    # A progress bar is followed as the list that it goes through.
    owners += [function._replace(name=f"{function.name}()") for call in makers for function in heap.called(call)]
    return any(libraries.changes_by_itself(each, node.attr) for each in owners)


def _is_weak(code: Extent, call: ast.Call) -> bool:
    return any(each.name.startswith("weakref.Weak") for each in code.heap.called(call))


def _has_weights(code: Extent, value: Value) -> bool:
    if code.makes(value) or value.name.startswith(_STATELESS_LAYERS):
        return False
    base = code.heap.library_base(value)
    return value.origin.startswith(_VARIABLES) or (code.heap.is_keras(value) and not base.startswith("keras.utils."))


def _of_call(code: Extent, call: ast.Call) -> Iterator[Effect]:
    what = f"calls {dotted(call.func)}"
    if last_name(call.func) in _VALUE_METHODS and isinstance(call.func, ast.Attribute):
        if not all(_is_fixed_array(code, each) for each in code.heap.values[call.func.value]):
            yield Effect(Does.LEAVE_GRAPH, call, what)
    elif code.heap.is_unfollowed(call) and call not in code.heap.watched:
        yield Effect(Does.UNKNOWN, call, f"{what}, which could not be followed")
    for function in code.heap.called(call):
        if does := _what_library_does(code, call, function):
            yield Effect(does, call, what)
        elif libraries.is_opaque(function) and not code.makes(function) and not libraries.only_reads_objects(function):
            yield Effect(Does.SHARE, call, what)


def _is_fixed_array(code: Extent, value: Value) -> bool:
    return libraries.is_data(value) and not code.makes(value)


def _what_library_does(code: Extent, call: ast.Call, function: Value) -> Does | None:
    name = function.name
    if libraries.CLOCKS.fullmatch(name) or (
        libraries.draws_in_python(function) and not _is_seeded_here(code, function)
    ):
        return Does.DRAW
    if libraries.draws_in_graph(function):
        return Does.DRAW_IN_GRAPH
    if name in ("builtins.eval", "builtins.exec"):
        return Does.UNKNOWN
    if name == "tensorflow.executing_eagerly":
        return Does.LEAVE_GRAPH
    if name.startswith(_CHECKS):
        return Does.CHECK
    if name in ("builtins.print", "time.sleep") or name.startswith("tensorflow.summary."):
        return Does.OUTPUT
    if disk.written_path(call, function):
        return Does.WRITE_FILE
    if disk.read_path(call, function) or disk.read_by_others(code.heap, call, function):
        return Does.READ_FILE
    given = {value for each in call.args for value in code.heap.values[each]}
    has_tensor = GIVEN in given or any(each.origin == "tensorflow.Variable" for each in given)
    if has_tensor and (name in ("builtins.float", "builtins.int") or libraries.needs_arrays(function)):
        return Does.LEAVE_GRAPH
    if function.package == "keras" and function.last in libraries.KERAS_RUNS | {"get_weights", "set_weights"}:
        return Does.LEAVE_GRAPH
    is_for_effect = isinstance(code.files.parent(call), ast.Expr) and libraries.is_foreign(function)
    return Does.OUTPUT if is_for_effect and function.last != "__init__" and function.package != "warnings" else None


def _is_seeded_here(code: Extent, method: Value) -> bool:
    """A generator that the code makes from a seed of its own gives the same numbers each time."""
    maker = method.node
    is_own = libraries.is_generator(method) and maker in code and isinstance(maker, ast.Call)
    return is_own and isinstance(maker, ast.Call) and bool(maker.args or maker.keywords)


def _stores(code: Extent) -> Iterator[Effect]:
    for node in code.nodes:
        scope = code.files.scope_of[node]
        name = bound_name(node)
        if name and name in scope.declared and scope.owner_of(name) not in code.scopes:
            yield Effect(Does.STORE, node, f"changes {name}")
    for store in code.heap.stores:
        if store.node in code and not code.makes(store.owner) and not sets_up_own_object(code.graph, store):
            target = getattr(store.node, "target", store.node)
            if _is_scratch(code, getattr(target.func, "value", target) if isinstance(target, ast.Call) else target):
                yield Effect(Does.SHARE, store.node, f"keeps a value in {dotted(target)} as it works")
                continue
            what = f"calls {dotted(target.func)}" if isinstance(target, ast.Call) else f"changes {dotted(target)}"
            yield Effect(Does.UNKNOWN if store.owner.kind is Kind.UNKNOWN else Does.STORE, store.node, what)


def _is_scratch(code: Extent, target: ast.AST) -> bool:
    """Tell whether it is an attribute that a method sets anew in each call, before anything reads it."""
    if not isinstance(target, ast.Attribute) or last_name(target.value) != "self":
        return False
    scope = code.files.scope_of[target]
    assignments = (
        each for each in scope.nodes if scope.file.parents[each] is scope.node and isinstance(each, ast.Assign)
    )
    first = next((each for each in assignments if dotted(target) in map(dotted, each.targets)), None)
    if first is None or any(isinstance(each, ast.Subscript) for each in first.targets):
        return False
    after = [each for each in scope.nodes if start_of(each) >= end_of(first)]
    allowed = {*after, *(each for callee in code.graph.called_from(after) for each in callee.nodes)}
    owners = code.heap.values[target.value]
    readers = [each for each in code.graph.readers(target.attr) if _may_be_among(code, each, owners)]
    return all(each in allowed or code.graph.only_constructs(code.files.scope_of[each]) for each in readers)


def _may_be_among(code: Extent, read: ast.AST, owners: set[Value]) -> bool:
    """An attribute of the same name is another if it is read from an object of another of the project's classes."""
    found = code.heap.values[getattr(read, "value", read)]
    return not found or any(each.kind is not Kind.INSTANCE or each in owners for each in found)
