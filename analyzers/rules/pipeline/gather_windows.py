"""Sliding windows are made one element at a time. Gather a batch of them by index.

`window` makes a small dataset for each window, and hands over its elements singly.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import first_of
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import sentence_case, stage_name


def advise(wait: InputWait) -> Advice | None:
    window = first_of(wait.pipeline, "Window")
    if window is None or wait.python:
        return None
    name = sentence_case(stage_name(window))
    return Advice(
        why=f"{name} makes a small dataset for each window, and hands over its elements singly.",
        fix=(
            "Batch the windows' start indices, and map one tf.gather of the series with starts[:, None] + "
            "tf.range(length)."
        ),
        effect=AtStake(wait.cost_s),
    )


RULE = Rule(
    id="gather-windows",
    title="Sliding windows, made element by element",
    why=__doc__,
    finding="input-windows",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="series = tf.constant(x.ravel()[: 8192 + 31])",
        before="""
            windows = tf.data.Dataset.from_tensor_slices(series).window(32, shift=1, drop_remainder=True)
            for rows in windows.flat_map(lambda window: window.batch(32)).batch(64):
                train_step(rows, y[:64])
        """,
        after="""
            starts = tf.data.Dataset.range(8192, output_type=tf.int32).batch(64)
            for rows in starts.map(lambda starts: tf.gather(series, starts[:, None] + tf.range(32))):
                train_step(rows, y[:64])
        """,
    ),
)
