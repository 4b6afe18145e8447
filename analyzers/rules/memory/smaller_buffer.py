"""A buffer takes more memory as it fills, up to its bound. Make it smaller, or store a smaller type.

The system gives an array its memory only as that is first written, so even one that was made at the start can grow.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth

_FIXES = {
    "bounded_collection": "Lower its bound, or store the items in a smaller type.",
    "reserved_arrays": "Make the buffer smaller, or store it in a smaller type.",
}


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder not in _FIXES:
        return None
    return Advice(fix=_FIXES[growth.holder], effect=None)


RULE = Rule(
    id="smaller-buffer",
    title="Memory keeps growing, as a buffer fills",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="changes",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        before="""
            replay = np.zeros((10_000, 84, 84), "float64")
        """,
        after="""
            replay = np.zeros((10_000, 84, 84), "uint8")
        """,
    ),
)
