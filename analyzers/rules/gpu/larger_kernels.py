"""The GPU waits for kernels to be launched, and XLA is on or cannot be. Use larger batches.

A larger batch needs no more launches, and gives each kernel more to do. It may need another learning rate.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import LaunchWaits


def advise(waits: LaunchWaits) -> Advice:
    return Advice(fix="Use larger batches, so that each kernel has more to do.", effect=AtStake(waits.cost_s))


RULE = Rule(
    id="larger-kernels",
    title="The GPU waits for launches",
    why=__doc__,
    symptoms=(LaunchWaits,),
    priority=Priority.GENERAL,
    results="changes",
    advise=advise,
    example=Example(
        needs="a GPU",
        before="model.fit(x, y, batch_size=32, verbose=2)",
        after="model.fit(x, y, batch_size=512, verbose=2)",
    ),
)
