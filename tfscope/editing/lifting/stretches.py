"""Find the statements round a place, and choose among the runs of them that could be lifted."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.editing.editor import Editor, Obstacle, PlaceNotFound, Unsafe, shown
from tfscope.editing.lifting.plan import Plan
from tfscope.editing.wrappers import judged
from tfscope.recording.notes import CallPlace


def block_at(place: CallPlace, editor: Editor) -> tuple[Analysis, list[ast.stmt], ast.stmt]:
    """Return the analysis, the block of the statement that makes a call at the place, and that statement."""
    editor.file(place)
    analysis = editor.judge.analysis_at(place)
    if analysis.files.get(place.file) is None:
        raise Obstacle(editor.judge.at(place, lambda _: not_found(place)).reason)
    calls = [each for each in analysis.files.nodes_at(place) if isinstance(each, ast.Call)]
    if not calls:
        raise PlaceNotFound(f"could not find a call at {shown(place)}")
    file = analysis.files.file_of(calls[0])
    statement = file.statement_of(calls[0])
    assert isinstance(statement, ast.stmt)
    return analysis, [each for each in file.block_of(statement) if isinstance(each, ast.stmt)], statement


def best_plan(
    place: CallPlace,
    editor: Editor,
    stretches: Sequence[Sequence[ast.stmt]],
    plan_for: Callable[[Sequence[ast.stmt]], Plan],
) -> Plan:
    """Return the first plan that is safe, or else the first that may be. Raise the last one's fault if none is."""
    plans = []
    for stretch in stretches:
        plan = plan_for(stretch)
        plans.append(replace(plan, compiled=judged(place, editor, lambda _: plan.compiled)))  # noqa: B023
        if plans[-1].compiled.verdict.is_safe:
            return plans[-1]
    for plan in plans:
        if not plan.compiled.verdict.is_unsafe:
            return plan
    if not plans:
        raise Obstacle(f"the statements at {shown(place)} are part of another step")
    raise Unsafe(plans[-1].compiled.verdict.reason)


def may_be_lifted(statement: ast.stmt) -> bool:
    """Tell whether it is plain enough to be taken along with a step that it stands beside."""
    return isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)


def runs_model(analysis: Analysis, statement: ast.stmt) -> bool:
    """Tell whether it uses a model or its variables, and could do so in a graph."""
    does = {each.does for each in effects_of(analysis.extent([statement]))}
    return Does.READ_WEIGHTS in does and does <= {Does.READ_WEIGHTS, Does.DRAW_IN_GRAPH}
