"""Put a step that runs eagerly in a tf.function."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import libcst as cst

from tfscope.collectors.source.mutations import CHANGING, changed_names
from tfscope.editing.calls import name_of
from tfscope.editing.editor import Editor, Obstacle
from tfscope.editing.parsed import ParsedFile
from tfscope.recording.notes import CallPlace

# Inside a graph these would run once, while it is traced, or not at all.
_PYTHON_ONLY = {*CHANGING, "print", "numpy", "item", "tolist", "next", "time", "perf_counter", "write", "info", "step"}
_UPDATES = ("apply_gradients", "apply")
_BLANK = cst.EmptyLine(indent=False)


def compile_step(place: CallPlace, job_ended: bool, editor: Editor) -> None:
    """`place` is the line that updates the weights."""
    file = editor.file(place)
    optimizers = (call for call in file.calls if "optimizers." in file.module.code_for_node(call.func))
    if not job_ended and any(file.times_reached(call) > 1 for call in optimizers):
        raise Obstacle("the job may make another optimizer later, which a tf.function would refuse")
    update = editor.statement(place)
    if editor.is_first(file.parents[update]):
        _wrap(place, file, update, editor)


def _wrap(place: CallPlace, file: ParsedFile, update: cst.BaseStatement, editor: Editor) -> None:
    """Decorate the function that holds the update if all of it can be compiled, and else lift the step out of it."""
    block = file.parents[update]
    body = list(getattr(block, "body", ()))
    owner = file.parents.get(block)
    decorator = cst.Decorator(cst.parse_expression(editor.in_files_names(place, "tf.function")))
    if isinstance(owner, cst.FunctionDef) and not _python_effect(file, body, _parameters(owner)):
        editor.rewrite(place, owner, lambda node: node.with_changes(decorators=[*node.decorators, decorator]))
        return
    called = [{name_of(call) for call in file.all(cst.Call, each)} for each in body]
    tapes = [index for index in range(body.index(update) + 1) if "GradientTape" in called[index]]
    if not tapes:
        raise Obstacle("the tape and the update do not stand in one block")
    updates = [index for index, each in enumerate(body) if each is update or called[index].intersection(_UPDATES)]
    _extract(place, file, body[tapes[0] : updates[-1] + 1], decorator, editor)


def _extract(
    place: CallPlace, file: ParsedFile, step: list[cst.BaseStatement], decorator: cst.Decorator, editor: Editor
) -> None:
    """Move the statements to a function of their own, ahead of the top-level statement that they are in."""
    scopes = list(file.around(step[0], cst.FunctionDef))
    top = list(file.around(step[0], cst.BaseStatement))[-1]
    stored, read = _names(_tree(file, step))
    varying = _names(_tree(file, [top]))[0] | {name for each in scopes for name in _parameters(each)}
    inputs = [name for name in read if name in varying]
    if effect := _python_effect(file, step, inputs):
        raise Obstacle(effect)
    inside = {node for each in step for node in file.all(cst.Name, each)}
    in_scope = file.all(cst.Name, scopes[0] if scopes else None)
    used_elsewhere = {node.value for node in in_scope if node not in inside and _is_read(file, node)}
    outputs = ", ".join(sorted(stored & used_elsewhere))
    name = _name_for_step(file, editor)
    body = [step[0].with_changes(leading_lines=()), *step[1:]]
    call = f"{name}({', '.join(inputs)})"
    if outputs:
        body.append(cst.parse_statement(f"return {outputs}"))
        call = f"{outputs} = {call}"
    parameters = cst.Parameters([cst.Param(cst.Name(each)) for each in inputs])
    function = cst.FunctionDef(
        cst.Name(name), parameters, cst.IndentedBlock(body), [decorator], leading_lines=[_BLANK, _BLANK]
    )
    editor.rewrite(
        place, step[0], lambda node: cst.parse_statement(call).with_changes(leading_lines=node.leading_lines)
    )
    for each in step[1:]:
        editor.rewrite(place, each, lambda _: cst.RemoveFromParent())
    editor.rewrite(place, top, _spaced)
    editor.insert(place, top, [function])


def _name_for_step(file: ParsedFile, editor: Editor) -> str:
    """A file may have several steps, as a GAN's has."""
    first = file.free_name("train_step", "update_step", "graph_step")
    name = first
    number = 1
    while not editor.is_first((file, name)):
        number += 1
        name = f"{first}_{number}"
    return name


def _spaced(node: cst.CSTNode) -> cst.CSTNode:
    """Return the statement with two blank lines above it and its comments."""
    lines = list(getattr(node, "leading_lines", ()))
    while lines and lines[0].comment is None:
        lines.pop(0)
    return node.with_changes(leading_lines=[_BLANK, _BLANK, *lines]) if hasattr(node, "leading_lines") else node


def _is_read(file: ParsedFile, name: cst.Name) -> bool:
    """Tell whether it reads a variable, and is not an attribute's name, a keyword, or what is assigned to."""
    node: cst.CSTNode = name
    parent = file.parents[node]
    if getattr(parent, "attr", None) is name or getattr(parent, "keyword", None) is name:
        return False
    while isinstance(parent, cst.Element | cst.Tuple):
        node = parent
        parent = file.parents[node]
    return not (isinstance(parent, cst.For | cst.AssignTarget) and parent.target is node)


def _tree(file: ParsedFile, statements: Sequence[cst.CSTNode]) -> ast.Module:
    return ast.parse("".join(map(file.module.code_for_node, statements)))


def _parameters(function: cst.FunctionDef) -> list[str]:
    given = function.params
    every = (*given.posonly_params, *given.params, given.star_arg, *given.kwonly_params, given.star_kwarg)
    return [each.name.value for each in every if isinstance(each, cst.Param)]


def _names(tree: ast.AST) -> tuple[set[str], list[str]]:
    """Return the names that the code assigns, and in order those that it reads before assigning them."""
    stored: set[str] = set()
    read: dict[str, None] = {}

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and node.target.id not in stored:
            read[node.target.id] = None
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            stored.add(node.id)
        elif isinstance(node, ast.Name) and node.id not in stored:
            read[node.id] = None
        children = list(ast.iter_child_nodes(node))
        for child in children[::-1] if isinstance(node, ast.Assign | ast.ListComp | ast.GeneratorExp) else children:
            visit(child)

    visit(tree)
    return stored, list(read)


def _python_effect(
    file: ParsedFile, statements: Sequence[cst.CSTNode], given: Sequence[str], depth: int = 4
) -> str | None:
    """Return what these statements, or the functions that they call, do in Python and would not do in a graph."""
    tree = _tree(file, statements)
    changed = changed_names(ast.parse(file.module.code))
    functions = {each.name.value: each for each in file.all(cst.FunctionDef)}
    if frozen := next((name for name in _names(tree)[1] if name in changed and name not in given), None):
        return f"the step reads {frozen}, which changes, and a graph would freeze it"
    for node in ast.walk(tree):
        if isinstance(node, ast.Global | ast.Nonlocal | ast.Yield) or (
            isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        ):
            return "the step changes Python's own state, which a graph would do only once"
        if isinstance(node, ast.Attribute) and node.attr in changed and node.attr not in functions:
            return f"the step reads {node.attr}, which changes, and a graph would freeze it"
        if not isinstance(node, ast.Call):
            continue
        called = ast.unparse(node.func)
        name = called.rpartition(".")[2]
        in_python = not called.startswith(("tf.", "tensorflow.", "keras.", "ops."))
        if in_python and (name in _PYTHON_ONLY or name in ("float", "int") or "random" in called or "rng" in called):
            return f"the step calls {name}, which a graph cannot do in each step"
        inner = functions.get(name)
        if inner and depth and (effect := _python_effect(file, _body(inner), _parameters(inner), depth - 1)):
            return effect
    return None


def _body(function: cst.FunctionDef) -> Sequence[cst.CSTNode]:
    block = function.body
    return [cst.SimpleStatementLine(block.body)] if isinstance(block, cst.SimpleStatementSuite) else block.body
