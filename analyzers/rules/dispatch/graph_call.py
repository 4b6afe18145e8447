"""A model is called eagerly, layer by layer. Call it through a `tf.function`.

An eager call runs each layer's Python, which for a small model costs far more than its arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.edits import CompileModel
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.dispatch import EagerCalls
from tfscope.analyzers.symptoms.wording import at
from tfscope.report.text import counted

NAME = "tf.function round the model"
# A model that has been called this many times from one place is in a loop.
IN_A_LOOP = 5


def advise(calls: EagerCalls) -> Advice | None:
    if calls.site is None or not calls.site.eager or calls.site.api:
        return None
    return Advice(
        why=f"It calls the model eagerly {counted(calls.calls, 'time')}, and each call runs every layer's Python.",
        fix=(
            f"Wrap the model once, outside the loop, as tf.function(model), and call that{at(calls.where)}. "
            "Give it a signature if shapes vary. Inputs that do not depend on one another can go in a single batch."
        ),
        effect=Effect(calls.seconds, calls.calls),
        gist="eager calls of the model",
    )


def changes(job: Job) -> Iterator[Change]:
    if calls := job.survey.calls_of("eager_model", at_least=IN_A_LOOP):
        edits = tuple(
            CompileModel(each.place, each.values, each.shapes_vary, optional=len(calls) > 1) for each in calls
        )
        yield Change(name=NAME, place=calls[0].place, edits=edits, parts=("calls",))


def edit(calls: EagerCalls) -> Change:
    place = calls.site.place if calls.site and calls.site.kind == "model" else None
    return Change(name=NAME, place=place, edits=(CompileModel(place),) if place else ())


RULE = Rule(
    id="graph-call",
    title="Eager calls of a model",
    why=__doc__,
    symptoms=(EagerCalls,),
    priority=Priority.STRUCTURE + 1,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    assumptions=("Nothing that the model reads from Python changes while the job runs.",),
    search=Search(changes=changes, gain=lambda job: 0.7 * gains.share_of(job, "framework"), saves="framework"),
    advise=advise,
    edit=edit,
    example=Example(
        before="""
            policy = build_model()
            for step in range(300):
                result = policy(x[step : step + 1])
                train_step(x[:32], y[:32])
        """,
        after="""
            policy = build_model()
            policy_graph = tf.function(policy)
            for step in range(300):
                result = policy_graph(x[step : step + 1])
                train_step(x[:32], y[:32])
        """,
    ),
)
