"""Put an eager call of a model, or of an optimizer, in a tf.function."""

from __future__ import annotations

import ast
import contextlib
import itertools
from functools import partial

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import graphs
from tfscope.assumptions.graphs import Compiled
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import effects_of
from tfscope.collectors.project.scopes import opens_tape
from tfscope.editing.calls import as_function
from tfscope.editing.editor import Editor, Obstacle, Unsafe
from tfscope.editing.guards import APPLY_IN_GRAPH, GRAPH_OF
from tfscope.editing.lifting.arguments import float_type_of
from tfscope.editing.lifting.plan import plan_for
from tfscope.editing.lifting.statements import runs_ops
from tfscope.editing.lifting.stretches import block_at, may_be_lifted, runs_model
from tfscope.editing.lifting.writing import lift
from tfscope.editing.wrappers import ANY_SHAPE, judged, wrapper_for

_ANY_ARGUMENTS = "*args, **kwargs"
# With this many ops after it, as where an action is drawn, they are worth lifting out with the call.
LEAST_OPS = 2


def compile_model(edit: edits.CompileModel, editor: Editor) -> None:
    """Wrap the model where it is assigned, if that is one place, and otherwise where it is called."""
    if not edit.is_under_tape and _lift_with_its_ops(edit, editor):
        return
    place = edit.place
    call = editor.call(place)
    file = editor.file(place)
    targets = [each for each in file.all(cst.AssignTarget) if each.target.deep_equals(call.func)]
    is_passed_in = any(each.name.deep_equals(call.func) for each in file.all(cst.Param))

    def judge(analysis: Analysis) -> Compiled | None:
        found = analysis.files.call_at(place)
        return graphs.of_model_call(analysis, found) if found else None

    compiled = judged(place, editor, judge)
    has_one_place = len(targets) == 1 and not is_passed_in and compiled.is_assigned_once
    model = file.module.code_for_node(call.func)
    if has_one_place:
        wrapper = wrapper_for(place, compiled, _ANY_ARGUMENTS, editor, edit.shapes_vary)
        if editor.is_first((place.file, "wrap", model)):
            wrapped = f"{wrapper}({model})".replace(f"({ANY_SHAPE})({model})", f"({model}, {ANY_SHAPE})")
            editor.insert(place, file.statement(targets[0]), [f"{model}_graph = {wrapped}"], after=True)
        graph = f"{model}_graph"
    elif compiled.keys:
        raise Unsafe("the model reads state that changes later, and has no one place where a guard could go")
    else:
        editor.rely_on(compiled.verdict)
        options = f", {ANY_SHAPE}" if edit.shapes_vary and not compiled.needs_sizes else ""
        graph = f"{editor.define(place, GRAPH_OF, OPTIONS=options)}({model})"
        editor.guard = "The diff keeps a graph for each model that is called there."
    editor.rewrite(place, call.func, lambda _: cst.parse_expression(graph))


def _lift_with_its_ops(edit: edits.CompileModel, editor: Editor) -> bool:
    with contextlib.suppress(Obstacle):
        analysis, block, statement = block_at(edit.place, editor)
        if editor.has_lifted(statement):
            return True
        if not edit.seen or any(map(opens_tape, analysis.files.file_of(statement).ancestors(statement))):
            return False

        def stays_in_graph(node: ast.stmt) -> bool:
            does = {each.does for each in effects_of(analysis.extent([node]))}
            return may_be_lifted(node) and does.isdisjoint(graphs.NOT_IN_GRAPH) and _ops(analysis, node) > 0

        if not may_be_lifted(statement) or not runs_model(analysis, statement):
            return False
        step = [statement, *itertools.takewhile(stays_in_graph, block[block.index(statement) + 1 :])]
        if sum(_ops(analysis, each) for each in step) <= LEAST_OPS:
            return False
        plan = plan_for(analysis, step, edit.seen)
        if plan.outputs and judged(edit.place, editor, lambda _: plan.compiled).verdict.is_safe:
            lift(edit.place, plan, "run_model", float_type_of(edit.seen, "tensor"), editor)
            editor.note_lifted(step)
            return True
    return False


def _ops(analysis: Analysis, statement: ast.stmt) -> int:
    """Count the statement's own calls of TensorFlow and of models."""
    heap = analysis.heap
    calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call)]
    return sum(any(runs_ops(each) or heap.is_keras(each) for each in heap.values[call.func]) for call in calls)


def compile_update(edit: edits.CompileUpdate, editor: Editor) -> None:
    call = editor.call(edit.place, "apply_gradients")
    if len(call.args) != 1 or call.args[0].star or not isinstance(call.func, cst.Attribute):
        raise Obstacle("apply_gradients is given more than the gradients and their variables")

    if not isinstance(editor.file(edit.place).parents[call], cst.Expr):
        raise Obstacle("the result of apply_gradients is used")
    editor.rely_on(editor.judge.of_call(edit.place, graphs.of_update))
    editor.rewrite(edit.place, call, partial(as_function, name=editor.define(edit.place, APPLY_IN_GRAPH)))
    editor.guard = "The diff keeps a graph for each optimizer and set of variables."
