"""pyplot keeps every figure that is not closed. Close each one once it has been saved.

Saving a figure does not release it, and neither does dropping your own name for it.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder != "figures":
        return None
    return Advice(fix="Call `plt.close(figure)` once each has been saved.", effect=None)


RULE = Rule(
    id="close-figures",
    title="Memory keeps growing, in open figures",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        runs_in_tests=False,
        before="""
            figure = plt.figure()
            figure.savefig("samples.png")
        """,
        after="""
            figure = plt.figure()
            figure.savefig("samples.png")
            plt.close(figure)
        """,
    ),
)
