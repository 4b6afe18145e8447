"""Judge whether set-up that a loop repeats may be skipped: that of `fit`, of `compile` and of `load_model`."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from tfscope.assumptions import eager_mode, graphs, keras_calls
from tfscope.assumptions.wording import of_conflict
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants, first_origins
from tfscope.collectors.project.scopes import argument_of, dotted, last_name
from tfscope.collectors.project.state import conflicts
from tfscope.collectors.project.values import UNKNOWN, Value
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

# What a job may do with a model without changing it.
_ONLY_USES = ("predict", "predict_on_batch", "evaluate", "test_on_batch", "summary", "get_weights", "count_params")
_SHAPES = ("input_shape", "output_shape", "name")


def fit_may_be_one_batch(analysis: Analysis, call: ast.Call) -> Verdict:
    """`train_on_batch` prints nothing, and leaves no History behind."""
    return worst(
        [keras_calls.is_keras_own(analysis, call), *_of_history(analysis, call), *_of_printing(analysis, call)]
    )


def _of_history(analysis: Analysis, call: ast.Call) -> Iterator[Verdict]:
    heap = analysis.heap
    makers = {each.node for each in keras_calls.models_of(analysis, call)}
    for node in (node for scope in heap.running for node in scope.nodes if isinstance(node, ast.Attribute)):
        is_of_model = any(heap.is_keras(each) and each.node in makers for each in heap.values[node.value])
        is_of_result = call in first_origins(heap, node.value)
        if (is_of_model and node.attr in ("history", "stop_training")) or (is_of_result and node.attr != "history"):
            yield unsafe(f"{analysis.files.shown(node)} uses {dotted(node)}, which only fit sets")


def _of_printing(analysis: Analysis, call: ast.Call) -> Iterator[Verdict]:
    if constants(analysis.heap, argument_of(call, None, "verbose")) != {0}:
        place = analysis.files.shown(call)
        yield unknown(
            f"the fit at {place} would no longer print", f"Can you do without what the fit at {place} prints?"
        )


def compile_may_be_skipped(analysis: Analysis, call: ast.Call, edited: Collection[int]) -> Verdict:
    """Keras traces its steps again after `compile`, and so sees every change. The edit sees only `trainable`."""
    heap = analysis.heap
    files = analysis.files
    optimizers = first_origins(heap, argument_of(call, 0, "optimizer"))
    made_here = [each for each in ast.walk(call) if isinstance(each, ast.Call)]
    if all(isinstance(each, ast.Constant) or each in made_here for each in optimizers):
        return unsafe(f"{files.shown(call)} starts a new optimizer each time, so compiling once would train otherwise")
    models = keras_calls.models_of(analysis, call)
    future = analysis.after(call)
    verdicts = [keras_calls.is_keras_own(analysis, call)]
    for other in keras_calls.calls_on(analysis, models, {"compile"}):
        is_edited = files.file_of(other) is files.file_of(call) and other.func.end_lineno in edited
        if other is not call and other in future and not is_edited:
            verdicts.append(unsafe(f"{files.shown(other)} compiles the model too"))
    code = eager_mode.keras_step(analysis, call)
    given: dict[ast.AST, set[Value]] = {
        each: heap.values[each] for each in (*call.args, *(keyword.value for keyword in call.keywords))
    }
    changes = conflicts(code, future, {getattr(call.func, "value", call): models, **given})
    changes = [each for each in changes if each.field != "trainable" and each.store is not call]
    verdicts += [of_conflict(files, each, "the step") for each in changes]
    return worst([*verdicts, *graphs.changes_to_tensorflow(code, future, "the step")])


def loaded_model_stays(analysis: Analysis, call: ast.Call) -> Verdict:
    """A model that is kept is the same as one loaded anew only if the job does nothing but run it."""
    heap = analysis.heap
    loaded = {each for each in heap.values[call] if each != UNKNOWN}
    nodes = (node for scope in heap.running for node in scope.nodes if isinstance(node, ast.expr))
    verdicts = [_of_use(analysis, node) for node in nodes if not loaded.isdisjoint(heap.values.get(node, ()))]
    place = analysis.files.shown(call)
    if not loaded:
        return unknown(f"the model that {place} loads could not be followed", f"Is the model from {place} only run?")
    others = {each for values in heap.values.values() for each in values if heap.is_keras(each)}
    for whole in (each for each in others if each.node is not call and call in heap.makers_within(each)):
        verdicts.append(
            unsafe(f"the model from {place} is part of another ({analysis.files.shown(whole.node or call)})")
        )
    return worst(filter(None, verdicts))


def _of_use(analysis: Analysis, node: ast.expr) -> Verdict | None:
    user = analysis.files.parent(node)
    place = analysis.files.shown(node)
    if isinstance(user, ast.Attribute) and user.attr not in (*_ONLY_USES, *_SHAPES):
        return unsafe(f"{place} uses {dotted(user)}, and so may change the model that would be kept")
    call = analysis.files.parent(user) if isinstance(user, ast.keyword) else user
    if not isinstance(call, ast.Call):
        return None
    if call.func is node and any(each.arg is None for each in call.keywords):
        return unsafe(f"{place} may call the model in training mode, which changes it")
    if call.func is node and argument_of(call, 1, "training") is not None:
        is_inference = constants(analysis.heap, argument_of(call, 1, "training")) == {False}
        return None if is_inference else unsafe(f"{place} may call the model in training mode, which changes it")
    functions = [each for each in analysis.heap.called(call) if not libraries.only_looks(each)]
    if call.func is not node and any(last_name(call.func) not in libraries.ADDS_ITEM for _ in functions):
        return unknown(f"{place} hands the loaded model to a library", f"Does {place} leave the model as it is?")
    return None
