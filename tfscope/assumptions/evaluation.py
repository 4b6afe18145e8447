"""Judge changes to what a model reports: the size of its batches in evaluation, and which metrics it has."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfscope.assumptions import batch_mixing, keras_calls
from tfscope.assumptions.wording import of_effects
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.extent import library_entries
from tfscope.collectors.project.scopes import argument_of, dotted, last_name, root_of
from tfscope.collectors.project.values import GIVEN, Kind
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

_LOSSES = {"loss", "val_loss"}
_VERBOSE_POSITION = {"fit": 4, "evaluate": 3}
# These callbacks show or keep every metric.
_REPORTS = ("TensorBoard", "CSVLogger", "ProgbarLogger")
_SIDE_EFFECTS = (Does.STORE, Does.OUTPUT, Does.WRITE_FILE, Does.CHECK)
_CHANGES_VARIABLE = ("assign", "scatter_", "update_state")


def batches_may_be_larger(analysis: Analysis, call: ast.Call) -> Verdict:
    return worst([keras_calls.is_keras_own(analysis, call), *_of_larger_batches(analysis, call)])


def _of_larger_batches(analysis: Analysis, call: ast.Call) -> Iterator[Verdict]:
    heap = analysis.heap
    place = analysis.files.shown(call)
    method = last_name(call.func)
    is_fit = method == "fit"
    if argument_of(call, 13, "validation_steps") if is_fit else keras_calls.limits_of(call):
        yield unsafe(f"the steps at {place} are limited, so larger batches would read more of the data")
    if keras_calls.may_hide_limits(analysis, call):
        yield unknown(f"the call at {place} takes arguments from elsewhere", f"Is {place} given no limit on its steps?")
    data = argument_of(call, 7, "validation_data") if is_fit else argument_of(call, 0, "x")
    if data and any(
        each.origin == "tensorflow.data.Dataset" or each.kind is Kind.INSTANCE for each in heap.values[data]
    ):
        yield unsafe(f"the data at {place} may come in batches of its own")
    yield keras_calls.no_callback_needs_batches(analysis, call)
    yield from batch_mixing.of_run(analysis, call)


def metric_is_unread(analysis: Analysis, compile_call: ast.Call) -> Verdict:
    """Nothing may read any metric but the loss, since its name and its position are only known as the job runs."""
    return worst(_readers_of_metrics(analysis, compile_call))


def metric_only_reports(analysis: Analysis, metric: ast.expr) -> Verdict:
    """The job may rely on what a metric does on the side, or ask its object for the result."""
    heap = analysis.heap
    files = analysis.files
    values = heap.values[metric]
    code = analysis.extent(functions=library_entries(analysis.graph, values, libraries.STEP_METHODS))
    verdicts = list(of_effects(files, effects_of(code), _SIDE_EFFECTS, "the metric"))
    for call in (each for each in code.calls if last_name(each.func).startswith(_CHANGES_VARIABLE)):
        if last_name(root_of(call.func)) not in ("self", "super"):
            verdicts.append(unsafe(f"the metric calls {dotted(call.func)} ({files.shown(call)})"))
    objects = {each for each in values if each.kind is Kind.INSTANCE or heap.is_keras(each)}
    own = {scope for each in objects if each.kind is Kind.INSTANCE for scope in heap.methods(each).values()}
    for node in (node for scope in heap.running if scope not in own for node in scope.nodes):
        if isinstance(node, ast.Attribute) and not objects.isdisjoint(heap.values[node.value]):
            verdicts.append(unsafe(f"{files.shown(node)} may read the metric"))
    return worst(verdicts)


def _readers_of_metrics(analysis: Analysis, compile_call: ast.Call) -> Iterator[Verdict]:
    heap = analysis.heap
    files = analysis.files
    models = keras_calls.models_of(analysis, compile_call)
    for node in (each for name in ("history", "metrics", "metrics_names") for each in analysis.graph.readers(name)):
        user = files.parent(node)
        is_of_loss = isinstance(user, ast.Subscript) and (constants(heap, user.slice) or {None}) <= _LOSSES
        owners = heap.values[getattr(node, "value", node)]
        if not is_of_loss and any(heap.is_keras(each) or libraries.is_data(each) or each == GIVEN for each in owners):
            yield unsafe(f"{files.shown(node)} may read the metric")
    for call in keras_calls.calls_on(analysis, models):
        method = last_name(call.func)
        place = files.shown(call)
        if not (method == "fit" or method.startswith("predict") or isinstance(files.parent(call), ast.Expr)):
            yield unsafe(f"{place} uses what {method} returns, which has the metric")
        callbacks = keras_calls.callbacks_of(analysis, call)
        for each in callbacks:
            monitor = argument_of(each.node, None, "monitor") if isinstance(each.node, ast.Call) else None
            is_own = not each.origin.startswith("keras.callbacks.") or each.origin.endswith("LambdaCallback")
            has_name = isinstance(each.node, ast.Call) and any(map(_has_field, each.node.args))
            if is_own or has_name or (monitor and not (constants(heap, monitor) or {None}) <= _LOSSES):
                yield unsafe(f"a callback at {place} may read the metric")
        is_silent = constants(heap, argument_of(call, _VERBOSE_POSITION.get(method), "verbose")) == {0}
        if method in _VERBOSE_POSITION and (not is_silent or any(each.origin.endswith(_REPORTS) for each in callbacks)):
            yield unknown(
                f"{place} would no longer show the metric", f"Can you do without the metric that {place} shows?"
            )


def _has_field(argument: ast.expr) -> bool:
    """A checkpoint's path may name a metric in braces, and a callback's first argument may be its monitor."""
    return not (isinstance(argument, ast.Constant) and "." in str(argument.value) and "{" not in str(argument.value))
