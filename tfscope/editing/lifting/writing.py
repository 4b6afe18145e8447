"""Write a plan into the user's file: the new function, its call, and the statements that stay in Python."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

import libcst as cst

from tfscope.editing.editor import BLANK, Editor, Obstacle, spaced, statements_in
from tfscope.editing.lifting.arguments import Conversion
from tfscope.editing.lifting.plan import Parameter, Plan
from tfscope.editing.parsed import ParsedFile
from tfscope.editing.wrappers import wrapper_for
from tfscope.recording.notes import CallPlace


def lift(place: CallPlace, plan: Plan, name: str, float_type: str, editor: Editor) -> None:
    """The function is a method if the statements are in one. Otherwise it goes before their top-level statement."""
    file = editor.file(place)
    step = [file.statement_for(each) for each in plan.step]
    moved = {node: file.statement_for(node) for node in (*plan.ahead, *plan.behind)}
    if len({*step, *moved.values()}) < len({*plan.step, *moved}):
        raise Obstacle("two of the step's statements share a line")
    parameters = sorted(plan.parameters, key=lambda each: each.name != "self")
    names = [each.name for each in parameters]
    method = _method_around(file, step[0]) if "self" in names and not plan.before else None
    name = _free_name(file, f"_{name}" if method else name, editor)
    decorator = wrapper_for(place, plan.compiled, ", ".join(names), editor, plan.shapes_vary)
    for call in plan.detached:
        stop = cst.parse_expression(editor.in_files_names(place, "tf.stop_gradient"))
        editor.rewrite(place, file.expression_for(call), partial(_detached, stop))
    arguments = [_argument(place, each, float_type, editor) for each in parameters[bool(method) :]]
    taken: dict[cst.CSTNode, list[Any]] = {}

    def take(original: cst.CSTNode, node: Any) -> Any:
        taken[original] = statements_in(node)
        return cst.RemoveFromParent()

    def with_call(_: Any) -> Any:
        function = cst.parse_expression(f"self.{name}" if method else name)
        call = file.module.code_for_node(cst.Call(function, [cst.Arg(each()) for each in arguments]))
        statement = cst.parse_statement(f"{', '.join(plan.outputs)} = {call}" if plan.outputs else call)
        first = next(each for each in step if each not in moved.values())
        statement = statement.with_changes(leading_lines=taken[first][0].leading_lines)
        ahead, behind = ([each for node in nodes for each in taken[moved[node]]] for nodes in (plan.ahead, plan.behind))
        return cst.FlattenSentinel([*ahead, statement, *behind])

    def definition() -> cst.FunctionDef:
        first, *rest = [each for node in step if node not in moved.values() for each in taken[node]]
        body = [first.with_changes(leading_lines=()), *rest]
        if plan.outputs:
            body.append(cst.parse_statement(f"return {', '.join(plan.outputs)}"))
        return cst.FunctionDef(
            cst.Name(name),
            cst.Parameters([cst.Param(cst.Name(each)) for each in names]),
            cst.IndentedBlock(body, indent=getattr(file.parents[step[0]], "indent", None)),
            [cst.Decorator(cst.parse_expression(decorator))],
            leading_lines=[BLANK] if method or plan.before else [BLANK, BLANK],
        )

    def with_function(node: Any) -> Any:
        *earlier, own = statements_in(node)
        own = own.with_changes(leading_lines=[BLANK, *own.leading_lines]) if plan.before else spaced(own)
        return cst.FlattenSentinel([*earlier, definition(), own])

    for each in dict.fromkeys([*moved.values(), *step]):
        editor.rewrite(place, each, partial(take, each))
    editor.rewrite(place, step[-1], with_call)
    if method:
        editor.rewrite(place, method, lambda node: cst.FlattenSentinel([*statements_in(node), definition()]))
    elif plan.before:
        editor.rewrite(place, file.statement_for(plan.before), with_function)
    else:
        editor.rewrite(place, [step[-1], *file.around(step[0], cst.BaseStatement)][-1], with_function)


def _method_around(file: ParsedFile, statement: cst.CSTNode) -> cst.FunctionDef | None:
    """Return it only if its class is at the top level, where the file's other names mean the same."""
    match list(file.around(statement, cst.FunctionDef, cst.ClassDef)):
        case [cst.FunctionDef() as method, cst.ClassDef() as owner] if file.parents[file.parents[method]] is owner:
            return method
    return None


def _free_name(file: ParsedFile, wanted: str, editor: Editor) -> str:
    """A file may have several steps, as a GAN's has."""
    others = [wanted.replace("train", each) for each in ("update", "graph")] if "train" in wanted else []
    first = name = file.free_name(wanted, *others)
    number = 1
    while not editor.is_first((file, name)):
        number += 1
        name = file.free_name(f"{first}_{number}")
    return name


def _detached(stop: cst.BaseExpression, call: cst.Call) -> cst.Call:
    tensor = cst.ensure_type(call.func, cst.Attribute).value
    return call.with_changes(func=stop, args=[cst.Arg(tensor.with_changes(lpar=(), rpar=()))])


def _argument(
    place: CallPlace, parameter: Parameter, float_type: str, editor: Editor
) -> Callable[[], cst.BaseExpression]:
    """Put the parameter's name in place of its expression. Return what gives the argument, once that is done."""
    given: list[cst.BaseExpression] = [cst.Name(parameter.name)]

    def with_name(node: cst.BaseExpression) -> cst.BaseExpression:
        given[0] = node.with_changes(lpar=(), rpar=())
        return cst.Name(parameter.name)

    for use in parameter.uses:
        if not isinstance(use, ast.Name):
            editor.rewrite(place, editor.file(place).expression_for(use), with_name)
    if parameter.conversion is Conversion.NONE:
        return lambda: given[0]
    code = f"tf.cast(0, tf.{float_type})" if parameter.conversion is Conversion.FLOAT else "tf.convert_to_tensor(0)"
    call = cst.ensure_type(cst.parse_expression(editor.in_files_names(place, code)), cst.Call)
    return lambda: call.with_changes(args=[call.args[0].with_changes(value=given[0]), *call.args[1:]])
