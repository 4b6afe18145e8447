"""Training does not wait for a stage, but the stage takes cores from a model on the CPU. Do its work once.

With a model on the CPU, prefetching hides a stage only while there are cores to spare.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import CompetingInput


def advise(stage: CompetingInput) -> Advice:
    return Advice(fix="Do that work once before training, or add cores.", effect=AtStake(stage.cost_s, doubtful=True))


RULE = Rule(
    id="precompute-input",
    title="Input competes with the model",
    why=__doc__,
    symptoms=(CompetingInput,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="cores that are all in use",
        before="model.fit(photos.map(decode).batch(32).prefetch(2), epochs=2, verbose=2)",
        after="model.fit(photos.map(decode).cache().batch(32).prefetch(2), epochs=2, verbose=2)",
    ),
)
