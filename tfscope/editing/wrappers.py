"""Choose the code that makes a function a graph: a plain tf.function, or one with a guard."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from tfscope.assumptions.graphs import Compiled
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import dotted
from tfscope.editing.editor import Editor
from tfscope.editing.guards import FEW_TRACES, RETRACE
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict

# One graph then serves every size that a dimension has. TensorFlow has had this name for it since 2.9.
ANY_SHAPE = "reduce_retracing=True"


def judged(place: CallPlace, editor: Editor, judge: Callable[[Analysis], Compiled | None]) -> Compiled:
    found: list[Compiled] = []

    def ask(analysis: Analysis) -> Verdict:
        found.append(judge(analysis) or Compiled(not_found(place)))
        return found[0].verdict

    verdict = editor.judge.of_plan(place, ask)
    return replace(found[0], verdict=verdict) if found else Compiled(verdict)


def wrapper_for(place: CallPlace, compiled: Compiled, parameters: str, editor: Editor, shapes_vary: bool) -> str:
    """A graph for any shape is used only where the shapes were seen to vary, since a trial then traces it."""
    editor.rely_on(compiled.verdict)
    takes_any_shape = shapes_vary and not compiled.needs_sizes
    if not compiled.keys and takes_any_shape:
        return editor.in_files_names(place, f"tf.function({ANY_SHAPE})")
    if not compiled.keys and not (compiled.may_vary or shapes_vary):
        return editor.in_files_names(place, "tf.function")
    if not compiled.keys and not compiled.owner:
        editor.guard = "The diff goes back to eager if the shapes keep changing."
        return editor.define(place, FEW_TRACES)
    state = ast.parse(f"[{', '.join(compiled.keys or [compiled.owner or ''])}]", mode="eval").body
    assert isinstance(state, ast.List)
    names = dict.fromkeys(dotted(each.value if isinstance(each, ast.Starred) else each) for each in state.elts)
    editor.guard = f"The diff traces it again when one of these has changed: {', '.join(names)}."
    guard = editor.define(place, RETRACE, OPTIONS=f", {ANY_SHAPE}" if takes_any_shape else "")
    return f"{guard}(lambda {parameters}: {ast.unparse(state)})".replace("lambda :", "lambda:")
