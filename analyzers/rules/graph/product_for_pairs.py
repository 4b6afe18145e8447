"""Broadcasting makes a vector for every pair of rows, which is then summed. Use a matrix product.

The broadcast writes a tensor of three dimensions to memory. A product gives the same sums without it.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork, op_type
from tfscope.analyzers.symptoms.wording import at

_SUMS = frozenset({"Sum", "Mean", "EuclideanNorm"})


def advise(model: ModelWork) -> Advice | None:
    seconds = model.of_ops(lambda origin: origin.outer and origin.frames)
    share = model.share_of(seconds)
    types = set(map(op_type, seconds))
    if share < PART_SHARE or not types & _SUMS or "Abs" in types:  # no product gives absolute differences
        return None
    where = model.place_of(seconds, lambda origin: origin.frames[0])
    return Advice(
        why=f"{share:.0%} of the run is broadcasting to a vector for every pair{at(where)}, and summing.",
        fix="Get the pairwise sums from one tf.matmul, with no broadcast: squared distances are |a|² + |b|² − 2 a·b.",
        effect=AtStake(sum(seconds.values())),
        where=where,
        seconds=seconds,
        gist="a broadcast over all pairs",
    )


RULE = Rule(
    id="product-for-pairs",
    title="A broadcast over all pairs",
    why=__doc__,
    finding="pairwise-broadcast",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="rounding",
    advise=advise,
    example=Example(
        setup="centres = tf.constant(x[:512])",
        before="""
            @tf.function
            def step(rows):
                distances = tf.reduce_sum(tf.square(rows[:, None] - centres[None]), axis=2)
                train_step(tf.nn.softmax(-distances / 32) @ centres, y[:256])

            for _ in range(200):
                step(x[:256])
        """,
        after="""
            @tf.function
            def step(rows):
                lengths = tf.reduce_sum(rows**2, axis=1)[:, None] + tf.reduce_sum(centres**2, axis=1)
                distances = lengths - 2 * tf.matmul(rows, centres, transpose_b=True)
                train_step(tf.nn.softmax(-distances / 32) @ centres, y[:256])

            for _ in range(200):
                step(x[:256])
        """,
    ),
)
