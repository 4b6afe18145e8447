"""Judge the parts of a step that a trial may not have traced, because the job comes to them only later.

Such code has to be shown to work in a graph. It does if it hands its tensors to nothing but TensorFlow and Keras.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tfscope.collectors.project import libraries
from tfscope.collectors.project.constants import first_origins
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.scopes import last_name, opens_tape
from tfscope.collectors.project.values import GIVEN, PLAIN, UNKNOWN, Kind, Value
from tfscope.recording.verdicts import Verdict, unknown

# In a graph, the shape of what these give is not known.
_PICKS_ROWS = re.compile(r"(tensorflow|keras\.ops)\.(boolean_mask|unique\w*|nonzero|dynamic_partition)")
# The others here cannot be used in a graph at all.
_NOT_STATIC = re.compile(
    rf"{_PICKS_ROWS.pattern}|(tensorflow|keras\.ops)\.(Variable|get_static_value)"
    r"|keras\.(backend\.(get_value|set_value|eval)|ops\.convert_to_numpy|utils\.(to_categorical|pad_sequences))"
)
# These only count, keep or pass on what they are given.
_TAKES_TENSORS = re.compile(
    r"(tensorflow|keras|functools|itertools|operator|typing|collections)\..*"
    r"|builtins\.(len|zip|enumerate|reversed|isinstance|type|getattr|hasattr|super|abs|dict|map|slice)"
)
# These go through a list of tensors, but not through a tensor.
_TAKES_LISTS = ("builtins.sum", "builtins.list", "builtins.tuple")


def nodes_of(code: Extent, is_all: bool = False) -> set[ast.AST]:
    """A trial has traced the training step in its first branches, with the first of the functions that it may call."""
    if is_all:
        return set(code.nodes)
    nodes = [part for each in code.nodes for branch in _branches(code, each) for part in ast.walk(branch)]
    scopes = [each for each in code.scopes if each.name in ("test_step", "predict_step")]
    for call in code.calls:
        scopes += callees if len(callees := code.heap.callees.get(call, ())) > 1 else ()
    nodes += [node for scope in scopes for node in scope.nodes]
    return {*nodes, *(node for scope in code.graph.called_from(nodes) for node in scope.nodes)}


def _branches(code: Extent, node: ast.AST) -> list[ast.AST]:
    """Both branches of a test on a tensor are traced at once."""
    match node:
        case ast.If(test, body, other) if not _is_on_tensor(code, test):
            block = code.files.file_of(node).block_of(node)
            can_leave = any(isinstance(each, ast.Return | ast.Continue) for each in ast.walk(node))
            return [*body, *other, *(block[block.index(node) + 1 :] if can_leave else ())]
        case ast.IfExp(test, one, other) if not _is_on_tensor(code, test):
            return [one, other]
        case ast.BoolOp(_, [_, *rest]):
            return [*rest]
    return []


def of_graph(code: Extent, subject: str, is_all: bool) -> Iterator[Verdict]:
    """With `is_all`, the job may later run any of the code in a way that no trial has."""
    untried = nodes_of(code, is_all)
    for node in code.nodes:
        if node in untried and code.files.scope_of[node].name not in libraries.CONSTRUCTORS and _may_fail(code, node):
            place = code.files.shown(node)
            reason = f"{subject} may come to {place} only later, and that may not work in a graph"
            yield unknown(reason, f"Does the code at {place} work inside a tf.function?")
    yield from _of_weights_in_branches(code, subject)
    yield from _of_shapes_that_data_decides(code, subject)


def _of_weights_in_branches(code: Extent, subject: str) -> Iterator[Verdict]:
    """The weights in a branch that is not taken get no gradient eagerly, and zeros in a graph, which Adam acts on."""
    heap = code.heap
    for branch in (each for each in code.nodes if isinstance(each, ast.If | ast.IfExp)):
        is_under_tape = any(map(opens_tape, code.files.file_of(branch).ancestors(branch)))
        is_forward = is_under_tape or not any(map(opens_tape, code.files.scope_of[branch].nodes))
        if is_forward and _is_on_tensor(code, branch.test):
            own = set(ast.walk(branch)) - set(ast.walk(branch.test))
            calls = Extent(code.graph, own).calls
            if any(heap.is_keras(each) and not each.is_part for call in calls for each in heap.values[call.func]):
                place = code.files.shown(branch)
                reason = f"{subject} runs a layer only if a tensor says so ({place}), and a graph would always train it"
                yield unknown(reason, f"Does {place} take the same branch in every step?")


def _of_shapes_that_data_decides(code: Extent, subject: str) -> Iterator[Verdict]:
    """Eager code knows every shape, even that of the rows which a mask has picked."""
    ops = [call for call, function in code.library_calls() if _PICKS_ROWS.fullmatch(function.name)]
    for node in (each for each in code.nodes if isinstance(each, ast.Attribute) and each.attr in ("shape", "ndim")):
        earlier = [each for each in ops if code.files.scope_of[each] is code.files.scope_of[node]]
        if any(each.lineno <= node.lineno for each in earlier) and _may_be_tensor(code, node.value):
            place = code.files.shown(node)
            reason = f"{subject} reads a shape that may depend on the data ({place}), which a graph does not know"
            yield unknown(reason, f"Is the shape that {place} reads the same in every step?")


def _may_fail(code: Extent, node: ast.AST) -> bool:
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Assert(test):
            return _is_on_tensor(code, test)
        case ast.For(_, items) | ast.comprehension(_, items):
            return _may_be_tensor(code, items) and not _is_list(code, items)
        case ast.Subscript(whole, index):
            return _may_be_tensor(code, index) or (_is_array(code, whole) and _has_tensor(code, index))
        case ast.Call():
            return any(_needs_values(code, node, each) for each in code.heap.called(node))
    return False


def _needs_values(code: Extent, call: ast.Call, function: Value) -> bool:
    if _NOT_STATIC.fullmatch(function.name) or libraries.has_settings(function):  # which may also draw
        return True
    if _TAKES_TENSORS.fullmatch(function.name) or libraries.is_container(function.receiver):
        return False
    arguments = (*call.args, *(each.value for each in call.keywords))
    if function.name in _TAKES_LISTS:
        return any(_may_be_tensor(code, each) and not _is_list(code, each) for each in arguments)
    given = code.heap.with_items({value for each in arguments for value in code.heap.values[each]})
    is_numpy = libraries.needs_arrays(function)  # which may be given one of a layer's weights
    return any(_is_tensor(code, each) or (is_numpy and libraries.is_keras(each)) for each in given)


def _is_on_tensor(code: Extent, test: ast.expr) -> bool:
    """Keras passes `training` as a truth value, and whether something is None or a key is known as it is traced."""
    match test:
        case ast.BoolOp(_, parts):
            return any(_is_on_tensor(code, each) for each in parts)
        case ast.UnaryOp(ast.Not(), inner):
            return _is_on_tensor(code, inner)
        case ast.Compare(_, [ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()]):
            return False
        case ast.Compare(left, _, right):
            return any(_may_be_tensor(code, each) for each in (left, *right))
    return _may_be_tensor(code, test) and last_name(test) != "training" and not _is_list(code, test)


def _is_list(code: Extent, node: ast.AST) -> bool:
    is_of_gradients = any(each.last == "gradient" for call in _makers(code, node) for each in code.heap.called(call))
    return is_of_gradients or last_name(node).endswith(("variables", "weights", "losses"))


def _makers(code: Extent, node: ast.AST) -> list[ast.Call]:
    return [each for each in first_origins(code.heap, node) if isinstance(each, ast.Call)]


def _is_array(code: Extent, node: ast.AST) -> bool:
    return any(libraries.is_data(each) and each != GIVEN for each in code.heap.values[node])


def _has_tensor(code: Extent, node: ast.AST) -> bool:
    return any(_may_be_tensor(code, each) for each in ast.walk(node) if isinstance(each, ast.Name))


def _may_be_tensor(code: Extent, node: ast.AST) -> bool:
    return any(_is_tensor(code, each) for each in code.heap.values.get(node, ()))


def _is_tensor(code: Extent, value: Value) -> bool:
    """Whatever a library gives inside the step may be one, unless it is a number, an array or a container."""
    if value in (GIVEN, UNKNOWN) or value.origin == "tensorflow.Variable":
        return True
    is_known = (
        value == PLAIN or libraries.is_data(value) or value.package == "builtins" or libraries.is_container(value)
    )
    return value.kind is Kind.LIBRARY and code.makes(value) and not is_known
