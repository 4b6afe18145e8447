"""The GPU waits for ops of the model that run on the CPU. Cast their inputs, or replace them.

An op with no GPU kernel for its type is placed on the CPU without a word, and its data is copied there and back.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import OpsOnCpu


def advise(ops: OpsOnCpu) -> Advice:
    name = (ops.where.op or "").partition(":")[0]
    return Advice(
        fix=(
            f"{name} is pinned to the CPU, or has no GPU kernel for its type (int32, strings "
            "and sparse tensors often lack one). Cast its input, replace it, or move it into the input pipeline."
        ),
        effect=AtStake(ops.cost_s),
    )


RULE = Rule(
    id="op-to-gpu",
    title="Ops that run on the CPU",
    why=__doc__,
    symptoms=(OpsOnCpu,),
    priority=Priority.GENERAL,
    results="rounding",
    advise=advise,
    example=Example(
        needs="a GPU",
        before="result = tf.tile(tf.cast(y, tf.int32), [64]) * 2",
        after="result = tf.tile(tf.cast(y, tf.int64), [64]) * 2",
    ),
)
