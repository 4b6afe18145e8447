"""Python runs inside the model's graph. Use TensorFlow ops, or take it out of the step.

`tf.py_function` and `tf.numpy_function` copy their inputs to the host and take the GIL, while the rest of the step
waits.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.host import PythonInGraph
from tfscope.analyzers.symptoms.wording import at


def advise(python: PythonInGraph) -> Advice:
    origin = python.work.origins.get(python.where.op or "")
    if origin and origin.part == "metrics":
        fix = "Compute this metric once an epoch in a callback, or replace it with a built-in Keras metric."
    else:
        fix = f"Write the Python function{at(python.where)} with TensorFlow ops, or move it into the input pipeline."
    return Advice(fix=fix, effect=AtStake(python.cost_s))


RULE = Rule(
    id="python-out-of-graph",
    title="Python inside the graph",
    why=__doc__,
    symptoms=(PythonInGraph,),
    priority=Priority.GENERAL + 5,
    results="rounding",
    advise=advise,
    example=Example(
        setup="""
            def clip(rows):
                return np.float32([[max(-1, min(1, value)) for value in row] for row in rows.tolist()])
        """,
        before="""
            @tf.function
            def step(rows):
                clipped = tf.numpy_function(clip, [rows], tf.float32)
                train_step(tf.ensure_shape(clipped, rows.shape), y[:1024])

            for _ in range(200):
                step(x[:1024])
        """,
        after="""
            @tf.function
            def step(rows):
                train_step(tf.clip_by_value(rows, -1, 1), y[:1024])

            for _ in range(200):
                step(x[:1024])
        """,
    ),
)
