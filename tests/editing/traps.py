"""Run trap jobs before and after their edit, unless the edit is withheld, and print what both learnt and printed."""

import ast
import contextlib
import dataclasses
import json
import re
import sys
from pathlib import Path

from tests.editing import blind_trap_jobs, trap_jobs
from tests.editing.steps import outcome_of, source_of

LOSS = "tf.reduce_mean((model(x) - y) ** 2)"
EDITED_CALLS = re.compile(r"(apply_gradients|assign|set_weights|predict|evaluate|fit|compile|model)$")
TRAPS = trap_jobs.TRAPS | blind_trap_jobs.TRAPS


def edit_at(path, number, line, seen):
    from tfscope.analyzers.facts.survey import SeenValue
    from tfscope.analyzers.rules import edits
    from tfscope.recording.notes import CallPlace

    edit = getattr(edits, line.rpartition("# ")[2])
    method = re.search(r"\.(predict|evaluate)\(|$", line)[1]
    given = {"seen": tuple(SeenValue(**each) for each in seen.describe()), "method": method, "size": 64}
    names = {each.name for each in dataclasses.fields(edit)}
    calls = [each for each in ast.walk(ast.parse(line.strip())) if isinstance(each, ast.Call)]
    call = next(each for each in calls if EDITED_CALLS.search(ast.unparse(each.func)))
    place = CallPlace(str(path), number, (number, call.end_col_offset + len(line) - len(line.lstrip())))
    return edit(place, **{name: value for name, value in given.items() if name in names})


def tried(path, body):
    """Like `tune`, it sees the values of only the first steps."""
    from tfscope.assumptions.judge import SourceJudge
    from tfscope.collectors.trial.seen_values import SeenValues
    from tfscope.editing.apply import apply_edits
    from tfscope.editing.editor import Obstacle

    source = source_of(body.replace("LOSS", LOSS))
    [(number, line)] = [each for each in enumerate(source.splitlines(), 1) if "  # " in each[1]]
    seen, frames = SeenValues(), []

    def watch():
        frames.append(sys._getframe(1))
        if len(frames) <= 8:
            seen.note(frames[-1])

    path.write_text(source.replace(line, re.sub(r"(?=\S)", "watch(); ", line, count=1)))
    before = outcome_of(path, watch=watch)
    path.write_text(source)
    try:
        edited = apply_edits([edit_at(path, number, line, seen)], SourceJudge({str(path): source}.get, [str(path)]))
    except Obstacle as why:
        return {"answer": "unsafe", "reason": str(why)}
    if not edited.verdict.is_safe:
        return {"answer": edited.verdict.answer, "reason": edited.verdict.reason}
    path = path.with_stem(f"edited_{path.stem}")
    path.write_bytes(*edited.files.values())
    try:
        after = outcome_of(path)
    except Exception as error:
        after = {"weights": [], "printed": repr(error)}
    return {"answer": "safe", "before": before, "after": after}


if __name__ == "__main__":
    folder, *wanted = sys.argv[1:]
    with contextlib.chdir(folder):
        paths = {name: Path(folder, f"trap_{number}.py") for number, name in enumerate(TRAPS)}
        print(json.dumps({name: tried(paths[name], TRAPS[name]) for name in wanted}))
