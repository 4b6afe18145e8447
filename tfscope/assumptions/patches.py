"""Find what a user's patch could freeze or leave stale, by setting the patched project against the original."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

from tfscope.assumptions import checks, eager_mode, executions, files
from tfscope.assumptions.wording import of_conflict
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants
from tfscope.collectors.project.extent import is_through_new_self
from tfscope.collectors.project.scopes import LOOPS, Scope, argument_of, last_name
from tfscope.collectors.project.state import conflicts
from tfscope.recording.verdicts import Verdict, unknown, worst

IsChanged = Callable[[str, int], bool]
"""Is given a file and a line, and tells whether the patch touches that line."""
_MEMOISERS = {"lru_cache", "cache", "cached_property"}


def without_lines(verdict: Verdict) -> str:
    """Return its reason in a form that a patch does not alter by moving lines."""
    return re.sub(r":\d+", "", verdict.reason)


def counts_steps(analysis: Analysis) -> bool:
    """Tell whether the job may act on its count of steps, which a rehearsal's shortened passes never reach."""
    for scope in analysis.heap.running:
        if scope.name.startswith("on_") and "batch" in scope.name:
            return True
        for node in scope.nodes:
            match node:
                case ast.Attribute(_, "iterations" | "assign_add") | ast.AugAssign(_, ast.Add(), ast.Constant(1)):
                    return True
    return False


def hazards(analysis: Analysis, is_changed: IsChanged) -> Iterator[Verdict]:
    """Yield a verdict on each thing that is done once and then relied on."""
    is_all_eager = any(_turns_eager_mode_on(analysis, call) for call in analysis.heap.calls())
    for function, maker in () if is_all_eager else eager_mode.compiled_functions(analysis).items():
        yield eager_mode.of_unguarded(analysis, function)
        if _is_set(analysis, maker, "jit_compile"):
            yield checks.of_functions(analysis, [function])
    for call in eager_mode.compile_calls(analysis):
        yield from _of_compile(analysis, call, is_all_eager)
    for function in analysis.heap.running:
        if function.decorators & _MEMOISERS:
            yield _kept_result(analysis, [], [function], function.nodes[0])
    yield from _of_moved_work(analysis, is_changed)


def _is_set(analysis: Analysis, call: ast.AST, name: str) -> bool:
    given = argument_of(call, None, name) if isinstance(call, ast.Call) else None
    return given is not None and constants(analysis.heap, given) not in ({False}, {None})


def _turns_eager_mode_on(analysis: Analysis, call: ast.Call) -> bool:
    is_switch = last_name(call.func).endswith("run_functions_eagerly")
    return is_switch and constants(analysis.heap, argument_of(call, 0, "run_eagerly")) != {False}


def _of_compile(analysis: Analysis, call: ast.Call, is_all_eager: bool) -> Iterator[Verdict]:
    if not is_all_eager and not _is_set(analysis, call, "run_eagerly"):
        yield eager_mode.of_keras_steps(analysis, call)
    if _is_set(analysis, call, "jit_compile"):
        yield checks.of_compile(analysis, call)
    counts = constants(analysis.heap, argument_of(call, None, "steps_per_execution")) or ()
    for count in (each for each in counts if isinstance(each, int) and each > 1):
        yield executions.for_whole_job(analysis, call, (), count, is_keras_3=True)


def _of_moved_work(analysis: Analysis, is_changed: IsChanged) -> Iterator[Verdict]:
    """Judge each assignment that the patch touches and whose result outlives a round of some loop."""
    for scope in analysis.heap.running:
        for statement in scope.nodes:
            if isinstance(statement, ast.Assign) and is_changed(scope.file.path, statement.lineno):
                yield from _of_assignment(analysis, statement)


def _of_assignment(analysis: Analysis, statement: ast.Assign) -> Iterator[Verdict]:
    scope = analysis.files.scope_of[statement]
    is_field = any(isinstance(each, ast.Attribute | ast.Subscript) for each in statement.targets)
    is_remembered = any(isinstance(each, ast.If) for each in scope.file.ancestors(statement))
    is_set_up = scope.parent is None and not scope.file.loops_around(statement)
    if is_set_up or (is_field and (is_remembered or is_through_new_self(analysis.graph, statement.targets[0]))):
        yield _kept_result(analysis, [statement.value], [], statement)
        return
    block = scope.file.block_of(statement)
    later = [each for each in block[block.index(statement) + 1 :] if any(isinstance(n, LOOPS) for n in ast.walk(each))]
    loops = analysis.extent(later)
    for conflict in conflicts(analysis.extent([statement.value]), analysis.after(statement)) if later else ():
        if conflict.store in loops or analysis.files.scope_of[conflict.store] in analysis.graph.any_time:
            yield of_conflict(analysis.files, conflict, "a value that the patch works out early")


def _kept_result(analysis: Analysis, nodes: list[ast.AST], functions: list[Scope], start: ast.AST) -> Verdict:
    code = analysis.extent(nodes, functions)
    subject = "a value that the patch keeps"
    found = [of_conflict(analysis.files, each, subject) for each in conflicts(code, analysis.after(start))]
    found.append(files.files_are_not_written(analysis, files.files_read_by(analysis, code), [start]))
    is_model_run = any(
        last_name(call.func) in ("predict", "predict_on_batch") or _calls_layer(analysis, call) for call in code.calls
    )
    if is_model_run:
        reason = f"{subject} comes from a model ({analysis.files.shown(start)})"
        found.append(unknown(reason, "Do that model's weights stay the same for as long as the value is used?"))
    return worst(found)


def _calls_layer(analysis: Analysis, call: ast.Call) -> bool:
    """A layer that is called on the output of `keras.Input` is only being put into a model."""
    heap = analysis.heap
    is_on_data = any(libraries.is_data(value) for each in call.args for value in heap.values[each])
    return is_on_data and any(heap.is_keras(each) and not each.is_part for each in heap.values[call.func])
