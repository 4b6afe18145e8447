"""Some of the visible GPUs run nothing. Spread the batch over them, or release them.

A job uses one GPU unless it is told otherwise, but it takes memory on every one that it can see.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import UNDER_STRATEGY
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import UnusedGpus

_HOW = {
    "tensorflow": "Build the model under tf.distribute.MirroredStrategy()",
    "jax": "Shard the batch over them (keras.distribution.DataParallel)",
    "torch": "Run a process for each (DistributedDataParallel)",
}


def advise(ops: UnusedGpus) -> Advice:
    how = _HOW.get(ops.fit.backend, _HOW["tensorflow"])
    return Advice(
        fix=f"{how} and scale the batch, or release the others with CUDA_VISIBLE_DEVICES.",
        effect=AtStake(ops.cost_s, doubtful=True),
    )


RULE = Rule(
    id="use-all-gpus",
    title="GPUs go unused",
    why=__doc__,
    symptoms=(UnusedGpus,),
    priority=Priority.GENERAL,
    results="changes",
    blockers=(UNDER_STRATEGY,),
    advise=advise,
    example=Example(
        needs="two GPUs",
        before="""
            model = compiled(build_model())
            model.fit(x, y, batch_size=128, verbose=2)
        """,
        after="""
            with tf.distribute.MirroredStrategy().scope():
                model = compiled(build_model())
            model.fit(x, y, batch_size=256, verbose=2)
        """,
    ),
)
