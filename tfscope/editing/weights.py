"""Copy or blend one model's weights into another's inside a tf.function, as an agent does for its target network."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import Any

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import bound_name, last_name
from tfscope.editing.editor import Editor, Obstacle, shown
from tfscope.editing.lifting.arguments import float_type_of
from tfscope.editing.lifting.plan import Plan, plan_for
from tfscope.editing.lifting.stretches import best_plan, block_at
from tfscope.editing.lifting.writing import lift


def compile_weight_copy(edit: edits.CompileWeightCopy, editor: Editor) -> None:
    analysis, block, statement = block_at(edit.place, editor)
    file = analysis.files.file_of(statement)
    if not _sets_weights(statement):
        loop = file.parents[statement]
        if not (isinstance(loop, ast.For) and _names_weights(analysis, loop.iter)):
            raise Obstacle(f"the assignment at {shown(edit.place)} is not in a loop over weights")
        statement = loop
        block = [each for each in file.block_of(loop) if isinstance(each, ast.stmt)]
    if editor.has_lifted(statement):
        return
    if analysis.graph.times_reached(statement) <= 1:
        raise Obstacle(f"the weights at {shown(edit.place)} are copied only once")
    others = [each for each in block if _sets_weights(each) and not editor.has_lifted(each)]
    stretches = [_with_sources(block, each) for each in ([statement, *others], [statement])]

    def plan(step: Sequence[ast.stmt]) -> Plan:
        calls = [*_calls_of(step, "get_weights"), *_calls_of(step, "set_weights")]
        return plan_for(analysis, step, edit.seen, calls)

    chosen = best_plan(edit.place, editor, stretches[not others :], plan)
    outside = {each for node in (*chosen.ahead, *chosen.behind) for each in ast.walk(node)}
    setting = _calls_of(chosen.step, "set_weights")
    reading = _calls_of(chosen.step, "get_weights")
    is_whole = outside.isdisjoint([*setting, *reading]) and all(_sets_weights(file.parents[each]) for each in setting)
    if chosen.outputs or not is_whole:
        raise Obstacle(f"other code needs the weights at {shown(edit.place)} as numpy arrays")
    parsed = editor.file(edit.place)
    for call in reading:
        identity = None if file.parents[call] in setting else editor.in_files_names(edit.place, "tf.identity")
        editor.rewrite(edit.place, parsed.expression_for(call), partial(_reading, identity))
    names = parsed.free_name("variable"), parsed.free_name("value", "new_value")
    for call in setting:
        editor.rewrite(edit.place, parsed.statement_for(file.statement_of(call)), partial(_assigning, *names))
    float_type = float_type_of(edit.seen, "tensors", "list", "variables", "keras_variables")
    lift(edit.place, chosen, "copy_weights", float_type, editor)
    editor.note_lifted(chosen.step)


def _sets_weights(statement: ast.AST) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, "set_weights"), [_], [])):
            return True
    return False


def _names_weights(analysis: Analysis, items: ast.expr) -> bool:
    heap = analysis.heap
    return any(heap.is_keras(value) for each in ast.walk(items) for value in heap.values.get(each, ()))


def _calls_of(step: Sequence[ast.stmt], method: str) -> list[ast.Call]:
    calls = (each for node in step for each in ast.walk(node) if isinstance(each, ast.Call))
    return [each for each in calls if isinstance(each.func, ast.Attribute) and each.func.attr == method]


def _with_sources(block: Sequence[ast.stmt], statements: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
    """Return the run of the block that has these statements, and begins where their weights are first read."""
    first, *_, last = sorted(map(block.index, [*statements, statements[0]]))
    start = first
    for index in range(first - 1, -1, -1):
        read = {each.id for node in block[start : last + 1] for each in ast.walk(node) if isinstance(each, ast.Name)}
        if not isinstance(block[index], ast.Assign | ast.For):
            break
        own = list(ast.walk(block[index]))
        is_source = not read.isdisjoint(map(_changed_name, own))
        is_list = isinstance(getattr(block[index], "value", None), ast.List)
        has_weights = any(last_name(each).endswith(("weights", "variables")) for each in own)
        if is_source and not (is_list or has_weights or isinstance(block[index], ast.For)):
            break
        start = index if is_source else start
    return block[start : last + 1]


def _changed_name(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(ast.Name(name), "append"):
            return name
    return bound_name(node)


def _reading(identity: str | None, call: cst.Call) -> cst.BaseExpression:
    """`get_weights` gives copies, which a later assignment leaves as they were."""
    weights = cst.ensure_type(call.func, cst.Attribute).with_changes(attr=cst.Name("weights"))
    if identity is None:
        return weights
    return cst.parse_expression(f"[{identity}(each) for each in {cst.Module([]).code_for_node(weights)}]")


def _assigning(variable: str, value: str, line: Any) -> cst.BaseStatement:
    call = line.body[0].value
    model, weights = (cst.Module([]).code_for_node(each) for each in (call.func.value, call.args[0].value))
    loop = cst.parse_statement(
        f"for {variable}, {value} in zip({model}.weights, {weights}):\n {variable}.assign({value})"
    )
    assert isinstance(loop, cst.For)
    return loop.with_changes(leading_lines=line.leading_lines, body=loop.body.with_changes(indent=None))
