"""All the data is permuted in order to draw one batch. Shuffle once an epoch, or draw the indices directly.

`np.random.choice` with `replace=False` permutes everything too.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.symptoms.wording import call_name

_PERMUTING = (".permutation", "numpy.shuffle", "random.shuffle")


def advise(work: PythonWork) -> Advice | None:
    if not work.repeated or work.item_loop or work.phase == "between_epochs":
        return None
    calls = (*_PERMUTING, "numpy.choice") if work.line_with("permutes") else _PERMUTING
    line = work.line_calling(*calls)
    if line is None:
        return None
    return advice_on(
        line,
        why=f"{call_name(str(line.call_of(*calls)))} goes through all the data to pick one batch.",
        fix="Shuffle indices once an epoch and take slices of them, or draw a batch's indices with rng.integers.",
    )


RULE = Rule(
    id="shuffle-once",
    title="All the data is shuffled for one batch",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE,
    results="changes",
    advise=advise,
    example=Example(
        before="""
            for step in range(300):
                rows = np.random.choice(400_000, 32, replace=False) % 4096
                train_step(x[rows], y[rows])
        """,
        after="""
            for step in range(300):
                rows = rng.integers(400_000, size=32) % 4096
                train_step(x[rows], y[rows])
        """,
    ),
)
