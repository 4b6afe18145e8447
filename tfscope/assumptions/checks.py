"""Judge whether a job relies on an error that its step raises. XLA drops assertions and checks for bad values."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from tfscope.assumptions import eager_mode, handlers
from tfscope.assumptions.keras_calls import calls_on, models_of
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.scopes import Scope, dotted, last_name
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

# These are raised while the step is traced, so XLA does not drop them.
_STATIC_CHECKS = ("shapes", "rank", "type", "scalar", "integer", "dtype")
_NOT_COMPILED = tuple(
    f"tensorflow.{name}" for name in ("print", "summary.", "py_func", "numpy_function", "strings.", "io.", "sparse.")
)
# XLA has only some of these ops, or has them only for some arguments.
_MAY_NOT_COMPILE = re.compile(
    r"(tensorflow|keras\.ops)\.((image|ragged|signal|raw_ops|lookup|sets|linalg)\..*"
    r"|(math\.)?(unique\w*|bincount|\w*segment_\w+))"
    r"|tensorflow\.(dynamic_partition|edit_distance|histogram_fixed_width|nn\.ctc_\w+|random\.(poisson|gamma))"
)
_LOOKS_UP = re.compile(r"tensorflow\.(gather(_nd)?|nn\.embedding_lookup)|keras\.ops\.take(_along_axis)?")


def none_is_needed(analysis: Analysis, place: CallPlace) -> Verdict:
    """`place` is a call of `compile`, or a tf.function."""
    if call := analysis.files.call_at(place, "compile"):
        return of_compile(analysis, call)
    functions = _compiled_at(analysis, place)
    return of_functions(analysis, functions) if functions else not_found(place)


def indices_stay_in_range(analysis: Analysis, place: CallPlace) -> Verdict:
    """Only the project's own lookups count. A job may come to rely on XLA's giving the nearest row for those."""
    if call := analysis.files.call_at(place, "compile"):
        code = eager_mode.keras_step(analysis, call)
    else:
        code = analysis.extent(functions=_compiled_at(analysis, place), in_graph=True)
    lookups = (
        analysis.files.shown(call) for call, function in code.library_calls() if _LOOKS_UP.fullmatch(function.name)
    )
    return worst(
        unknown(f"without XLA, an index that is out of range fails at {each}", f"Is every index at {each} in range?")
        for each in lookups
    )


def _compiled_at(analysis: Analysis, place: CallPlace) -> list[Scope]:
    there = analysis.files.nodes_at(place)
    compiled = eager_mode.compiled_functions(analysis)
    return [scope for scope, maker in compiled.items() if maker in there or scope.node in there[-1:]]


def of_compile(analysis: Analysis, call: ast.Call) -> Verdict:
    runs = calls_on(analysis, models_of(analysis, call))
    return worst(_reliances(analysis, eager_mode.keras_step(analysis, call), runs))


def of_functions(analysis: Analysis, functions: Sequence[Scope]) -> Verdict:
    code = analysis.extent(functions=functions, in_graph=True)
    return worst(_reliances(analysis, code, [each.nodes[0] for each in functions]))


def _reliances(analysis: Analysis, code: Extent, starts: Sequence[ast.AST]) -> Iterator[Verdict]:
    files = analysis.files
    for effect in effects_of(code):
        if effect.does is Does.CHECK and not effect.what.endswith(_STATIC_CHECKS):
            yield unsafe(f"the step {effect.what} ({files.shown(effect.node)}), which XLA drops")
    for call, function in code.library_calls():
        if function.name.startswith(_NOT_COMPILED):  # it may be in a branch that the job has not taken yet
            yield unsafe(f"the step calls {dotted(call.func)} ({files.shown(call)}), which XLA cannot compile")
    yield from _ops_in_branches(code)
    for call in analysis.heap.calls():
        if last_name(call.func) == "enable_check_numerics":
            yield unsafe(f"{files.shown(call)} turns on checks that XLA drops")
    for handler, errors in handlers.around_step(analysis, starts):
        place = files.shown(handler)
        reason = f"{place} catches errors of the step, and XLA raises fewer"
        if any(each.name.startswith("tensorflow.errors.") for each in errors):
            yield unsafe(reason)
        yield unknown(reason, f"Does the job do without {place} catching bad values or indices in a step?")


def _ops_in_branches(code: Extent) -> Iterator[Verdict]:
    """A trial compiles only the branches that the job takes at first."""
    branches = [part for each in code.nodes if isinstance(each, ast.If | ast.IfExp) for part in ast.walk(each)]
    in_branches = {*branches, *(node for scope in code.graph.called_from(branches) for node in scope.nodes)}
    for call, function in code.library_calls():
        if call in in_branches and _MAY_NOT_COMPILE.fullmatch(function.name):
            place = code.files.shown(call)
            reason = f"the step may call {dotted(call.func)} later ({place})"
            yield unknown(reason, f"Can XLA compile the call at {place}?")
