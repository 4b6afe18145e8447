"""Edit the calls of a Keras model, with a guard where a later call may be unlike those that were seen."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import evaluation, executions, keras_calls, reuse, sizes
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import argument_of, last_name
from tfscope.editing.calls import as_function, keyword_of, name_of, renamed
from tfscope.editing.editor import Editor, Obstacle, shown
from tfscope.editing.guards import (
    AUTOTUNER_OFF,
    COMPILE_ONCE,
    LOAD_ONCE,
    PREDICT_IN_GRAPH,
    QUICK_FIT,
    QUICK_PREDICT,
    SEVERAL_STEPS,
    Guard,
)
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict

# Working a limit out twice does no harm if it calls only these.
_PURE_CALLS = {"len", "int", "min", "max", "round", "ceil", "floor"}
# The size of Keras's batches, unless it is given another.
KERAS_BATCH = 32
_WITHOUT_GPU = 'not tf.config.list_physical_devices("GPU")'
_PREDICT_OPTIONS = ("verbose", "batch_size")
_EVALUATION_BATCH = {"fit": ("validation_batch_size", 14), "evaluate": ("batch_size", 2), "predict": ("batch_size", 1)}
_FIT_OPTIONS = (*_PREDICT_OPTIONS, "epochs", "shuffle", "sample_weight")


def set_steps_per_execution(edit: edits.SetStepsPerExecution, editor: Editor) -> None:
    call = editor.call(edit.place, "compile")

    def judge(analysis: Analysis, whole_job: bool) -> Verdict:
        compile_call = analysis.files.call_at(edit.place, "compile")
        fits = [each for each in (analysis.files.call_at(place, "fit") for place in edit.fits) if each]
        if compile_call is None:
            return not_found(edit.place)
        if whole_job:
            return executions.for_whole_job(analysis, compile_call, fits, edit.count, edit.is_keras_3)
        return executions.during_fits(analysis, compile_call, fits)

    plain = editor.judge.at(edit.place, partial(judge, whole_job=True))
    guarded = plain
    if not plain.is_safe and edit.is_keras_3 and edit.fits:
        guarded = editor.judge.at(edit.place, partial(judge, whole_job=False))
    if guarded is plain or not (guarded.is_safe or plain.is_unsafe):
        editor.rely_on(plain)
        editor.set_argument(edit.place, call, "steps_per_execution", str(edit.count))
        return
    editor.rely_on(guarded)
    for place in dict.fromkeys(edit.fits):
        _set_during(place, edit.most, editor)
    editor.guard = "The diff sets it only during the fit, to a number that divides that fit's limits."


def _set_during(place: CallPlace, most: int, editor: Editor) -> None:
    call = editor.call(place, "fit")
    file = editor.file(place)
    written = ast.parse(f"({file.module.code_for_node(call)})", mode="eval").body
    assert isinstance(written, ast.Call)
    limits = keras_calls.limits_of(written)
    model = getattr(written.func, "value", written)
    inner_calls = [each for part in (model, *limits) for each in ast.walk(part) if isinstance(each, ast.Call)]
    if any(last_name(each.func) not in _PURE_CALLS for each in inner_calls):
        raise Obstacle(f"the limits of the fit at {shown(place)} cannot be worked out ahead of it")
    listed = f", limits=[{', '.join(map(ast.unparse, limits))}]" if limits else ""
    put_under(place, f"{editor.define(place, SEVERAL_STEPS)}({ast.unparse(model)}, {most}{listed})", editor)


def fit_without_autotuner(edit: edits.FitWithoutAutotuner, editor: Editor) -> None:
    put_under(edit.place, f"{editor.define(edit.place, AUTOTUNER_OFF)}()", editor)


def put_under(place: CallPlace, manager: str, editor: Editor) -> None:
    """Put the statement of the fit there in a `with` block."""
    call = editor.call(place, "fit")
    file = editor.file(place)
    statement = file.statement(call)
    is_in_expression = next(file.around(call, cst.Lambda, cst.ListComp, cst.DictComp, cst.GeneratorExp), None)
    if not isinstance(statement, cst.SimpleStatementLine) or is_in_expression:
        raise Obstacle(f"the fit at {shown(place)} is not a statement of its own")

    def inside_with(node: cst.SimpleStatementLine) -> cst.With:
        body = cst.IndentedBlock([node.with_changes(leading_lines=())])
        return cst.With([cst.WithItem(cst.parse_expression(manager))], body, leading_lines=node.leading_lines)

    editor.rewrite(place, statement, inside_with)


def predict_on_batch(edit: edits.PredictOnBatch, editor: Editor) -> None:
    call = editor.call(edit.place, "predict")
    inputs = _inputs_of(call)
    analysis = editor.judge.analysis
    if found := analysis.files.call_at(edit.place, "predict"):
        editor.rely_on(keras_calls.is_keras_own(analysis, found))
    code = editor.file(edit.place).module.code_for_node(inputs)
    if _is_one_row(ast.parse(f"({code})", mode="eval").body) and not any(each.star for each in call.args):
        editor.rewrite(edit.place, call, partial(renamed, name="predict_on_batch", dropped=_PREDICT_OPTIONS))
        return
    name = editor.define(edit.place, QUICK_PREDICT, ROWS=max(edit.rows, KERAS_BATCH))
    editor.rewrite(edit.place, call, partial(as_function, name=name))
    editor.guard = "The diff keeps predict for an input that is larger than one batch."


def predict_in_graph(edit: edits.PredictInGraph, editor: Editor) -> None:
    call = editor.call(edit.place, edit.method)
    _inputs_of(call)
    guard = replace(PREDICT_IN_GRAPH, name=PREDICT_IN_GRAPH.name.replace("METHOD", edit.method))
    rows = max(edit.rows, KERAS_BATCH)
    _through_guard(edit.place, call, guard, keras_calls.is_keras_own, editor, METHOD=edit.method, ROWS=rows)
    editor.guard = f"The diff keeps {edit.method} for a larger input."


def _inputs_of(call: cst.Call) -> cst.BaseExpression:
    """Return the inputs of a prediction that has no other arguments but those that one batch can do without."""
    if not isinstance(call.func, cst.Attribute) or name_of(call.func.value) == "super":
        raise Obstacle(f"{name_of(call)} is not called on a model")
    inputs = [each for each in call.args if keyword_of(each) not in _PREDICT_OPTIONS and each.star != "**"]
    if len(inputs) != 1 or inputs[0].star or inputs[0] is not call.args[0]:
        raise Obstacle("predict is given arguments that predict_on_batch does not take")
    return inputs[0].value


def fit_on_batch(edit: edits.FitOnBatch, editor: Editor) -> None:
    call = editor.call(edit.place, "fit")
    data = [each for each in call.args if keyword_of(each) not in _FIT_OPTIONS]
    names = [keyword_of(each) or name for each, name in zip(data, "xy", strict=False)]
    if len(data) != 2 or data != list(call.args[:2]) or names != ["x", "y"] or any(each.star for each in data):
        raise Obstacle("fit is given arguments that train_on_batch does not take")
    _through_guard(edit.place, call, QUICK_FIT, reuse.fit_may_be_one_batch, editor)
    editor.guard = "The diff keeps fit for data that is larger than one batch."


def set_evaluation_batch(edit: edits.SetEvaluationBatch, editor: Editor) -> None:
    call = editor.call(edit.place, edit.method)
    editor.rely_on(editor.judge.of_call(edit.place, evaluation.batches_may_be_larger))
    name, position = _EVALUATION_BATCH[edit.method]
    editor.set_argument(edit.place, call, name, str(edit.size), position)


def unroll_layer(edit: edits.UnrollLayer, editor: Editor) -> None:
    call = editor.call(edit.place, edit.kind)

    def judge(analysis: Analysis) -> Verdict:
        found = analysis.files.call_at(edit.place, edit.kind)
        return sizes.sequences_keep_their_length(analysis, found) if found else not_found(edit.place)

    editor.rely_on(editor.judge.at(edit.place, judge))
    editor.set_argument(edit.place, call, "unroll", editor.in_files_names(edit.place, _WITHOUT_GPU))
    editor.guard = "The diff keeps the loop on a GPU, where cuDNN runs it."


def compile_once(edit: edits.CompileOnce, editor: Editor) -> None:
    call = editor.call(edit.place, "compile")
    if not call.args or call.args[0].star or keyword_of(call.args[0]) not in (None, "optimizer"):
        raise Obstacle("the optimizer is not the first argument of compile")
    _through_guard(edit.place, call, COMPILE_ONCE, partial(reuse.compile_may_be_skipped, edited=edit.others), editor)
    editor.guard = "The diff still compiles when the optimizer, a setting or the weights to train have changed."


def _through_guard(
    place: CallPlace,
    call: cst.Call,
    guard: Guard,
    judge: Callable[[Analysis, ast.Call], Verdict],
    editor: Editor,
    **values: object,
) -> None:
    """Call the guard with the model, in place of the model's method."""
    if not isinstance(call.func, cst.Attribute) or name_of(call.func.value) == "super":
        raise Obstacle(f"the {name_of(call)} at {shown(place)} is not called on a model")
    editor.rely_on(editor.judge.of_call(place, judge))
    editor.rewrite(place, call, partial(as_function, name=editor.define(place, guard, **values)))


def load_once(edit: edits.LoadOnce, editor: Editor) -> None:
    call = editor.call(edit.place, "load_model")
    if not call.args or any(each.star or bool(each.keyword) != (each is not call.args[0]) for each in call.args):
        raise Obstacle("load_model is given more than a path and named options")
    editor.rely_on(editor.judge.of_call(edit.place, reuse.loaded_model_stays))
    name = cst.Name(editor.define(edit.place, LOAD_ONCE))
    editor.rewrite(edit.place, call, lambda node: node.with_changes(func=name, args=[cst.Arg(node.func), *node.args]))
    editor.guard = "The diff loads the model again when its file has changed."


def _is_one_row(node: ast.expr) -> bool:
    """Tell whether the expression makes a batch of one, as `row[None]` does."""
    match node:
        case ast.Subscript(_, ast.Tuple([first, *_]) | first):
            return getattr(first, "value", first) is None or last_name(first) == "newaxis"
        case ast.Call(function, [ast.List([only])]) if last_name(function) in ("array", "asarray", "constant"):
            return not isinstance(only, ast.Starred)
        case ast.Call(function) if last_name(function) == "expand_dims":
            return getattr(argument_of(node, 1, "axis"), "value", None) == 0
        case ast.Call(function, [*_, last] as given) if last_name(function) == "reshape":
            shape = last.elts if isinstance(last, ast.Tuple | ast.List) else given
            return bool(shape) and getattr(shape[0], "value", None) == 1
    return False
