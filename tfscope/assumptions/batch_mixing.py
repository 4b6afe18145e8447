"""Find what can make a model's results depend on which examples share a batch."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tfscope.assumptions import eager_mode, keras_calls
from tfscope.assumptions.boundaries import makes_mask
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants
from tfscope.collectors.project.extent import library_entries
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import argument_of, dotted, last_name
from tfscope.collectors.project.values import GIVEN, SYMBOLIC
from tfscope.recording.verdicts import Verdict, unknown

_ELEMENTWISE = re.compile(
    r"abs|add|cast|clip\w*value|clip|cos|divide|\w*elu\d?|exp|identity|log(1p)?|m(ax|in)imum|multiply|pow|r?sqrt"
    r"|sigmoid|silu|sin|soft(plus|sign)|square|subtract|swish|tanh|where|(ones|zeros)_like|embedding_lookup"
)
_SETTINGS = ("epsilon", "floatx", "image_data_format", "backend", "executing_eagerly")
# These work along the last axis, unless they are given another.
_ALONG_LAST_AXIS = ("softmax", "log_softmax")
_ALONG_AN_AXIS = re.compile(
    r"reduce_\w+|sum|mean|max|min|arg(max|min)|concat(enate)?|stack|expand_dims|squeeze|\w*norm\w*"
)
# With these arguments, or with a mask, a batch's loss is not the mean over its examples.
_WEIGHING_ARGUMENTS = ("activity_regularizer", "reduction", "ignore_class")


def of_run(analysis: Analysis, run: ast.Call) -> Iterator[Verdict]:
    """Judge a call of `fit`, `evaluate` or `predict`."""
    return _of_model(analysis, run, has_loss=last_name(run.func) != "predict")


def of_layers(analysis: Analysis, run: ast.Call) -> Iterator[Verdict]:
    """Judge the model's layers alone, without its loss and its metrics."""
    return _of_model(analysis, run, has_loss=False)


def _of_model(analysis: Analysis, run: ast.Call, has_loss: bool) -> Iterator[Verdict]:
    heap = analysis.heap
    models = keras_calls.models_of(analysis, run)
    compiles = keras_calls.calls_on(analysis, models, {"compile"})
    arguments = [each for call in compiles for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    given = {value for each in arguments for value in heap.values[each]}
    functions = set(library_entries(analysis.graph, models, ("call", "predict_step")))
    layers = analysis.extent(functions=functions - set(library_entries(analysis.graph, given, libraries.STEP_METHODS)))
    makers = {maker for each in (*models, *given) for maker in heap.makers_within(each)}
    found = [each for each in layers.nodes if _may_mix_rows(heap, each)]
    for call in heap.calls():
        is_symbolic = any(SYMBOLIC in heap.values[each] for each in call.args)
        is_in_model = call in layers or is_symbolic
        is_training = is_in_model and constants(heap, argument_of(call, None, "training")) == {True}
        is_across = is_symbolic and _ALONG_AN_AXIS.fullmatch(last_name(call.func)) and _is_op_across_rows(heap, call)
        if is_training or is_across or (has_loss and call in makers and _weighs_by_batch(heap, call)):
            found.append(call)
    for compiled in compiles if has_loss else ():
        found += [each.node for each in eager_mode.keras_step(analysis, compiled).scopes - layers.scopes]
    for node in sorted(found, key=analysis.files.shown):
        place = analysis.files.shown(node)
        name = getattr(node, "name", None) or dotted(getattr(node, "func", node))
        yield unknown(
            f"{name} ({place}) is run on each batch, and may work across its examples",
            f"Does {place} give the same whichever examples share a batch?",
        )


def _weighs_by_batch(heap: Heap, call: ast.Call) -> bool:
    is_given = any(each.arg in _WEIGHING_ARGUMENTS for each in call.keywords)
    return is_given or makes_mask(heap, call) or last_name(call.func) == "ActivityRegularization"


def _may_mix_rows(heap: Heap, node: ast.AST) -> bool:
    match node:
        case ast.Call():
            functions = heap.called(node)
            is_op = any(not libraries.is_keras(each) and not libraries.only_looks(each) for each in functions)
            is_unknown = heap.is_unfollowed(node) or last_name(node.func) == "add_loss"
            return is_unknown or (is_op and last_name(node.func) != "super" and not _keeps_to_rows(node))
        case ast.BinOp(_, ast.MatMult()):
            return True
        case ast.Subscript(whole, ast.Tuple([first, *_]) | (ast.Slice() as first)) if GIVEN in heap.values[whole]:
            return ast.unparse(first) not in (":", "...")
    return False


def _is_op_across_rows(heap: Heap, call: ast.Call) -> bool:
    """A layer's function, such as `layers.concatenate`, works along the last axis unless it is given another."""
    return not (_keeps_to_rows(call) or all(".layers." in each.name for each in heap.called(call)))


def _keeps_to_rows(op: ast.Call) -> bool:
    name = last_name(op.func)
    axis = argument_of(op, 1, "axis")
    if _ELEMENTWISE.fullmatch(name) or name in _SETTINGS or (name in _ALONG_LAST_AXIS and axis is None):
        return True
    takes_axis = name in _ALONG_LAST_AXIS or _ALONG_AN_AXIS.fullmatch(name)
    return bool(takes_axis and axis and re.fullmatch(r"-1|[1-9]", ast.unparse(axis)))
