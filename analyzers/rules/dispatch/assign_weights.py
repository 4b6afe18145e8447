"""Weights are copied through numpy in the loop. Assign them inside a `tf.function`.

`get_weights` and `set_weights` copy each weight to the host and back, one eager op at a time.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.edits import CompileWeightCopy
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.dispatch import EagerCalls
from tfscope.analyzers.symptoms.python import is_over_weights
from tfscope.analyzers.symptoms.wording import at

# Weights that have been set this many times from one place are set in a loop.
IN_A_LOOP = 5


def advise(calls: EagerCalls) -> Advice | None:
    why = "get_weights and set_weights copy each weight to numpy and back, one eager op at a time."
    if not calls.line_calling(".get_weights", ".set_weights"):
        if not (calls.item_loop and is_over_weights(calls.item_loop[1])):
            return None
        why = f"A loop{at(calls.item_loop[0])} runs eager ops for one weight at a time."
        return Advice(why=why, fix="Put the loop in a @tf.function, and assign there.", effect=AtStake(calls.cost_s))
    return Advice(
        why=why,
        fix=(
            "Copy or blend the weights inside a @tf.function "
            "(for old, new in zip(target.weights, model.weights): old.assign(new)), or do it less often."
        ),
        effect=AtStake(calls.cost_s),
    )


def changes(job: Job) -> Iterator[Change]:
    if calls := job.survey.calls_of("weight_copy", at_least=IN_A_LOOP):
        edits = tuple(CompileWeightCopy(each.place, each.values, optional=True) for each in calls)
        yield Change(name="tf.function round the copy of weights", place=calls[0].place, edits=edits, parts=("copies",))


RULE = Rule(
    id="assign-weights",
    title="Weights that are copied through numpy",
    why=__doc__,
    symptoms=(EagerCalls,),
    priority=Priority.SETTING + 1,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    assumptions=("Nothing that the copy reads from Python changes while the job runs, unless it is passed in.",),
    search=Search(changes=changes, gain=lambda job: 0.4 * gains.share_of(job, "framework", "host"), saves="framework"),
    advise=advise,
    example=Example(
        setup="target = build_model()",
        before="""
            for _ in range(800):
                train_step(x[:32], y[:32])
                target.set_weights(model.get_weights())
            result = target(x[:4])
        """,
        after="""
            @tf.function
            def copy_weights():
                for old, new in zip(target.weights, model.weights):
                    old.assign(new)

            for _ in range(800):
                train_step(x[:32], y[:32])
                copy_weights()
            result = target(x[:4])
        """,
    ),
)
