"""Batches are picked out of a DataFrame. Convert it to arrays once.

Each pandas lookup builds new objects, at far more than the cost of indexing an array.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    if not work.repeated or work.where.library != "pandas":
        return None
    return Advice(
        why="Each pandas lookup builds new objects, at far more than an array's cost.",
        fix=(
            "Convert the columns to numpy arrays once, before training (.to_numpy()), along with any filtering or "
            "grouping, and index those with the whole batch's rows."
        ),
        effect=AtStake(work.cost_s),
    )


RULE = Rule(
    id="frame-to-numpy",
    title="Batches that are picked out of a DataFrame",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 3,
    results="identical",
    advise=advise,
    example=Example(
        setup="""
            import pandas as pd

            frame = pd.DataFrame(x)
        """,
        before="""
            for rows in rng.integers(4096, size=(300, 128)):
                batch = np.stack([frame.iloc[row] for row in rows])
                train_step(batch, y[rows])
        """,
        after="""
            table = frame.to_numpy()
            for rows in rng.integers(4096, size=(300, 128)):
                batch = table[rows]
                train_step(batch, y[rows])
        """,
    ),
)
