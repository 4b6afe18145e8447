"""A `tf.function` is traced for each shape of its input. Give it a signature.

With `None` for the dimension that varies, one graph serves every shape.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.compiling import Retracing


def advise(setup: Retracing) -> Advice | None:
    if setup.retrace.cause != "shape" or setup.site.api or setup.site.jit:
        return None
    return Advice(
        fix=f"Give the tf.function an input_signature with None where the shape of {setup.argument} varies.",
        effect=setup.only_once(),
    )


RULE = Rule(
    id="input-signature",
    title="Tracing again for each shape",
    why=__doc__,
    symptoms=(Retracing,),
    priority=Priority.SETTING,
    results="identical",
    advise=advise,
    example=Example(
        before="""
            step = tf.function(update)
            for size in range(20, 50):
                step(x[:size], y[:size])
        """,
        after="""
            step = tf.function(update, input_signature=[tf.TensorSpec([None, 32]), tf.TensorSpec([None], tf.int64)])
            for size in range(20, 50):
                step(x[:size], y[:size])
        """,
    ),
)
