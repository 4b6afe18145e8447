"""Weights are copied through numpy in the loop. Assign them inside a `tf.function`.

`get_weights` and `set_weights` copy each weight to the host and back, one eager op at a time.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.dispatch import EagerCalls


def advise(calls: EagerCalls) -> Advice | None:
    if not calls.line_calling(".get_weights", ".set_weights"):
        return None
    return Advice(
        why="get_weights and set_weights copy each weight to numpy and back, one eager op at a time.",
        fix=(
            "Copy or blend the weights inside a @tf.function "
            "(for old, new in zip(target.weights, model.weights): old.assign(new)), or do it less often."
        ),
        effect=AtStake(calls.cost_s),
    )


RULE = Rule(
    id="assign-weights",
    title="Weights that are copied through numpy",
    why=__doc__,
    symptoms=(EagerCalls,),
    priority=Priority.SETTING + 1,
    results="rounding",
    blockers=(OTHER_BACKEND,),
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
