"""A model is loaded, cloned or compiled inside the loop. Do that once.

Building a model runs every layer's Python and makes every weight.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Blocker, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.dispatch import EagerCalls
from tfscope.analyzers.symptoms.wording import call_name

_BUILDING = (".load_model", ".clone_model", ".Model", ".Sequential", ".compile", ".from_config")


def advise(calls: EagerCalls) -> Advice | None:
    line = calls.line_calling(*_BUILDING)
    if line is None:
        return None
    return Advice(
        fix=f"Call {call_name(str(line.call_of(*_BUILDING)))} once, outside the loop, and reuse the model.",
        effect=AtStake(calls.cost_s),
        where=line.where,
    )


RULE = Rule(
    id="build-once",
    title="A model that is built in the loop",
    why=__doc__,
    symptoms=(EagerCalls,),
    priority=Priority.SETTING,
    results="identical",
    blockers=(
        Blocker("The job trains several models.", lambda job: len({fit.model for fit in job.work.trainings}) > 1),
    ),
    advise=advise,
    example=Example(
        before="""
            for _ in range(100):
                train_step(x[:32], y[:32])
                target = keras.models.clone_model(model)
        """,
        after="""
            target = keras.models.clone_model(model)
            for _ in range(100):
                train_step(x[:32], y[:32])
        """,
    ),
)
