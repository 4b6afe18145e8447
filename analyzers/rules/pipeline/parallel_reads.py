"""Files are read one after another. Interleave several at once.

A read from remote storage mostly waits, so several can be under way whatever the number of cores.
"""

from __future__ import annotations

from functools import partial

from tfscope.analyzers.facts.pipelines import first_of
from tfscope.analyzers.facts.survey import Stage
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.pipeline._parallel import ASSUMPTIONS, READERS, parallel_change, parallel_changes
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import stage_name


def _serial_interleave(wait: InputWait) -> Stage | None:
    return first_of([*wait.downstream, *wait.upstream], "Interleave")


def advise(wait: InputWait) -> Advice | None:
    if not wait.idle or not wait.users_dataset or first_of(wait.pipeline, "ParallelInterleave"):
        return None
    why = "It spends that time waiting for storage or the network, and reads one file at a time."
    if interleave := _serial_interleave(wait):
        fix = f"Pass num_parallel_calls=tf.data.AUTOTUNE to {stage_name(interleave)}."
        return Advice(why=why, fix=fix, effect=wait.spread_over(READERS))
    if wait.python or wait.is_map:
        return None
    fix = "Read several files at once: interleave with num_parallel_calls=tf.data.AUTOTUNE."
    return Advice(why=why, fix=fix, effect=AtStake(wait.cost_s))


def edit(wait: InputWait) -> Change | None:
    interleave = _serial_interleave(wait)
    return parallel_change(wait.job, "Interleave", [interleave]) if interleave else None


RULE = Rule(
    id="parallel-reads",
    title="Files that are read one at a time",
    why=__doc__,
    finding="input-slow-reads",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    assumptions=ASSUMPTIONS,
    search=Search(changes=partial(parallel_changes, kind="Interleave"), gain=gains.of_parallel_input, saves="input"),
    advise=advise,
    edit=edit,
    example=Example(
        setup="""
            def download(shard):
                time.sleep(0.03)
                return x[:32]

            def read(shard):
                fetch = lambda shard: tf.ensure_shape(tf.numpy_function(download, [shard], tf.float32), [32, 32])
                return tf.data.Dataset.from_tensors(shard).repeat(10).map(lambda shard: (fetch(shard), y[:32]))

            shards = unoptimised(tf.data.Dataset.range(8))
        """,
        before="model.fit(shards.interleave(read, cycle_length=8), verbose=2)",
        after="model.fit(shards.interleave(read, cycle_length=8, num_parallel_calls=tf.data.AUTOTUNE), verbose=2)",
    ),
)
