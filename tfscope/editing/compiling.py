"""Edit what a model is compiled with: its metrics, and its loss together with the labels that it is given."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import evaluation, keras_calls
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import origins
from tfscope.collectors.project.scopes import argument_of, last_name
from tfscope.collectors.project.values import Kind
from tfscope.editing.calls import keyword_of, without_argument
from tfscope.editing.editor import Editor, Obstacle, PlaceNotFound, Unsafe, shown
from tfscope.recording.notes import CallPlace

_SPARSE = {
    "categorical_crossentropy": "sparse_categorical_crossentropy",
    "categorical_accuracy": "sparse_categorical_accuracy",
    "top_k_categorical_accuracy": "sparse_top_k_categorical_accuracy",
    "CategoricalCrossentropy": "SparseCategoricalCrossentropy",
    "CategoricalAccuracy": "SparseCategoricalAccuracy",
}
# Keras chooses the form of these by the shape of the labels.
_EITHER_FORM = ("accuracy", "acc")
_KEEPS_ROWS = ("array", "asarray", "astype", "copy")


def _compile_call(place: CallPlace, editor: Editor) -> tuple[Analysis, ast.Call]:
    editor.call(place, "compile")
    call = editor.judge.analysis.files.call_at(place, "compile")
    if call is None:
        raise PlaceNotFound(f"the code at {shown(place)} could not be analysed")
    return editor.judge.analysis, call


def remove_metric(edit: edits.RemoveMetric, editor: Editor) -> None:
    analysis, call = _compile_call(edit.place, editor)
    metrics = argument_of(call, None, "metrics")
    if not isinstance(metrics, ast.List):
        raise Obstacle(f"the metrics are not listed at {shown(edit.place)}")
    scope = edit.code and analysis.files.function_at(edit.code)
    costly = [each for each in metrics.elts if scope in analysis.extent(functions=_entries(analysis, each)).scopes]
    costly = costly or [each for each in metrics.elts if getattr(each, "value", None) not in _EITHER_FORM]
    if len(costly) != 1:
        raise Obstacle(f"it is unknown which of the metrics at {shown(edit.place)} is the costly one")
    editor.rely_on(editor.judge.of_call(edit.place, evaluation.metric_is_unread))
    editor.rely_on(evaluation.metric_only_reports(analysis, costly[0]))
    written = editor.call(edit.place, "compile")
    if len(metrics.elts) == 1:
        editor.rewrite(edit.place, written, partial(without_argument, name="metrics"))
        return
    listed = next(each.value for each in written.args if keyword_of(each) == "metrics")
    editor.rewrite(edit.place, listed, partial(_without_element, metrics.elts.index(costly[0])))


def _entries(analysis: Analysis, metric: ast.expr) -> list[Any]:
    return [scope for value in analysis.heap.values[metric] for scope in analysis.heap.entries(value)]


def _without_element(index: int, listed: cst.List) -> cst.List:
    *earlier, last = (each for number, each in enumerate(listed.elements) if number != index)
    return listed.with_changes(elements=[*earlier, last.with_changes(comma=listed.elements[-1].comma)])


def use_integer_labels(edit: edits.UseIntegerLabels, editor: Editor) -> None:
    """The one-hot arrays stay as they are, for any other code that reads them."""
    analysis, call = _compile_call(edit.place, editor)
    files = analysis.files
    models = keras_calls.models_of(analysis, call)
    metrics = argument_of(call, None, "metrics") or ast.List([])
    loss = argument_of(call, 1, "loss")
    if loss is None or not isinstance(metrics, ast.List):
        raise Obstacle(f"the loss and the metrics are not written out at {shown(edit.place)}")
    named = [each for each in (loss, *metrics.elts) if getattr(each, "value", None) not in _EITHER_FORM]
    if not all(map(_has_sparse_form, named)):
        raise Obstacle(f"the loss or a metric at {shown(edit.place)} has no form for integer labels")
    others = [each for each in keras_calls.calls_on(analysis, models, {"compile"}) if each is not call]
    others += [each for each in analysis.heap.calls() if last_name(each.func) == "load_model"]
    if unfollowed := [*others, *keras_calls.hidden_runs(analysis, models)]:
        raise Unsafe(f"{files.shown(unfollowed[0])} may run the model on one-hot labels too")
    own = [each for each in models if each.kind is Kind.INSTANCE]
    if any({"train_step", "test_step", "compute_loss"} & analysis.heap.member_names(each) for each in own):
        raise Unsafe("the model's own step may need one-hot labels")
    labels = [each for run in keras_calls.calls_on(analysis, models) for each in _labels_of(analysis, run)]
    editor.rely_on(editor.judge.of_whole_project())
    for each in labels:
        place = CallPlace(files.file_of(each).path, each.lineno)
        editor.rewrite(place, editor.file(place).expression_for(each), _as_indices)
    for each in named:
        target = each.func if isinstance(each, ast.Call) else each
        editor.rewrite(edit.place, editor.file(edit.place).expression_for(target), _as_sparse)


def _has_sparse_form(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return node.value in _SPARSE
    function = node.func if isinstance(node, ast.Call) else node
    options = {each.arg for each in getattr(node, "keywords", ())}
    is_plain = options <= {"from_logits", "name"} and not getattr(node, "args", ())
    return isinstance(function, ast.Attribute) and function.attr in _SPARSE and is_plain


def _as_sparse(node: Any) -> cst.BaseExpression:
    if isinstance(node, cst.Attribute):
        return node.with_changes(attr=cst.Name(_SPARSE[node.attr.value]))
    return node.with_changes(value=node.value.replace(node.raw_value, _SPARSE[node.raw_value]))


def _as_indices(labels: cst.BaseExpression) -> cst.BaseExpression:
    return cst.Call(cst.Attribute(labels, cst.Name("argmax")), [cst.Arg(cst.parse_expression("-1"))])


def _labels_of(analysis: Analysis, run: ast.Call) -> Iterator[ast.expr]:
    """Yield the labels that a call gives the model. Raise unless each is known to be one-hot."""
    if last_name(run.func).startswith("predict"):
        return
    given = [argument_of(run, 1, "y")]
    if validation := argument_of(run, 7, "validation_data") if last_name(run.func) == "fit" else None:
        given.append(validation.elts[1] if isinstance(validation, ast.Tuple | ast.List) else None)
    is_hidden = any(each.arg is None for each in run.keywords)
    for labels in given:
        if labels is None or is_hidden or not _is_one_hot(analysis, labels, set()):
            raise Unsafe(f"the labels at {analysis.files.shown(run)} are not known to come from to_categorical")
        yield labels


def _is_one_hot(analysis: Analysis, node: ast.AST | None, seen: set[ast.AST]) -> bool:
    """Follow it back through names, choices of rows, and `train_test_split`."""
    heap = analysis.heap
    if node is None or node in seen:
        return node is not None
    seen.add(node)
    if any(
        store.owner in heap.values[node]
        for store in heap.stores
        if isinstance(store.node, ast.Subscript | ast.AugAssign)
    ):
        return False
    match node:
        case ast.Call(function) if last_name(function) == "to_categorical":
            return any(each.package == "keras" for each in heap.called(node))
        case ast.Call(ast.Attribute(whole, name), given) if name in _KEEPS_ROWS:
            return _is_one_hot(analysis, given[0] if name.endswith("array") else whole, seen)
        case ast.Subscript(whole, index) if not isinstance(index, ast.Tuple):
            return _is_one_hot(analysis, whole, seen)
        case ast.Name() if parts := _split_from(analysis, node):
            return all(_is_one_hot(analysis, each, seen) for each in parts)
        case ast.Name() | ast.Attribute():
            return all(_is_one_hot(analysis, each, seen) for each in origins(heap, node))
    return False


def _split_from(analysis: Analysis, name: ast.Name) -> list[ast.expr]:
    """Return the array that `train_test_split` made this variable from, if that is its only source."""
    file = analysis.files.file_of(name)
    [binding, *others] = file.reaching(name) or [name]
    match file.parents[binding], file.statement_of(binding):
        case ast.Tuple(targets), ast.Assign(_, ast.Call(function, arrays)) if not others:
            if last_name(function) == "train_test_split" and len(targets) == 2 * len(arrays):
                return [arrays[[*targets].index(binding) // 2]]  # type: ignore[arg-type]
    return []
