"""Carry out each kind of edit in `analyzers/rules/edits.py`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, singledispatch

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import stages
from tfscope.assumptions.judge import SourceJudge
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.editing import compiling, keras_calls
from tfscope.editing.calls import name_of, parse_call, with_argument
from tfscope.editing.editor import Editor, Obstacle, PlaceNotFound, shown
from tfscope.editing.frozen_layers import run_frozen_once
from tfscope.editing.guards import CACHE_IF_SMALL, KEEPING_NAMES
from tfscope.editing.model_calls import compile_model, compile_update
from tfscope.editing.steps import compile_step
from tfscope.editing.tensor_loops import convert_once
from tfscope.editing.weights import compile_weight_copy
from tfscope.editing.workers import set_workers
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict, unknown

_KERASES = ("keras", "tensorflow.keras", "tf_keras")


@dataclass(frozen=True)
class Edited:
    files: dict[str, bytes]
    """The new content of each file that has changed."""
    verdict: Verdict
    """This and the guard are as in Editor."""
    guard: str | None


def apply_edits(all_edits: Iterable[edits.Edit], judge: SourceJudge) -> Edited:
    """Make all of a change's edits, or raise Obstacle. No file is written."""
    editor = Editor(judge)
    try:
        passed_over = [obstacle for edit in all_edits if (obstacle := _obstacle_to(edit, editor))]
        files = editor.result()
    except Obstacle:
        raise
    except Exception as error:  # source of a shape that an edit has not met costs only that edit
        raise PlaceNotFound(f"the edit failed ({type(error).__name__})") from error
    if not files:
        raise next(iter(passed_over), PlaceNotFound("what would have to change is not written out at that place"))
    return Edited(files, editor.verdict, editor.guard)


def _obstacle_to(edit: edits.Edit, editor: Editor) -> Obstacle | None:
    """Make the edit. Return why an optional one was not made."""
    try:
        _apply(edit, editor)
    except Obstacle as obstacle:
        if not (isinstance(edit, edits.GuardedEdit) and edit.optional):
            raise
        return obstacle
    return None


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


def _call_with_one_result(place: CallPlace, editor: Editor) -> cst.Call:
    call = editor.call(place)
    parent = editor.file(place).parents[call]
    if isinstance(parent, cst.Assign) and isinstance(parent.targets[0].target, cst.Tuple | cst.List):
        raise Obstacle(f"the call at {shown(place)} makes several datasets")
    return call


def _add_stage(place: CallPlace, call: cst.Call, code: str, editor: Editor) -> None:
    """A dataset that Keras reads from a folder has attributes, which a further stage would lack."""
    if not _has_names_read(editor.judge.analysis, place):
        editor.append(place, call, parse_call(code))
        return
    name = cst.Name(editor.define(place, KEEPING_NAMES))
    change = cst.Arg(cst.parse_expression(f"lambda data: data.{code}"))
    editor.rewrite(place, call, lambda node: cst.Call(name, [cst.Arg(node), change]))


def _has_names_read(analysis: Analysis, place: CallPlace) -> bool:
    call = analysis.files.call_at(place)
    if call is None or all(each.name.startswith("tensorflow.data.") for each in analysis.heap.called(call)):
        return False
    return any(analysis.graph.readers(each) for each in ("class_names", "file_paths"))


@_apply.register
def _append_call(edit: edits.AppendCall, editor: Editor) -> None:
    call = _call_with_one_result(edit.place, editor)
    _add_stage(edit.place, call, editor.in_files_names(edit.place, edit.code), editor)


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
    if name_of(call) == edit.call and not call.args and is_in_chain and _times_reached(edit.place, editor) == 1:
        editor.remove_method(edit.place, call)


@_apply.register
def _remove_statement(edit: edits.RemoveStatement, editor: Editor) -> None:
    call = editor.call(edit.place, edit.call)
    if not isinstance(editor.file(edit.place).parents[call], cst.Expr):
        raise Obstacle(f"the result of the call at {shown(edit.place)} is used")
    editor.remove_statement(edit.place, call)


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
    _add_stage(edit.place, call, f"with_options({name})", editor)


@_apply.register
def _append_cache(edit: edits.AppendCache, editor: Editor) -> None:
    """A helper that is called again later may make a dataset that is random, or far larger."""
    call = _call_with_one_result(edit.place, editor)
    code = "cache()"
    if edit.seen is not None and _times_reached(edit.place, editor) > edit.seen:
        editor.rely_on(editor.judge.at(edit.place, partial(_of_unseen_datasets, edit)))
        if edit.most_bytes:
            name = editor.define(edit.place, CACHE_IF_SMALL, MEGABYTES=math.ceil(edit.most_bytes / 1e6))
            code = f"apply({name})"
            editor.guard = "That call also makes other datasets, so the diff caches only those that are small."
        else:
            question = f"Does every dataset that {shown(edit.place)} makes fit in memory?"
            editor.rely_on(unknown(f"{shown(edit.place)} also makes a dataset whose size is unknown", question))
    _add_stage(edit.place, call, code, editor)


def _of_unseen_datasets(edit: edits.AppendCache, analysis: Analysis) -> Verdict:
    call = analysis.files.call_at(edit.place)
    return stages.of_unseen_datasets(analysis, call, edit.stages) if call else not_found(edit.place)


def _times_reached(place: CallPlace, editor: Editor) -> float:
    analysis = editor.judge.analysis
    call = analysis.files.call_at(place)
    return analysis.graph.times_reached(call) if call else math.inf


_apply.register(edits.CompileStep, compile_step)
_apply.register(edits.CompileUpdate, compile_update)
_apply.register(edits.CompileWeightCopy, compile_weight_copy)
_apply.register(edits.CompileModel, compile_model)
_apply.register(edits.SetStepsPerExecution, keras_calls.set_steps_per_execution)
_apply.register(edits.PredictOnBatch, keras_calls.predict_on_batch)
_apply.register(edits.FitOnBatch, keras_calls.fit_on_batch)
_apply.register(edits.CompileOnce, keras_calls.compile_once)
_apply.register(edits.LoadOnce, keras_calls.load_once)
_apply.register(edits.ConvertOnce, convert_once)
_apply.register(edits.SetWorkers, set_workers)
_apply.register(edits.SetEvaluationBatch, keras_calls.set_evaluation_batch)
_apply.register(edits.RunFrozenOnce, run_frozen_once)
_apply.register(edits.UnrollLayer, keras_calls.unroll_layer)
_apply.register(edits.RemoveMetric, compiling.remove_metric)
_apply.register(edits.UseIntegerLabels, compiling.use_integer_labels)
_apply.register(edits.FitWithoutAutotuner, keras_calls.fit_without_autotuner)
_apply.register(edits.PredictInGraph, keras_calls.predict_in_graph)
