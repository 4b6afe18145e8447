"""Judge whether a model's frozen layers give the same for an example throughout a fit."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfscope.assumptions import batch_mixing, eager_mode, keras_calls
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import last_name
from tfscope.collectors.project.values import Kind
from tfscope.recording.verdicts import Verdict, unknown, worst

_CHANGES_WEIGHTS = ("set_weights", "load_weights", "restore", "assign", "set_value", "batch_set_value", "scatter_")
_TRAINS = ("compile", "fit", "train_on_batch", "apply_gradients", "apply", "minimize")


def features_may_be_kept(analysis: Analysis, fit: ast.Call) -> Verdict:
    """The edit itself sees whether the layers draw at random or keep a state."""
    models = keras_calls.models_of(analysis, fit)
    verdicts = [keras_calls.is_keras_own(analysis, fit), *_of_weights(analysis, fit)]
    verdicts += batch_mixing.of_layers(analysis, fit)
    if any(each.kind is Kind.INSTANCE for each in models):
        place = analysis.files.shown(fit)
        question = f"Do the steps of the model at {place} call it on their batch alone, as Keras's own do?"
        verdicts.append(unknown(f"the model at {place} is of a class of the project's", question))
    # The steps are traced again afterwards, and would then see a change that the original's trace has missed.
    for compiled in keras_calls.calls_on(analysis, models, {"compile"}):
        verdicts += eager_mode.changes_to_steps(analysis, compiled, eager_mode.keras_step(analysis, compiled))
    return worst(verdicts)


def _of_weights(analysis: Analysis, fit: ast.Call) -> Iterator[Verdict]:
    """During a fit, only a callback or the input's own code can change a frozen weight."""
    heap = analysis.heap
    files = analysis.files
    question = f"Do the frozen weights stay the same during the fit at {files.shown(fit)}?"
    if keras_calls.may_hide_limits(analysis, fit):
        yield unknown(f"the fit at {files.shown(fit)} takes arguments from elsewhere", question)
    for callback in keras_calls.callbacks_of(analysis, fit):
        base = heap.library_base(callback) if callback.kind is Kind.INSTANCE else callback.origin
        if not base.startswith("keras.callbacks."):
            yield unknown(f"a callback at {files.shown(fit)} could not be followed", question)
    for call in heap.calls():
        name = last_name(call.func)
        is_change = name in _TRAINS or name.startswith(_CHANGES_WEIGHTS) or heap.is_unfollowed(call)
        if is_change and call is not fit and files.scope_of[call] in analysis.graph.any_time:
            yield unknown(f"{files.shown(call)} may change a frozen weight during the fit", question)
