"""New graphs, or new ops, are made in the loop, and each is kept. Make them once.

A `tf.function` keeps a graph for every shape and Python value that it has seen, and a Session's graph never drops
an op.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth

_FIXES = {
    "growing_graph": "Build these ops once, before the loop, and call `graph.finalize()` to find any others.",
    "retracing": "Make the function once, outside the loop, and give it tensors of one shape or an `input_signature`.",
}


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder not in _FIXES:
        return None
    return Advice(fix=_FIXES[growth.holder], effect=None)


RULE = Rule(
    id="fewer-graphs",
    title="Memory keeps growing, in graphs",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        before="""
            step = tf.function(update)
            for size in range(20, 25):
                step(x[:size], y[:size])
        """,
        after="""
            step = tf.function(update, input_signature=BATCH_SPEC)
            for size in range(20, 25):
                step(x[:size], y[:size])
        """,
    ),
)
