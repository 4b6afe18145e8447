"""`copy.deepcopy` runs in the loop. Copy only what is changed afterwards.

It visits every object in what it is given, in Python.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    line = work.line_calling("copy.deepcopy")
    if line is None or not work.repeated:
        return None
    return advice_on(
        line,
        why="copy.deepcopy visits every object in what it is given.",
        fix=(
            "Drop the deepcopy, or copy only what is changed afterwards (array.copy(), or a slice of the batch's rows)."
        ),
    )


RULE = Rule(
    id="no-deepcopy",
    title="A deep copy in every step",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE,
    results="identical",
    advise=advise,
    example=Example(
        setup="""
            import copy

            state = {"board": x[:512].tolist(), "turn": 0}
        """,
        before="""
            for step in range(300):
                ahead = copy.deepcopy(state)
                ahead["turn"] = step
                train_step(x[:32], y[:32])
        """,
        after="""
            for step in range(300):
                ahead = {**state, "turn": step}
                train_step(x[:32], y[:32])
        """,
    ),
)
