"""A collection gains something in every step or epoch, and never lets go. Keep only what is needed later.

A list of predictions or batches holds all of their memory until the job ends.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder != "collection":
        return None
    return Advice(
        fix=(
            "Keep only what is needed later (a number, or the last few in a `deque(maxlen=...)`), "
            "or write them to disk."
        ),
        effect=None,
    )


RULE = Rule(
    id="keep-less",
    title="Memory keeps growing, in a collection",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        before="""
            seen = [model.predict_on_batch(x) for _ in range(20)]
            result = [each.mean() for each in seen]
        """,
        after="result = [model.predict_on_batch(x).mean() for _ in range(20)]",
    ),
)
