"""The first step waits for a shuffle buffer to fill. Shuffle before the costly work, or shrink the buffer.

A shuffle gives nothing until its buffer is full.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import first_of
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.lifecycle import SlowWarmup


def advise(warmup: SlowWarmup) -> Advice | None:
    stages = [stage for pipeline in warmup.job.survey.pipelines for stage in pipeline if stage.file]
    buffers = [stage.size or 0 for stage in stages if stage.kind == "Shuffle"]
    if warmup.category != "input" or not buffers or first_of(stages, "Cache"):
        return None
    return Advice(
        why=f"A shuffle gives nothing until its buffer of {max(buffers):,} elements is full.",
        fix="Shuffle file names or indices before the costly map, or shrink the buffer.",
        effect=AtStake(warmup.cost_s),
    )


RULE = Rule(
    id="smaller-shuffle",
    title="A long wait for the first batch",
    why=__doc__,
    symptoms=(SlowWarmup,),
    priority=Priority.GENERAL,
    results="changes",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        before="model.fit(photos.repeat().map(decode).shuffle(4000).batch(8), steps_per_epoch=40, verbose=2)",
        after="model.fit(photos.repeat().shuffle(4000).map(decode).batch(8), steps_per_epoch=40, verbose=2)",
    ),
)
