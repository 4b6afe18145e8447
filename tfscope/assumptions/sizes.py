"""Find where the shape of a batch is set by a value that changes.

Each new shape needs a trace, or XLA's compiling, and a larger one needs more memory in every buffer.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants, origins, sources_of
from tfscope.collectors.project.scopes import argument_of, dotted, last_name
from tfscope.collectors.project.values import Kind
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import SAFE, Verdict, unknown

_TAKES_SHAPE = re.compile(
    r"zeros|ones|empty|full|fill|rand|randn|random|normal|uniform|standard_normal|resize|tile|pad\w*"
)
_SIZE_POSITIONS = dict.fromkeys(("batch", "padded_batch", "window"), slice(1))
_SIZE_POSITIONS |= dict.fromkeys(("resize", "resize_with_pad", "resize_with_crop_or_pad", "random_crop"), slice(1, 3))
_DECLARES_SHAPE = ("input_shape", "input_length", "batch_input_shape", "batch_shape")
_DRAWS_SIZE = ("randint", "randrange", "integers", "choice", "poisson", "geometric")


def elements_stay_as_large(analysis: Analysis, place: CallPlace, seen: int) -> Verdict:
    call = analysis.files.call_at(place)
    if call is None:
        return not_found(place)
    if analysis.graph.times_reached(call) <= seen:
        return SAFE
    for node in sources_of(analysis.heap, [call]):
        sizes = (each for each in (*_sizes_in(node), *_sizes_of_elements(node)) if changes(analysis, each))
        if any(len(constants(analysis.heap, each) or ()) != 1 for each in sizes):
            shown = analysis.files.shown(node)
            question = f"Is there memory for several elements at once, whatever size {shown} gives them?"
            return unknown(f"{shown} may make a later dataset with larger elements", question)
    return SAFE


def sequences_keep_their_length(analysis: Analysis, layer: ast.Call) -> Verdict:
    """Keras refuses other lengths if the model's input has a shape. An unrolled layer cannot do without one."""
    heap = analysis.heap
    files = analysis.files
    question = f"Is the layer at {files.shown(layer)} given sequences of one length only?"
    shapes = {call: shape for call in heap.calls() if (shape := _declared_shape(call))}
    for call, shape in shapes.items():
        if _may_hold_none(analysis, shape):
            return unknown(f"{files.shown(call)} may take sequences of any length", question)
    is_in_own_class = any(
        each.kind is Kind.INSTANCE and heap.is_keras(each) and layer in heap.makers_within(each)
        for each in set().union(*heap.values.values())
    )
    if is_in_own_class or all(files.scope_of[each] is not files.scope_of[layer] for each in shapes):
        return unknown(f"the model of the layer at {files.shown(layer)} declares no length", question)
    return SAFE


def _may_hold_none(analysis: Analysis, shape: ast.expr) -> bool:
    pending: list[ast.AST | None] = [shape]
    for node in pending:  # which grows
        parts: list[ast.AST | None] = []
        match node:
            case ast.Constant(None):
                return True
            case ast.Name() | ast.Attribute():
                parts = origins(analysis.heap, node)
            case ast.IfExp(_, one, other) | ast.BinOp(one, _, other):
                parts = [one, other]
            case ast.Tuple(items) | ast.List(items) | ast.BoolOp(_, items):
                parts = [*items]
            case ast.Starred(whole) | ast.Subscript(whole):
                parts = [whole]
        pending += [each for each in parts if each not in pending]
    return False


def _declared_shape(call: ast.Call) -> ast.expr | None:
    if last_name(call.func) in ("Input", "InputLayer") and (shape := argument_of(call, 0, "shape")):
        return shape
    return next((each.value for each in call.keywords if each.arg in _DECLARES_SHAPE), None)


def _sizes_of_elements(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call):
        positions = _SIZE_POSITIONS.get(last_name(node.func), slice(0))
        named = [each.value for each in node.keywords if each.arg in ("batch_size", "image_size", "sequence_length")]
        yield from (name for each in (*node.args[positions], *named) for name in _names_in(each))


def first_varying(analysis: Analysis, arguments: Iterable[ast.AST]) -> ast.AST | None:
    sources = sources_of(analysis.heap, arguments)
    for node in sources:
        if _pads_each_batch(analysis, node) or any(changes(analysis, each) for each in _sizes_in(node)):
            return node
    return None


def _pads_each_batch(analysis: Analysis, node: ast.AST) -> bool:
    """Without a length, each batch is padded to its own longest row."""
    if not (isinstance(node, ast.Call) and last_name(node.func) == "pad_sequences") or argument_of(node, 1, "maxlen"):
        return False
    scope = analysis.files.scope_of[node]
    return bool(scope.is_generator or scope.name in ("__next__", "__getitem__") or scope.file.loops_around(node))


def _sizes_in(node: ast.AST) -> Iterator[ast.AST]:
    """The size of `x[start : start + count]` is set by `count` alone."""
    if isinstance(node, ast.Slice) and node.upper:
        in_lower = {dotted(each) for each in ast.walk(node.lower)} if node.lower else set()
        yield from (each for each in _names_in(node.upper) if dotted(each) not in in_lower)
    if isinstance(node, ast.Call) and _TAKES_SHAPE.fullmatch(last_name(node.func)):
        is_spread = last_name(node.func) in ("rand", "randn")
        shapes = [each for each in node.args if is_spread or isinstance(each, ast.Tuple | ast.List)]
        named = [each.value for each in node.keywords if each.arg in ("size", "shape", "maxlen")]
        yield from (name for each in (*shapes, *named) for name in _names_in(each))


def _names_in(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the names and the random draws that a size is worked out from."""
    is_draw = isinstance(node, ast.Call) and last_name(node.func) in _DRAWS_SIZE
    if is_draw or isinstance(node, ast.Name | ast.Attribute):
        yield node
    elif not (isinstance(node, ast.Call) and last_name(node.func) == "len"):
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _names_in(child)


def changes(analysis: Analysis, size: ast.AST) -> bool:
    """It does if it is a loop's variable, is drawn or chosen anew, or has several sources."""
    pending = [size]
    for name in pending:  # which grows
        sources = origins(analysis.heap, name)
        if len(sources) > 1 or (isinstance(name, ast.Call) and analysis.graph.times_reached(name) > 1):
            return True
        if (source := sources[0]) is None:
            continue
        is_anew = isinstance(source, ast.Call | ast.IfExp) and analysis.graph.times_reached(source) > 1
        is_anew = is_anew and last_name(getattr(source, "func", source)) != "len"
        if is_anew or source is getattr(analysis.files.parent(source), "iter", None):
            return True
        pending += [each for each in _names_in(source) if each not in pending]
    return False
