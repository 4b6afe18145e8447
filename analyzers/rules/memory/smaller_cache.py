"""A `cache()` keeps every element in memory, and they are large. Cache earlier, or to a file.

A decoded image in float32 is tens of times the size of its JPEG.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder != "cache":
        return None
    return Advice(
        fix="Cache before the stage that makes the elements large, cache to a file with `cache(path)`, or remove it.",
        effect=None,
    )


RULE = Rule(
    id="smaller-cache",
    title="Memory keeps growing, in a cache",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        before="model.fit(photos.take(64).map(decode).cache().batch(32), epochs=2, verbose=2)",
        after="""
            model.fit(photos.take(64).map(decode).cache("decoded").batch(32), epochs=2, verbose=2)
        """,
    ),
)
