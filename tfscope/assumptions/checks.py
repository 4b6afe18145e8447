"""Judge whether a job relies on an error that its step raises. XLA drops assertions and checks for bad values."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from tfscope.assumptions import eager_mode, handlers, sizes, untried
from tfscope.assumptions.keras_calls import calls_on, models_of
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import Scope, dotted, last_name
from tfscope.collectors.project.values import GIVEN, Value
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import SAFE, Verdict, unknown, unsafe, worst

# These are raised while the step is traced, so XLA does not drop them.
_STATIC_CHECKS = ("shapes", "rank", "type", "scalar", "integer", "dtype")
_NOT_COMPILED = tuple(
    f"tensorflow.{name}" for name in ("print", "summary.", "py_func", "numpy_function", "strings.", "io.", "sparse.")
)
# XLA has only some of these ops, or has them only for some arguments.
_MAY_NOT_COMPILE = re.compile(
    r"(tensorflow|keras\.ops)\.((image|ragged|signal|raw_ops|lookup|sets|linalg)\..*"
    r"|(math\.)?(unique\w*|bincount|\w*segment_\w+))"
    r"|tensorflow\.(dynamic_partition|edit_distance|histogram_fixed_width|nn\.ctc_\w+|random\.(poisson|gamma))"
)
# These raise an error for a bad index or value, where XLA gives the nearest row, leaves it out, or gives NaN.
_ONLY_XLA_BEARS = re.compile(
    r"(tensorflow|keras\.ops)\.(\w+\.)?(gather\w*|embedding_lookup\w*|take(_along_axis)?|\w*scatter\w*|\w*segment_\w+"
    r"|\w*bincount|confusion_matrix|cholesky|inv|solve|slice(_update)?|floor_?(div|mod)\w*|TensorArray)"
    r"|keras\.layers\.(\w*Embedding|CategoryEncoding)|keras\.metrics\.(\w*IoU|AUC|Precision\w*|Recall\w*)"
)
_OTHER_LAYERS = ("keras_", "transformers.", "tensorflow_hub.", "tensorflow_recommenders.")
_SPARSE_LOSS = re.compile(r"sparse_?(categorical|softmax)_?cross_?entropy", re.IGNORECASE)
_TESTS_FOR_NAN = re.compile(r"is_?(nan|finite)|TerminateOnNaN|nan_to_num")


def none_is_needed(analysis: Analysis, place: CallPlace) -> Verdict:
    """`place` is a call of `compile`, or a tf.function."""
    if call := analysis.files.call_at(place, "compile"):
        return of_compile(analysis, call)
    functions = _compiled_at(analysis, place)
    return of_functions(analysis, functions) if functions else not_found(place)


def indices_stay_in_range(analysis: Analysis, place: CallPlace) -> Verdict:
    """A job may come to rely on XLA's bearing a bad index, in its own code or in one of Keras's layers."""
    heap = analysis.heap
    if call := analysis.files.call_at(place, "compile"):
        code = eager_mode.keras_step(analysis, call)
        named = [*code.nodes, *(each for each in ast.walk(call) if isinstance(each, ast.expr))]
    else:
        code = analysis.extent(functions=_compiled_at(analysis, place), in_graph=True)
        named = code.nodes
    used = list(heap.within({value for node in named for value in heap.values.get(node, ())}, datasets=False))
    lookups: list[ast.AST] = [call for call, each in code.library_calls() if _ONLY_XLA_BEARS.fullmatch(each.name)]
    lookups += [each.node for each in used if each.node and _may_look_up(heap, each)]
    lookups += [each for each in code.nodes if isinstance(each, ast.Subscript) and GIVEN in heap.values[each.slice]]
    if any(_TESTS_FOR_NAN.fullmatch(last_name(each.func)) for each in heap.calls()):
        # XLA gives NaN for a label that is out of range, and the job may skip that batch.
        words = {
            each: str(getattr(each, "value", "") if isinstance(each, ast.Constant) else last_name(each))
            for each in named
        }
        lookups += [node for node, word in words.items() if _SPARSE_LOSS.search(word)]
        lookups += [each.node for each in used if each.node and _SPARSE_LOSS.search(each.origin)]
    return worst(
        unknown(f"without XLA, a value that is out of range fails at {each}", f"Is every value at {each} in range?")
        for each in sorted(set(map(analysis.files.shown, lookups)))
    )


def _may_look_up(heap: Heap, value: Value) -> bool:
    """A layer that was loaded, or that an installed library made, may have an embedding in it."""
    name = heap.library_base(value) or value.origin
    is_unseen = name.endswith(("load_model", "from_config", "model_from_json")) or name.startswith(_OTHER_LAYERS)
    return is_unseen or bool(_ONLY_XLA_BEARS.fullmatch(name))


def shapes_stay_few(analysis: Analysis, place: CallPlace) -> Verdict:
    if call := analysis.files.call_at(place, "compile"):
        given = [each for run in calls_on(analysis, models_of(analysis, call)) for each in run.args[:1]]
    else:
        parameters = [each for scope in _compiled_at(analysis, place) for each in scope.parameters[scope.is_method :]]
        given = [argument for each in parameters for argument in analysis.heap.arguments[each]]
    if (varying := sizes.first_varying(analysis, given)) is None:
        return SAFE
    shown = analysis.files.shown(varying)
    return unknown(f"XLA compiles each shape, and {shown} sets a size that changes", f"Does {shown} give few sizes?")


def _compiled_at(analysis: Analysis, place: CallPlace) -> list[Scope]:
    there = analysis.files.nodes_at(place)
    compiled = eager_mode.compiled_functions(analysis)
    return [scope for scope, maker in compiled.items() if maker in there or scope.node in there[-1:]]


def of_compile(analysis: Analysis, call: ast.Call) -> Verdict:
    runs = calls_on(analysis, models_of(analysis, call))
    has_later_models = analysis.graph.times_reached(call) > 1
    return worst(_reliances(analysis, eager_mode.keras_step(analysis, call), runs, has_later_models))


def of_functions(analysis: Analysis, functions: Sequence[Scope]) -> Verdict:
    code = analysis.extent(functions=functions, in_graph=True)
    return worst(_reliances(analysis, code, [each.nodes[0] for each in functions]))


def _reliances(
    analysis: Analysis, code: Extent, starts: Sequence[ast.AST], has_later_models: bool = False
) -> Iterator[Verdict]:
    files = analysis.files
    for effect in effects_of(code):
        if effect.does is Does.CHECK and not effect.what.endswith(_STATIC_CHECKS):
            yield unsafe(f"the step {effect.what} ({files.shown(effect.node)}), which XLA drops")
    for call, function in code.library_calls():
        if function.name.startswith(_NOT_COMPILED):  # it may be in a branch that the job has not taken yet
            yield unsafe(f"the step calls {dotted(call.func)} ({files.shown(call)}), which XLA cannot compile")
    yield from _untried_ops(code, has_later_models)
    for call in analysis.heap.calls():
        if last_name(call.func) == "enable_check_numerics":
            yield unsafe(f"{files.shown(call)} turns on checks that XLA drops")
    for handler, errors in handlers.around_step(analysis, starts):
        place = files.shown(handler)
        reason = f"{place} catches errors of the step, and XLA raises fewer"
        if any(each.name.startswith("tensorflow.errors.") for each in errors):
            yield unsafe(reason)
        yield unknown(reason, f"Does the job do without {place} catching bad values or indices in a step?")


def _untried_ops(code: Extent, has_later_models: bool) -> Iterator[Verdict]:
    nodes = untried.nodes_of(code, is_all=has_later_models)
    for call, function in code.library_calls():
        if call in nodes and _MAY_NOT_COMPILE.fullmatch(function.name):
            place = code.files.shown(call)
            reason = f"the step may call {dotted(call.func)} later ({place})"
            yield unknown(reason, f"Can XLA compile the call at {place}?")
