"""The worker processes grow. Close each pool, or restart its workers.

A forked worker shares its parent's memory only until it touches it, and even reading a Python object writes to it.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder != "workers":
        return None
    return Advice(
        fix=(
            "Close each pool when it is done with, or restart its workers (`maxtasksperchild`). A forked worker "
            "also copies every Python object that it reads, so keep shared data in numpy arrays."
        ),
        effect=None,
    )


RULE = Rule(
    id="restart-workers",
    title="Memory keeps growing, in worker processes",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        setup="import multiprocessing",
        before="""
            for epoch in range(3):
                pool = multiprocessing.Pool(2)
                result = pool.map(abs, range(8))
        """,
        after="""
            for epoch in range(3):
                with multiprocessing.Pool(2) as pool:
                    result = pool.map(abs, range(8))
        """,
    ),
)
