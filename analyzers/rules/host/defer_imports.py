"""Importing modules takes much of a long start-up. Import only what training uses.

`python -X importtime` lists how long each module takes.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.lifecycle import SlowPhase


def advise(phase: SlowPhase) -> Advice | None:
    if phase.where.library != "import":
        return None
    return Advice(
        why="That is importing modules.",
        fix="`python -X importtime` lists them; drop or defer any that training does not use.",
        effect=None,
        severity="info",
    )


RULE = Rule(
    id="defer-imports",
    title="Slow imports",
    why=__doc__,
    symptoms=(SlowPhase,),
    priority=Priority.LAST_RESORT,
    results="identical",
    advise=advise,
    example=Example(
        needs="a start-up of half a minute",
        before="""
            import pandas as pd

            def save_history(history):
                pd.DataFrame(history).to_csv("history.csv")
        """,
        after="""
            def save_history(history):
                import pandas as pd

                pd.DataFrame(history).to_csv("history.csv")
        """,
    ),
)
