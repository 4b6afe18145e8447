"""A model is loaded, cloned or compiled inside the loop. Do that once.

Building a model runs every layer's Python and makes every weight. `tune` keeps a model that is loaded again
and again, for as long as its file stays the same.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import LoadOnce
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.dispatch import EagerCalls
from tfscope.analyzers.symptoms.host import FileAccess
from tfscope.analyzers.symptoms.wording import call_name

_BUILDING = (".load_model", ".clone_model", ".Model", ".Sequential", ".compile", ".from_config")
# A model that has been loaded this many times at one place is loaded in a loop.
IN_A_LOOP = 3


def advise(calls: EagerCalls | FileAccess) -> Advice | None:
    line = calls.line_calling(*_BUILDING)
    if line is None:
        return None
    return Advice(
        fix=f"Call {call_name(str(line.call_of(*_BUILDING)))} once, outside the loop, and reuse the model.",
        effect=AtStake(calls.cost_s),
        where=line.where,
    )


def changes(job: Job) -> Iterator[Change]:
    if calls := job.survey.calls_of("load_model", at_least=IN_A_LOOP):
        edits = tuple(LoadOnce(each.place, optional=True) for each in calls)
        yield Change(name="load the model once", place=calls[0].place, edits=edits)


RULE = Rule(
    id="build-once",
    title="A model that is built in the loop",
    why=__doc__,
    symptoms=(EagerCalls, FileAccess),
    priority=Priority.SETTING,
    results="identical",
    blockers=(
        Blocker("The job trains several models.", lambda job: len({fit.model for fit in job.work.trainings}) > 1),
    ),
    assumptions=("The job does nothing with the model but run it.",),
    search=Search(changes=changes, gain=lambda job: 0.7 * gains.share_of(job, "framework", "host", "compile", "io")),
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
