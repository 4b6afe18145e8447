"""Work is done on a whole array, and then a batch is taken from the result. Take the batch first, or do the work once.

All but the batch's rows are thrown away.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    line = work.line_with("slices_late")
    if line is None:
        return None
    name = line.source.subject
    return advice_on(
        line,
        why=f"It works on the whole of `{name}`, and then keeps a part of the result.",
        fix=f"Index the batch's rows first and work on only those, or do the work on `{name}` once before the loop.",
    )


RULE = Rule(
    id="slice-first",
    title="Work on all the data for one batch",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 7,
    results="identical",
    advise=advise,
    example=Example(
        setup="pixels = np.tile(x, (40, 1))",
        before="""
            for rows in rng.integers(4096, size=(300, 32)):
                batch = (pixels / 255)[rows]
                train_step(batch, y[rows])
        """,
        after="""
            for rows in rng.integers(4096, size=(300, 32)):
                batch = pixels[rows] / 255
                train_step(batch, y[rows])
        """,
    ),
)
