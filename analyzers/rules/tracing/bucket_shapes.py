"""The step is compiled for each shape of its input. Pad to one shape, or to a few.

XLA needs every dimension to be fixed, so a signature does not help it.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.compiling import RepeatedSetup, XlaRecompilation


def advise(setup: RepeatedSetup) -> Advice | None:
    by_xla = isinstance(setup, XlaRecompilation)
    if setup.retrace.cause != "shape" and not by_xla:
        return None
    # On JAX, a step without XLA runs op by op.
    can_turn_off = (by_xla or setup.site.jit) and setup.fit.backend != "jax"
    other = ", or turn XLA off with jit_compile=False" if can_turn_off else ""
    return Advice(fix=f"Pad {setup.argument} to one length or a few bucket lengths{other}.", effect=setup.only_once())


RULE = Rule(
    id="bucket-shapes",
    title="Compiling again for each shape",
    why=__doc__,
    symptoms=(RepeatedSetup,),
    priority=Priority.STRUCTURE + 1,
    results="changes",
    advise=advise,
    example=Example(
        setup="""
            signature = [tf.TensorSpec([None, 32]), tf.TensorSpec([None], tf.int64)]
            step = tf.function(update, input_signature=signature, jit_compile=True)
        """,
        before="""
            for size in range(20, 40):
                step(x[:size], y[:size])
        """,
        after="""
            for size in range(20, 40):
                rows = np.resize(np.arange(size), 40)
                step(x[rows], y[rows])
        """,
    ),
)
