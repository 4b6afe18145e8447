"""One persistent `GradientTape` is used for every step. Make a new tape in each step.

A persistent tape keeps the activations of all that it has recorded, for as long as it lives.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder != "tape":
        return None
    return Advice(fix="It keeps every step's activations. Make a new tape in each step.", effect=None)


RULE = Rule(
    id="new-tape",
    title="Memory keeps growing, in a persistent tape",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        before="""
            tape = tf.GradientTape(persistent=True)
            for _ in range(10):
                with tape:
                    loss = LOSS(y, model(x))
                model.optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        """,
        after="""
            for _ in range(10):
                with tf.GradientTape() as tape:
                    loss = LOSS(y, model(x))
                model.optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        """,
    ),
)
