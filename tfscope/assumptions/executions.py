"""Judge whether a model may run several steps in each call, for the whole job or only during some of its fits."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfscope.assumptions import eager_mode, keras_calls
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.extent import PYTHON_OPS
from tfscope.collectors.project.scopes import argument_of, last_name
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

_RESTORES = ("set_weights", "load_weights", "restore", "assign")


def for_whole_job(
    analysis: Analysis, compile_call: ast.Call, seen: Sequence[ast.Call], count: int, is_keras_3: bool
) -> Verdict:
    """Judge the argument of `compile`. The callbacks of the fits that were `seen` are known to do without batches."""
    return worst(_whole_job(analysis, compile_call, seen, count, is_keras_3))


def _whole_job(
    analysis: Analysis, compile_call: ast.Call, seen: Sequence[ast.Call], count: int, is_keras_3: bool
) -> Iterator[Verdict]:
    future = analysis.after(compile_call)
    for call in keras_calls.calls_on(analysis, keras_calls.models_of(analysis, compile_call)):
        if call not in future:
            continue
        place = analysis.files.shown(call)
        if not is_keras_3 and last_name(call.func).endswith("_on_batch"):
            yield unsafe(f"this Keras would then fail in {last_name(call.func)} ({place})")
        if is_keras_3 and not keras_calls.divides_limits(analysis, call, count):
            yield unsafe(f"Keras would run past a limit on the steps that {count} does not divide ({place})")
        yield from _of_arguments(analysis, call, is_seen=call in seen)
    yield from (
        _of_hidden_run(analysis, each)
        for each in keras_calls.hidden_runs(analysis, keras_calls.models_of(analysis, compile_call))
    )
    loads = [call for call in analysis.heap.calls() if last_name(call.func) == "load_model" and call in future]
    if loads and is_keras_3:
        yield unsafe(f"a saved model keeps the setting, and {analysis.files.shown(loads[0])} loads one")


def during_fits(analysis: Analysis, compile_call: ast.Call, fits: Sequence[ast.Call]) -> Verdict:
    """Judge a setting that holds only while these fits run, and that is chosen then to divide their limits."""
    models = keras_calls.models_of(analysis, compile_call)
    verdicts = [verdict for fit in fits for verdict in _of_arguments(analysis, fit, is_seen=True)]
    for call in keras_calls.calls_on(analysis, models, {"compile", *libraries.KERAS_LOOPS}):
        in_callback = analysis.files.scope_of[call] in analysis.graph.any_time and call not in (*fits, compile_call)
        if in_callback and (last_name(call.func) == "compile" or keras_calls.limits_of(call)):
            place = analysis.files.shown(call)
            verdicts.append(unsafe(f"a callback calls {last_name(call.func)} with steps of its own ({place})"))
    for node in keras_calls.hidden_runs(analysis, models):
        if isinstance(node, ast.FunctionDef) or analysis.files.scope_of[node] in analysis.graph.any_time:
            verdicts.append(_of_hidden_run(analysis, node))
    # The steps are traced again afterwards, and would then see a change that the original's trace has missed.
    verdicts += eager_mode.changes_to_steps(analysis, compile_call, eager_mode.keras_step(analysis, compile_call))
    return worst(verdicts)


def _of_hidden_run(analysis: Analysis, node: ast.AST) -> Verdict:
    place = analysis.files.shown(node)
    question = f"Does {place} run the model without a limit on its steps, and without callbacks for batches?"
    return unknown(f"{place} may run the model in a way that could not be followed", question)


def _of_arguments(analysis: Analysis, call: ast.Call, is_seen: bool) -> Iterator[Verdict]:
    place = analysis.files.shown(call)
    of_callbacks = keras_calls.no_callback_needs_batches(analysis, call)
    is_all_seen = is_seen and analysis.graph.times_reached(call) == 1
    if of_callbacks.is_unsafe or not is_all_seen or keras_calls.callbacks_may_change(analysis, call):
        yield of_callbacks
    if keras_calls.may_hide_limits(analysis, call):
        question = f"Is the call at {place} always given the limits and callbacks that it has now?"
        yield unknown(f"the call at {place} takes arguments from elsewhere", question)
    if last_name(call.func) == "fit":
        yield from _of_input(analysis, call)
        yield from _of_stopping_in_a_step(analysis)
        yield from _of_going_on_after_nan(analysis, call)


def _of_input(analysis: Analysis, fit: ast.Call) -> Iterator[Verdict]:
    """With several steps in each call, the input is read at other times, and `stop_training` less often."""
    heap = analysis.heap
    given = argument_of(fit, 0, "x")
    sources = list(heap.within(heap.values[given])) if given else []
    functions = {scope for each in sources for scope in heap.entries(each) if not scope.name.startswith("on_")}
    functions |= {
        scope for each in sources if each.node for scope in heap.callees.get(each.node, ()) if scope.is_generator
    }
    trained = {maker for each in keras_calls.models_of(analysis, fit) for maker in heap.makers_within(each)} - {None}
    in_step = {value for node in eager_mode.keras_step(analysis, fit).nodes for value in heap.values.get(node, ())}
    variables = {each.node for each in in_step if each.origin == "tensorflow.Variable"}
    for node in analysis.extent(functions=functions).nodes:
        values = heap.values.get(node, ())
        if any((heap.is_keras(each) and each.node in trained) or each.node in variables for each in values):
            place = analysis.files.shown(node)
            reason = f"the input uses the model that is being trained ({place})"
            yield unknown(reason, f"May the code at {place} run a few steps earlier than it does now?")
            return


def _of_stopping_in_a_step(analysis: Analysis) -> Iterator[Verdict]:
    """Python that a graph calls can stop the fit after any step."""
    heap = analysis.heap
    called = [
        each for each, calls in heap.deferred.items() if PYTHON_OPS & {last_name(getattr(c, "func", c)) for c in calls}
    ]
    called += [each for each in heap.running if each.decorators & PYTHON_OPS]
    code = analysis.extent(functions=called)
    for store in (each for each in heap.stores if each.field == "stop_training" and each.node in code):
        place = analysis.files.shown(store.node)
        yield unknown(f"{place} can stop the fit after any step", f"May the fit go on for a few steps after {place}?")


def _of_going_on_after_nan(analysis: Analysis, fit: ast.Call) -> Iterator[Verdict]:
    """TerminateOnNaN would stop the fit a few steps later. That matters to a job which then restores its weights."""
    if not any("TerminateOnNaN" in each.name for each in keras_calls.callbacks_of(analysis, fit)):
        return
    future = analysis.after(fit)
    for call in analysis.heap.calls():
        if (
            last_name(call.func) in _RESTORES
            and call in future
            and any(each in analysis.after(call) for each in _fits(analysis))
        ):
            place = analysis.files.shown(call)
            reason = f"the job may go on from {place} after TerminateOnNaN, which would then stop a few steps later"
            yield unknown(reason, "Does it not matter how many steps a fit takes after its loss has become NaN?")


def _fits(analysis: Analysis) -> list[ast.Call]:
    return [call for call in analysis.heap.calls() if last_name(call.func) == "fit"]
