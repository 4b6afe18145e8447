"""Put a step that runs eagerly in a tf.function: all of its function, or the most of it that a graph can run."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import graphs
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import last_name, opens_tape
from tfscope.editing.editor import Editor, Obstacle
from tfscope.editing.lifting.plan import Plan, plan_for
from tfscope.editing.lifting.stretches import best_plan, block_at, may_be_lifted, runs_model
from tfscope.editing.lifting.writing import lift
from tfscope.editing.wrappers import judged, wrapper_for

_UPDATES = {"apply_gradients", "apply", "assign_sub"}


def compile_step(edit: edits.CompileStep, editor: Editor) -> None:
    """The place is the line that updates the weights, or that takes the gradient in a job that has no optimizer."""
    analysis, block, update = block_at(edit.place, editor)
    for outer in analysis.files.file_of(update).ancestors(update):
        if opens_tape(outer):  # the update is made while the tape is still open
            assert isinstance(outer, ast.stmt)
            update, block = outer, analysis.files.file_of(outer).block_of(outer)  # type: ignore[assignment]
    if editor.has_lifted(update):
        return
    stretches = list(_stretches(analysis, block, update))
    if _decorate(edit, analysis, update, editor):
        editor.note_lifted(block)
        return
    if not stretches:
        raise Obstacle("the tape and the update do not stand in one block")
    stretches = [each for each in stretches if not any(map(editor.has_lifted, each))]
    plan = best_plan(edit.place, editor, stretches, lambda step: plan_for(analysis, step, edit.seen))
    lift(edit.place, plan, "train_step", edit.float_type, editor)
    editor.note_lifted(plan.step)


def _stretches(analysis: Analysis, block: Sequence[ast.stmt], update: ast.stmt) -> Iterator[Sequence[ast.stmt]]:
    """Yield the runs of statements that could be the step, the longest first."""
    called = [{last_name(call.func) for call in analysis.extent([each]).calls} for each in block]
    tapes = [index for index, names in enumerate(called) if "GradientTape" in names]
    updates = [index for index, names in enumerate(called) if block[index] is update or names & _UPDATES]
    at = block.index(update)
    if not tapes or tapes[0] > at:
        return
    own_tape = max(index for index in tapes if index <= at)
    earlier = max((index for index in updates if index < own_tape), default=-1)
    own_first = min(index for index in tapes if index > earlier)
    later = min((index for index in tapes if index > at), default=len(block))
    own_last = max(index for index in updates if index < later)
    found: list[tuple[int, int]] = []
    for first, last, floor in (tapes[0], updates[-1], -1), (own_first, own_last, earlier):
        start = _start_of_forward_pass(analysis, block, first, floor)
        found += [(start, _end_of_metrics(analysis, block, last)), (first, _end_of_deletions(block, last))]
    for first, last in dict.fromkeys(found):
        yield block[first : last + 1]


def _start_of_forward_pass(analysis: Analysis, block: Sequence[ast.stmt], tape: int, floor: int) -> int:
    """Models are often called before the tape opens, as for an agent's targets."""
    start = tape
    for index in range(tape - 1, floor, -1):
        if not may_be_lifted(block[index]):
            break
        if runs_model(analysis, block[index]):
            start = index
    return start


def _end_of_metrics(analysis: Analysis, block: Sequence[ast.stmt], last: int) -> int:
    """An eager update of a metric costs as much as a small step's whole graph."""

    def updates_metric(node: ast.stmt) -> bool:
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
            return False
        called = analysis.heap.called(node.value)
        is_update = all(each.last == "update_state" or not each.is_part for each in called)
        return bool(called) and is_update and all(each.origin.startswith("keras.metrics.") for each in called)

    while last + 1 < len(block) and (updates_metric(block[last + 1]) or isinstance(block[last + 1], ast.Delete)):
        last += 1
    return last


def _end_of_deletions(block: Sequence[ast.stmt], last: int) -> int:
    """A persistent tape is deleted by name."""
    return last + (last + 1 < len(block) and isinstance(block[last + 1], ast.Delete))


def _decorate(edit: edits.CompileStep, analysis: Analysis, update: ast.stmt, editor: Editor) -> bool:
    """Decorate the function that holds the update, if all of it can be a graph as it stands."""
    definition = analysis.files.parent(update)
    if not isinstance(definition, ast.FunctionDef):
        return False
    scope = analysis.files.scopes[definition]
    compiled = judged(edit.place, editor, lambda _: graphs.of_function(analysis, scope))
    if compiled.verdict.is_unsafe or _returns_variable(analysis, definition):
        return False
    plan = _plan_for_body(analysis, definition, edit)
    if edit.seen and plan and (plan.compiled.verdict.is_unsafe or not plan.rewrites_nothing or _converts(plan, edit)):
        return False
    shapes_vary = bool(plan and plan.shapes_vary)
    decorator = cst.parse_expression(wrapper_for(edit.place, compiled, _signature(definition), editor, shapes_vary))
    editor.rewrite(
        edit.place,
        editor.file(edit.place).statement_for(definition),
        lambda node: node.with_changes(decorators=[*node.decorators, cst.Decorator(decorator)]),
    )
    return True


def _returns_variable(analysis: Analysis, definition: ast.FunctionDef) -> bool:
    """A graph would return the value that it has now, and not the variable itself."""
    returned = [each.value for each in ast.walk(definition) if isinstance(each, ast.Return) and each.value]
    for node in returned:  # which grows
        returned += node.values if isinstance(node, ast.Dict) else getattr(node, "elts", [])
    values = (
        value for each in returned if isinstance(each, ast.Name | ast.Attribute) for value in analysis.heap.values[each]
    )
    return any(analysis.heap.is_keras(each) or each.origin == "tensorflow.Variable" for each in values)


def _plan_for_body(analysis: Analysis, definition: ast.FunctionDef, edit: edits.CompileStep) -> Plan | None:
    body = definition.body[:-1] if isinstance(definition.body[-1], ast.Return) else definition.body
    has_other_exits = any(isinstance(each, ast.Return) for node in body for each in ast.walk(node))
    return plan_for(analysis, body, edit.seen) if body and not has_other_exits else None


def _converts(plan: Plan, edit: edits.CompileStep) -> bool:
    """Tell whether the function begins by preparing data that is not yet tensors."""
    tensors = {each.name for each in edit.seen if each.kind == "tensor"}
    data = {each.name for each in edit.seen} - tensors
    prepared = [each for node in plan.ahead for each in ast.walk(node) if isinstance(each, ast.Name | ast.Call)]
    return any(isinstance(each, ast.Call) or each.id in data for each in prepared)


def _signature(function: ast.FunctionDef) -> str:
    """Return its parameters as a lambda takes them."""
    parameters = copy.deepcopy(function.args)
    for each in ast.walk(parameters):
        if isinstance(each, ast.arg):
            each.annotation = None
    return ast.unparse(parameters)
