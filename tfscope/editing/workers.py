"""Give workers to a PyDataset."""

from __future__ import annotations

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions.stages import times_made
from tfscope.editing.calls import keyword_of, name_of
from tfscope.editing.editor import Editor, Obstacle
from tfscope.editing.guards import WITH_WORKERS


def set_workers(edit: edits.SetWorkers, editor: Editor) -> None:
    if edit.fit is None or times_made(editor.judge.analysis, edit.place) <= 1:
        _set_in_constructor(edit, editor)
        return
    call = editor.call(edit.fit, "fit")
    data = next((each for each in call.args if keyword_of(each) in (None, "x")), None)
    if data is None or data.star:
        raise Obstacle(f"the {edit.class_name} reaches fit among other arguments")
    arguments = ", ".join(f"{name}={value}" for name, value in edit.arguments)
    guard = cst.ensure_type(cst.parse_expression(f"{editor.define(edit.fit, WITH_WORKERS)}({arguments})"), cst.Call)
    editor.rewrite(edit.fit, data.value, lambda node: guard.with_changes(args=[cst.Arg(node), *guard.args]))
    editor.guard = f"The diff gives workers only to the {edit.class_name} that this fit trains on."


def _set_in_constructor(edit: edits.SetWorkers, editor: Editor) -> None:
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
