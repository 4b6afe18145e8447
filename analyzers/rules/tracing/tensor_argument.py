"""A Python value that changes is passed to a `tf.function`. Pass a tensor.

A `tf.function` is traced again for each new Python value, since that value becomes a constant of the graph.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.symptoms.compiling import RepeatedSetup


def advise(setup: RepeatedSetup) -> Advice | None:
    if setup.retrace.cause != "python_value":
        return None
    array = "a numpy array or " if setup.retrace.after in ("list", "tuple") else ""
    return Advice(
        fix=f"Pass {setup.argument} as {array}a tensor (tf.constant), or keep it in a tf.Variable.",
        effect=setup.only_once(),
    )


RULE = Rule(
    id="tensor-argument",
    title="Tracing again for each Python value",
    why=__doc__,
    symptoms=(RepeatedSetup,),
    priority=Priority.SETTING,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="""
            @tf.function
            def scaled_step(scale):
                train_step(scale * x[:32], y[:32])
        """,
        before="""
            for step in range(40):
                scaled_step(0.99**step)
        """,
        after="""
            for step in range(40):
                scaled_step(tf.constant(0.99**step))
        """,
    ),
)
