"""Put a step or a model that runs eagerly in a tf.function, which is traced again if what it reads can change."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import graphs
from tfscope.assumptions.graphs import Compiled
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import dotted
from tfscope.editing.calls import name_of
from tfscope.editing.editor import BLANK, Editor, Obstacle, Unsafe, spaced
from tfscope.editing.guards import FEW_TRACES, GRAPH_OF, RETRACE
from tfscope.editing.parsed import ParsedFile
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict

_UPDATES = ("apply_gradients", "apply", "assign_sub")
_ANY_ARGUMENTS = "*args, **kwargs"


def compile_step(place: CallPlace, editor: Editor) -> None:
    """`place` is the line that updates the weights, or that takes the gradient in a job that has no optimizer."""
    file = editor.file(place)
    update = editor.statement(place)
    for block in file.around(update, cst.With):  # the update may be made while the tape is still open
        if any(name_of(each.item) == "GradientTape" for each in block.items):
            update = block
    if editor.is_first(file.parents[update]):
        _wrap(place, file, update, editor)


def compile_model(edit: edits.CompileModel, editor: Editor) -> None:
    """Wrap the model where it is assigned, if that is one place, and otherwise where it is called."""
    place = edit.place
    call = editor.call(place)
    file = editor.file(place)
    targets = [each for each in file.all(cst.AssignTarget) if each.target.deep_equals(call.func)]
    is_passed_in = any(each.name.deep_equals(call.func) for each in file.all(cst.Param))

    def judge(analysis: Analysis) -> Compiled | None:
        found = analysis.files.call_at(place)
        return graphs.of_model_call(analysis, found) if found else None

    compiled = _judged(place, editor, judge)
    has_one_place = len(targets) == 1 and not is_passed_in and compiled.is_assigned_once
    if edit.optional and (compiled.verdict.is_unsafe or (compiled.keys and not has_one_place)):
        return
    model = file.module.code_for_node(call.func)
    if has_one_place:
        wrapper = _wrapper(place, compiled, _ANY_ARGUMENTS, editor)
        if editor.is_first((place.file, "wrap", model)):
            editor.insert(place, file.statement(targets[0]), [f"{model}_graph = {wrapper}({model})"], after=True)
        graph = f"{model}_graph"
    elif compiled.keys:
        raise Unsafe("the model reads state that changes later, and has no one place where a guard could go")
    else:
        editor.rely_on(compiled.verdict)
        graph = f"{editor.define(place, GRAPH_OF)}({model})"
        editor.guard = "The diff keeps a graph for each model that is called there."
    editor.rewrite(place, call.func, lambda _: cst.parse_expression(graph))


def _judged(place: CallPlace, editor: Editor, judge: Callable[[Analysis], Compiled | None]) -> Compiled:
    found: list[Compiled] = []

    def ask(analysis: Analysis) -> Verdict:
        found.append(judge(analysis) or Compiled(not_found(place)))
        return found[0].verdict

    verdict = editor.judge.at(place, ask)
    return replace(found[0], verdict=verdict) if found else Compiled(verdict)


def _wrapper(place: CallPlace, compiled: Compiled, parameters: str, editor: Editor) -> str:
    """Return the code that makes a function a graph."""
    editor.rely_on(compiled.verdict)
    if not compiled.keys and compiled.may_vary:
        editor.guard = "The diff goes back to eager if the shapes keep changing."
        return editor.define(place, FEW_TRACES)
    if not compiled.keys:
        return editor.in_files_names(place, "tf.function")
    state = ast.parse(f"[{', '.join(compiled.keys)}]", mode="eval").body
    assert isinstance(state, ast.List)
    names = dict.fromkeys(
        dotted(getattr(each, "value", each) if isinstance(each, ast.Starred) else each) for each in state.elts
    )
    editor.guard = f"The diff traces it again when one of these has changed: {', '.join(names)}."
    return f"{editor.define(place, RETRACE)}(lambda {parameters}: {ast.unparse(state)})".replace("lambda :", "lambda:")


def _wrap(place: CallPlace, file: ParsedFile, update: cst.BaseStatement, editor: Editor) -> None:
    """Decorate the function that holds the update if all of it can be compiled, and else lift the step out of it."""
    block = file.parents[update]
    body = list(getattr(block, "body", ()))
    owner = file.parents.get(block)
    if isinstance(owner, cst.FunctionDef) and _decorate(place, owner, editor):
        return
    called = [{name_of(call) for call in file.all(cst.Call, each)} for each in body]
    tapes = [index for index in range(body.index(update) + 1) if "GradientTape" in called[index]]
    if not tapes:
        raise Obstacle("the tape and the update do not stand in one block")
    updates = [index for index, each in enumerate(body) if each is update or called[index].intersection(_UPDATES)]
    _extract(place, file, body[tapes[0] : updates[-1] + 1], editor)


def _decorate(place: CallPlace, function: cst.FunctionDef, editor: Editor) -> bool:
    def judge(analysis: Analysis) -> Compiled | None:
        scope = analysis.files.function_at(CallPlace(place.file, editor.file(place).spans[function].start.line))
        return graphs.of_function(analysis, scope) if scope else None

    compiled = _judged(place, editor, judge)
    if compiled.verdict.is_unsafe:
        return False
    [definition] = _tree(editor.file(place), [function]).body
    assert isinstance(definition, ast.FunctionDef)
    decorator = cst.Decorator(cst.parse_expression(_wrapper(place, compiled, _signature(definition), editor)))
    editor.rewrite(place, function, lambda node: node.with_changes(decorators=[*node.decorators, decorator]))
    return True


def _signature(function: ast.FunctionDef) -> str:
    """Return its parameters as a lambda takes them."""
    parameters = copy.deepcopy(function.args)
    for each in ast.walk(parameters):
        if isinstance(each, ast.arg):
            each.annotation = None
    return ast.unparse(parameters)


def _extract(place: CallPlace, file: ParsedFile, step: list[cst.BaseStatement], editor: Editor) -> None:
    """Move the statements to a function of their own, ahead of the top-level statement that they are in."""
    if any(file.all(kind, each) for each in step for kind in (cst.Return, cst.Break, cst.Continue, cst.Yield)):
        raise Obstacle("the step can leave its loop or its function early")
    scopes = list(file.around(step[0], cst.FunctionDef))
    top = list(file.around(step[0], cst.BaseStatement))[-1]
    stored, read = _names(_tree(file, step))
    varying = _names(_tree(file, [top]))[0] | {name for each in scopes for name in _parameters(each)}
    inputs = [name for name in read if name in varying]

    def judge(analysis: Analysis) -> Compiled | None:
        starts = [file.spans[each].start.line for each in step]
        there = [analysis.files.nodes_at(CallPlace(place.file, line)) for line in starts]
        own = [
            next((n for n in nodes if isinstance(n, ast.stmt) and n.lineno == line), None)
            for line, nodes in zip(starts, there, strict=True)
        ]
        return graphs.of_statements(analysis, [each for each in own if each], inputs) if all(own) else None

    decorator = cst.Decorator(
        cst.parse_expression(_wrapper(place, _judged(place, editor, judge), ", ".join(inputs), editor))
    )
    inside = {node for each in step for node in file.all(cst.Name, each)}
    in_scope = file.all(cst.Name, scopes[0] if scopes else None)
    used_elsewhere = {node.value for node in in_scope if node not in inside and _is_read(file, node)}
    if kept := (stored & used_elsewhere) - _always_assigned(_tree(file, step).body) - set(inputs):
        raise Obstacle(f"the step assigns {min(kept)} only in some of its branches, and other code reads it")
    outputs = ", ".join(sorted(stored & used_elsewhere))
    name = _name_for_step(file, editor)
    body = [step[0].with_changes(leading_lines=()), *step[1:]]
    call = f"{name}({', '.join(inputs)})"
    if outputs:
        body.append(cst.parse_statement(f"return {outputs}"))
        call = f"{outputs} = {call}"
    parameters = cst.Parameters([cst.Param(cst.Name(each)) for each in inputs])
    function = cst.FunctionDef(
        cst.Name(name), parameters, cst.IndentedBlock(body), [decorator], leading_lines=[BLANK, BLANK]
    )
    editor.rewrite(
        place, step[0], lambda node: cst.parse_statement(call).with_changes(leading_lines=node.leading_lines)
    )
    for each in step[1:]:
        editor.rewrite(place, each, lambda _: cst.RemoveFromParent())
    editor.rewrite(place, top, spaced)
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


def _always_assigned(statements: Sequence[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.If):
            names |= _always_assigned(statement.body) & _always_assigned(statement.orelse)
        elif isinstance(statement, ast.With):
            names |= _always_assigned(statement.body).union(*(_names(each)[0] for each in statement.items))
        elif isinstance(statement, ast.For):  # which is taken to go round at least once
            names |= _always_assigned(statement.body) | _names(statement.target)[0]
        else:
            names |= _names(statement)[0]
    return names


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
