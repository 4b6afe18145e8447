"""A line in the loop reads only what never changes. Compute it once, before the loop.

The line's own file is all that is looked at, so check that no other file changes what it reads.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    line = work.line_with("invariant")
    if line is None:
        return None
    return advice_on(
        line,
        why=f"Nothing in its file changes `{line.source.subject}`, so each result is the same.",
        fix=f"Compute line {line.where.line} once, before the loop, and reuse the result.",
    )


RULE = Rule(
    id="hoist",
    title="The same result, worked out in every step",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 4,
    results="identical",
    assumptions=("No other file changes what the line reads.",),
    advise=advise,
    example=Example(
        before="""
            for step in range(400):
                centre = np.median(x, axis=0)
                train_step(x[:32] - centre, y[:32])
        """,
        after="""
            centre = np.median(x, axis=0)
            for step in range(400):
                train_step(x[:32] - centre, y[:32])
        """,
    ),
)
