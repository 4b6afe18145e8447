"""A `tf.function`, a dataset or Keras's step is made anew in a loop. Make it once.

A graph is kept with the function that traced it. Each call of `compile` discards the model's step. `tune` skips a
`compile` that is given the same optimizer object and settings again, for the same weights.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import CompileOnce
from tfscope.analyzers.symptoms.compiling import RepeatedSetup
from tfscope.analyzers.symptoms.wording import at

# A line that has called `compile` this many times is in a loop.
IN_A_LOOP = 4


def advise(setup: RepeatedSetup) -> Advice | None:
    if setup.retrace.cause != "new_function":
        return None
    site = setup.site
    if site.kind == "trace":
        fix = f"Build the dataset or function{at(setup.where)} once, outside the loop."
    elif site.api and site.kind == "train":
        fix = (
            "Call compile once, outside the loop: each call discards the traced step. To change the learning rate, "
            "assign to optimizer.learning_rate. To train a part in turns, compile one model for each turn."
        )
    elif site.api:
        fix = f"Make and compile the model that is used{at(setup.where)} once, outside the loop, and reuse it."
    else:
        fix = f"Create the tf.function once, outside the loop or function that calls it{at(setup.where)}."
    return Advice(fix=fix, effect=setup.only_once())


def changes(job: Job) -> Iterator[Change]:
    if calls := job.survey.calls_of("compile", at_least=IN_A_LOOP):
        lines = tuple(each.place.line for each in calls)
        edits = tuple(CompileOnce(each.place, lines) for each in calls)
        yield Change(name="compile once", place=calls[0].place, edits=edits)


RULE = Rule(
    id="function-once",
    title="A function that is made again and again",
    why=__doc__,
    symptoms=(RepeatedSetup,),
    priority=Priority.STRUCTURE,
    results="identical",
    assumptions=("Nothing that the function reads from Python changes between its calls.",),
    search=Search(changes=changes, gain=lambda job: 0.9 * gains.share_of(job, "compile"), saves="compile"),
    advise=advise,
    example=Example(
        before="""
            for _ in range(30):
                tf.function(update)(x[:32], y[:32])
        """,
        after="""
            step = tf.function(update)
            for _ in range(30):
                step(x[:32], y[:32])
        """,
    ),
)
