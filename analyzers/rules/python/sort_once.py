"""A list is sorted again in every step. Sort it once, or keep it in a heap.

Sorting visits every item, even when few or none have changed.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.symptoms.wording import code_name

_SORTING = ("sorted", ".sort")


def advise(work: PythonWork) -> Advice | None:
    line = work.line_calling(*_SORTING)
    if line is None or not work.repeated or work.phase == "between_epochs":
        return None
    if str(line.call_of(*_SORTING)).startswith("numpy"):
        return None
    return advice_on(
        line,
        fix=(
            f"Sort once before the loop, and keep the order, instead of sorting in {code_name(work.where)} each time. "
            "If entries come and go, keep them in a heap (heapq)."
        ),
    )


RULE = Rule(
    id="sort-once",
    title="A list that is sorted in every step",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 1,
    results="identical",
    advise=advise,
    example=Example(
        setup="priorities = list(zip(rng.random(8192).tolist(), range(8192)))",
        before="""
            for step in range(400):
                row = sorted(priorities)[step][1] % 4000
                train_step(x[row : row + 32], y[row : row + 32])
        """,
        after="""
            in_order = sorted(priorities)
            for step in range(400):
                row = in_order[step][1] % 4000
                train_step(x[row : row + 32], y[row : row + 32])
        """,
    ),
)
