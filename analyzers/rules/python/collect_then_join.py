"""An array or a table is copied whole in order to add to it. Collect the parts, and join them once.

`np.append` and `pd.concat` return a new copy, so each addition costs more than the last.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    line = work.line_with("grows")
    if line is None:
        return None
    name = line.source.subject
    return advice_on(
        line,
        why=f"It copies all of `{name}` each time that it adds to it.",
        fix=f"Append the new parts to a list and join them once at the end, or preallocate `{name}` and write into it.",
    )


RULE = Rule(
    id="collect-then-join",
    title="An array that is copied in order to add to it",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 8,
    results="identical",
    advise=advise,
    example=Example(
        before="""
            seen = x[:0]
            for step in range(500):
                train_step(x[:32], y[:32])
                seen = np.concatenate([seen, x[:512]])
            result = seen.sum()
        """,
        after="""
            parts = []
            for step in range(500):
                train_step(x[:32], y[:32])
                parts.append(x[:512])
            result = np.concatenate(parts).sum()
        """,
    ),
)
