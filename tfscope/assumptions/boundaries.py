"""Judge what does not pass into or out of a graph as between eager calls: Keras's masks, and absent gradients."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfscope.assumptions.trace_keys import Step
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import argument_of, dotted, last_name, opens_tape
from tfscope.collectors.project.values import SYMBOLIC
from tfscope.recording.verdicts import Verdict, unknown


def makes_mask(heap: Heap, call: ast.AST | None) -> bool:
    if not isinstance(call, ast.Call):
        return False
    given = argument_of(call, None, "mask_zero")
    return last_name(call.func) == "Masking" or (given is not None and constants(heap, given) != {False})


def of_masks(step: Step) -> Iterator[Verdict]:
    """Keras keeps a mask as an attribute of its tensor, and the arguments and results of a graph lose it."""
    heap = step.analysis.heap
    files = step.analysis.files
    inside = {*step.code.calls, *step.starts}
    called = {maker for call in inside if isinstance(call, ast.Call) for maker in _objects_run(heap, call)}
    has_mask = any(makes_mask(heap, each) for each in called)
    given_results = step.analysis.extent(_given_results(step, inside)) if has_mask else ()
    for call in (each for each in heap.calls() if each not in inside):
        others = _objects_run(heap, call) - called
        if any(makes_mask(heap, each) for each in others) or (others and call in given_results):
            place = files.shown(call)
            yield unknown(
                f"a mask may pass between {step.subject} and {dotted(call.func)} ({place}), which a graph would drop",
                f"Does no mask pass between {step.subject} and {place}?",
            )


def _given_results(step: Step, inside: set[ast.AST]) -> Iterator[ast.Call]:
    """Yield the calls beside the graph that are given one of its results as it is. A mean takes only a loss."""
    scope = step.analysis.files.scope_of[step.starts[0]]
    own = [scope.file.statement_of(step.starts[0]), *(each for each in scope.nodes if each in step.code)]
    names = {name for each in own for name in _names(each, ast.Store)}
    for call in (each for each in scope.nodes if isinstance(each, ast.Call) and each not in inside):
        given = (*call.args, *(each.value for each in call.keywords))
        is_mean = any(each.origin == "keras.metrics.Mean" for each in step.analysis.heap.called(call))
        if not is_mean and any(each in inside or getattr(each, "id", None) in names for each in given):
            yield call


def _objects_run(heap: Heap, call: ast.Call) -> set[ast.AST | None]:
    """Return the nodes that made the layers, losses and metrics which the call runs on tensors."""
    if any(SYMBOLIC in heap.values[each] for each in call.args):
        return set()
    function = (
        call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == "update_state" else call.func
    )
    objects = (each for each in heap.values[function] if heap.is_keras(each) and not each.is_part)
    return {maker for each in objects for maker in heap.makers_within(each)} - {None}


def of_outputs_left_out(analysis: Analysis, call: ast.Call) -> Iterator[Verdict]:
    """The weights behind an output that the loss leaves out get no gradient eagerly, and zeros from a graph."""
    file = analysis.files.file_of(call)
    statement = file.statement_of(call)
    around = list(file.ancestors(call))
    nodes = [node for block in around if opens_tape(block) for node in ast.walk(block)]
    names = _names(statement, ast.Store)
    is_indexed = any(isinstance(each, ast.Subscript) and last_name(each.value) in names for each in nodes)
    if len(names) < 2 and not is_indexed:
        return
    for assignment in sorted((each for each in nodes if isinstance(each, ast.Assign)), key=lambda each: each.lineno):
        names |= _names(assignment, ast.Store) if names & _names(assignment, ast.Load) else set()
    for branch in (each for each in nodes if isinstance(each, ast.If | ast.IfExp) and each not in around):
        sums = [each for each in ast.walk(branch) if isinstance(each, ast.Assign | ast.AugAssign | ast.IfExp)]
        if any(names & _names(each, ast.Load) for each in sums):
            place = analysis.files.shown(branch)
            yield unknown(
                f"{place} may leave one of the model's outputs out of the loss, and a graph would go on training it",
                f"Does the loss use every output of {dotted(call.func)} in every step?",
            )


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}
