"""Carry out each kind of edit in `analyzers/rules/edits.py`."""

from __future__ import annotations

import ast
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, singledispatch

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.editing.calls import keyword_of, name_of, parse_call, renamed, with_argument
from tfscope.editing.editor import Editor, Obstacle, PlaceNotFound, Reader, shown
from tfscope.editing.steps import compile_step
from tfscope.recording.notes import CallPlace

_KERASES = ("keras", "tensorflow.keras", "tf_keras")


@dataclass(frozen=True)
class Edited:
    files: dict[str, bytes]
    """The new content of each file that has changed."""
    unseen_arguments: CallPlace | None
    """As in Editor."""


def apply_edits(all_edits: Iterable[edits.Edit], read: Reader) -> Edited:
    """Make all of a change's edits, or raise Obstacle. No file is written."""
    editor = Editor(read)
    try:
        for edit in all_edits:
            _apply(edit, editor)
        files = editor.result()
    except Obstacle:
        raise
    except Exception as error:  # source of a shape that an edit has not met costs only that edit
        raise PlaceNotFound(f"the edit failed ({type(error).__name__})") from error
    if not files:
        raise PlaceNotFound("what would have to change is not written out at that place")
    return Edited(files, editor.unseen_arguments)


@singledispatch
def _apply(edit: edits.Edit, editor: Editor) -> None:
    raise NotImplementedError(type(edit).__name__)


@_apply.register
def _set_argument(edit: edits.SetArgument, editor: Editor) -> None:
    names = (edit.call,) if isinstance(edit.call, str) else edit.call
    if edit.optional and name_of(editor.call(edit.place)) not in names:
        return
    call = editor.call(edit.place, *names)
    editor.set_argument(edit.place, call, edit.name, editor.in_files_names(edit.place, edit.value), edit.position)


@_apply.register
def _set_function_option(edit: edits.SetFunctionOption, editor: Editor) -> None:
    def with_option(node: cst.Decorator) -> cst.Decorator:
        call = node.decorator if isinstance(node.decorator, cst.Call) else cst.Call(node.decorator)
        return node.with_changes(decorator=with_argument(call, edit.name, edit.value))

    file = editor.file(edit.place)
    for function in file.all(cst.FunctionDef):
        for each in function.decorators:
            # Before Python 3.8, a decorator runs on the line of its `def`.
            is_there = file.spans[each].start.line <= edit.place.line <= file.spans[function].start.line
            if is_there and name_of(each.decorator) == "function":
                editor.rewrite(edit.place, each, with_option)
                return
    editor.set_argument(edit.place, editor.call(edit.place, "function"), edit.name, edit.value)


@_apply.register
def _set_base_arguments(edit: edits.SetBaseArguments, editor: Editor) -> None:
    file = editor.file(edit.place)
    definition = next((each for each in file.all(cst.ClassDef) if each.name.value == edit.class_name), None)
    if definition is None:
        raise Obstacle(f"{edit.class_name} is not defined in the same file as its methods")
    constructor = next((each for each in file.all(cst.FunctionDef, definition) if each.name.value == "__init__"), None)
    calls = list(filter(_calls_base_constructor, file.all(cst.Call, constructor))) if constructor else []
    if constructor and not calls:
        arguments = ", ".join(f"{name}={value}" for name, value in edit.arguments)
        has_docstring = constructor.get_docstring() is not None
        editor.insert(edit.place, constructor.body.body[0], [f"super().__init__({arguments})"], after=has_docstring)
        return
    passes_arguments_on = not calls or any(each.star for each in calls[0].args)
    if passes_arguments_on and edit.made_at:
        place = edit.made_at
        call = editor.call(place, edit.class_name)
    elif calls:
        place = edit.place
        call = calls[0]
    else:
        raise Obstacle(f"a library makes the {edit.class_name}")
    for name, value in edit.arguments:
        editor.set_argument(place, call, name, value)


def _calls_base_constructor(call: cst.Call) -> bool:
    return name_of(call) == "__init__" and name_of(getattr(call.func, "value", call)) == "super"


def _call_with_one_result(place: CallPlace, editor: Editor) -> cst.Call:
    call = editor.call(place)
    parent = editor.file(place).parents[call]
    if isinstance(parent, cst.Assign) and isinstance(parent.targets[0].target, cst.Tuple | cst.List):
        raise Obstacle(f"the call at {shown(place)} makes several datasets")
    return call


@_apply.register
def _append_call(edit: edits.AppendCall, editor: Editor) -> None:
    call = _call_with_one_result(edit.place, editor)
    editor.append(edit.place, call, parse_call(editor.in_files_names(edit.place, edit.code)))


@_apply.register
def _move_call(edit: edits.MoveCall, editor: Editor) -> None:
    moved = editor.call(edit.place, edit.call)
    target = editor.call(edit.after)
    file = editor.file(edit.place)
    first = file.statement(moved)
    last = editor.file(edit.after).statement(target)
    block = list(getattr(file.parents[first], "body", ()))
    between = block[block.index(first) : block.index(last) + 1] if last in block else []
    if not between or not all(isinstance(each, cst.SimpleStatementLine) for each in between):
        raise Obstacle(f"the {edit.call} and the {name_of(target)} do not stand together")
    editor.remove_method(edit.place, moved)
    editor.append(edit.after, target, moved)


@_apply.register
def _remove_from_chain(edit: edits.RemoveFromChain, editor: Editor) -> None:
    call = editor.call(edit.place)
    file = editor.file(edit.place)
    is_in_chain = isinstance(file.parents[call], cst.Attribute)
    if name_of(call) == edit.call and not call.args and is_in_chain and file.times_reached(call) == 1:
        editor.remove_method(edit.place, call)


@_apply.register
def _remove_statement(edit: edits.RemoveStatement, editor: Editor) -> None:
    call = editor.call(edit.place, edit.call)
    if not isinstance(editor.file(edit.place).parents[call], cst.Expr):
        raise Obstacle(f"the result of the call at {shown(edit.place)} is used")
    editor.remove_statement(edit.place, call)


@_apply.register
def _rename_method(edit: edits.RenameMethod, editor: Editor) -> None:
    call = editor.call(edit.place, edit.call)
    if not isinstance(call.func, cst.Attribute):
        raise Obstacle(f"{edit.call} is imported by name, and {edit.new_name} may not be")
    kept = [each for each in call.args if keyword_of(each) not in edit.dropped]
    if edit.most_arguments is not None and (len(kept) > edit.most_arguments or any(each.star for each in kept)):
        raise Obstacle(f"{edit.call} is given arguments that {edit.new_name} does not take")
    editor.rewrite(edit.place, call, partial(renamed, name=edit.new_name, dropped=edit.dropped))


@_apply.register
def _insert_after_imports(edit: edits.InsertAfterImports, editor: Editor) -> None:
    file = editor.file(edit.place)
    imports = list(file.imports())
    kerases = [(each.statement, each.alias) for each in imports if each.module in _KERASES]
    kerases += [(each.statement, f"{each.alias}.keras") for each in imports if each.module == "tensorflow"]
    if not kerases:
        raise Obstacle(f"{os.path.basename(edit.place.file)} does not import Keras")
    keras_import, keras = kerases[0]
    body: list[cst.BaseStatement] = list(file.module.body)
    importing = {each.statement for each in imports}
    last = body.index(keras_import)
    while last + 1 < len(body) and body[last + 1] in importing:
        last += 1
    line = cst.parse_statement(edit.code.replace("keras.", f"{keras}.", 1))
    editor.insert(edit.place, body[last], [line.with_changes(leading_lines=[cst.EmptyLine()])], after=True)


@_apply.register
def _set_dataset_option(edit: edits.SetDatasetOption, editor: Editor) -> None:
    call = _call_with_one_result(edit.place, editor)
    file = editor.file(edit.place)
    name = file.free_name("options", "data_options")
    lines = [editor.in_files_names(edit.place, f"{name} = tf.data.Options()"), f"{name}.{edit.name} = {edit.value}"]
    editor.insert(edit.place, file.statement(call), lines)
    editor.append(edit.place, call, parse_call(f"with_options({name})"))


@_apply.register
def _compile_step(edit: edits.CompileStep, editor: Editor) -> None:
    compile_step(edit.place, edit.job_ended, editor)


@_apply.register
def _compile_model(edit: edits.CompileModel, editor: Editor) -> None:
    """The model must be held by a name, or an attribute of `self`, that is assigned just once."""
    call = editor.call(edit.place)
    file = editor.file(edit.place)
    targets = [each for each in file.all(cst.AssignTarget) if each.target.deep_equals(call.func)]
    if len(targets) != 1 or any(each.name.deep_equals(call.func) for each in file.all(cst.Param)):
        if edit.optional:
            return
        raise Obstacle("the model is passed in, or assigned in several places, so there is no one place to wrap it")
    model = file.module.code_for_node(call.func)
    if editor.is_first((edit.place.file, "wrap", model)):
        wrapping = editor.in_files_names(edit.place, f"{model}_graph = tf.function({model})")
        editor.insert(edit.place, file.statement(targets[0]), [wrapping], after=True)
    editor.rewrite(edit.place, call.func, lambda _: cst.parse_expression(f"{model}_graph"))


@_apply.register
def _check_source(edit: edits.CheckSource, editor: Editor) -> None:
    if reason := edit.objection(ast.parse(editor.file(edit.place).module.code)):
        raise Obstacle(reason)


@_apply.register
def _check_all_calls_seen(edit: edits.CheckAllCallsSeen, editor: Editor) -> None:
    if edit.seen < editor.file(edit.place).times_reached(editor.call(edit.place)) < math.inf:
        raise Obstacle(f"{shown(edit.place)} also makes a dataset that was not seen")
