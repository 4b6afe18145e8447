"""A long-lived list or deque is converted whole, again and again. Keep it in an array, or convert only what is needed.

Converting visits every item, however few of them are new or used.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    line = work.line_with("converts")
    if line is None:
        return None
    name = line.source.subject
    return advice_on(
        line,
        why=f"It converts the whole of `{name}` each time, however little of it is new or used.",
        fix=(
            f"Keep `{name}` in a preallocated array (a ring buffer, if old entries drop out) and index that, "
            "or convert only the items that are needed."
        ),
    )


RULE = Rule(
    id="keep-array",
    title="A list that is converted whole, again and again",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 7,
    results="identical",
    advise=advise,
    example=Example(
        before="""
            memory = x.tolist()
            for rows in rng.integers(4096, size=(400, 32)):
                batch = np.array(memory, "float32")[rows]
                train_step(batch, y[rows])
        """,
        after="""
            memory = x.copy()
            for rows in rng.integers(4096, size=(400, 32)):
                batch = memory[rows]
                train_step(batch, y[rows])
        """,
    ),
)
