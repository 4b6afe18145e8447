"""Judge whether the variables and tables that a stage's graph reads keep their values."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfscope.assumptions.stages import traced_by
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.scopes import last_name
from tfscope.collectors.project.values import ANY_KEY, Value
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

_VARIABLES = ("tensorflow.Variable", "tensorflow.lookup.")
_ASSIGNING = ("assign", "scatter_", "insert", "remove", "erase")
# These may change any variable that they are given.
_TAKING_OVER = ("apply_gradients", "apply", "minimize", "set_value", "batch_set_value", "Checkpoint", "gradient")


def stay_the_same(analysis: Analysis, place: CallPlace) -> Verdict:
    call = analysis.files.call_at(place)
    return worst(_changes(analysis, call)) if call else not_found(place)


def _changes(analysis: Analysis, stage: ast.Call) -> Iterator[Verdict]:
    heap = analysis.heap
    code = traced_by(analysis, stage)
    used = {value for node in code.nodes for value in heap.values.get(node, ())}
    variables = {value.node for value in used if value.origin.startswith(_VARIABLES)}
    name = f"the stage at {analysis.files.shown(stage)}"
    question = f"Do the variables that {name} reads stay the same during training?"
    has_others = any(map(heap.is_keras, used))
    if has_others or not variables or any(each.does is Does.UNKNOWN for each in effects_of(code)):
        yield unknown(f"{name} reads a model's variables, or others that could not be followed", question)

    def has_variable(values: set[Value]) -> bool:
        return any(each.node in variables for each in heap.within(values, datasets=False))

    models = [owner for owner in list(heap.fields) if heap.is_keras(owner) and not _is_callback(analysis, owner)]
    if has_variable({each for model in models for each in heap.get(model, ANY_KEY)}):
        yield unknown(f"{name} reads a variable that a model holds", question)
    future = analysis.after(stage)
    for call in heap.calls():
        method = last_name(call.func)
        place = analysis.files.shown(call)
        given = set().union(*(heap.values[each] for each in (*call.args, *(each.value for each in call.keywords))))
        if method.startswith(_ASSIGNING) and call in future:
            receivers = heap.values[getattr(call.func, "value", call)]
            if has_variable({each for each in receivers | given if not libraries.is_container(each)}):
                yield unsafe(f"{name} reads a variable, which {place} assigns later")
            elif any(heap.is_vague(each) and not heap.is_keras(each) for each in receivers):
                yield unknown(f"{place} assigns a variable that {name} may read", question)
        elif method in _TAKING_OVER and has_variable(given):
            yield unknown(f"{place} may change a variable that {name} reads", question)
    for node in (node for scope in heap.running for node in scope.nodes if isinstance(node, ast.Attribute)):
        is_passed_on = (
            node.attr.startswith(_ASSIGNING) and getattr(analysis.files.parent(node), "func", None) is not node
        )
        if is_passed_on and has_variable(heap.values[node.value]):
            yield unsafe(f"{name} reads a variable, whose {node.attr} {analysis.files.shown(node)} hands on")


def _is_callback(analysis: Analysis, value: Value) -> bool:
    return (analysis.heap.library_base(value) or value.name).startswith("keras.callbacks.")
