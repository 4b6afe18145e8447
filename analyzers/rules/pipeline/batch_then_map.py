"""A cheap function is called for each element. Batch first, and then map.

tf.data pays for each call of the function, and for a cheap one that is more than the work.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import has_batching
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait

# These ops take one element at a time.
_UNBATCHABLE = ("DecodeJpeg", "DecodePng", "DecodeImage", "ReadFile")


def advise(wait: InputWait) -> Advice | None:
    if not (wait.traced and wait.is_map and wait.is_cheap_per_element and wait.users_dataset):
        return None
    if not has_batching(wait.downstream) and "Batch" not in wait.traced.kind:
        return None
    if any(op.startswith(_UNBATCHABLE) for op in wait.traced_ops):
        return None
    function = wait.stage.function if wait.stage else wait.where.function
    if function is None or function.startswith("<"):
        function = "its function"
    parsing = ""
    if any("ParseExample" in op for op in wait.traced_ops):
        parsing = ", with tf.io.parse_example in place of parse_single_example"
    return Advice(
        why="It calls a cheap function once for each element, so the calls cost more than the work.",
        fix=f"Batch first, then map: move {wait.name} after .batch(), so that {function} takes whole batches{parsing}.",
        effect=AtStake(wait.cost_s),
    )


RULE = Rule(
    id="batch-then-map",
    title="A cheap map for each element",
    why=__doc__,
    finding="input-map-before-batch",
    symptoms=(InputWait,),
    priority=Priority.STRUCTURE,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    assumptions=("The function treats each row of a batch as it treats a single element.",),
    advise=advise,
    example=Example(
        setup="""
            rows = unoptimised(tf.data.Dataset.from_tensor_slices((x, y))).repeat(25)

            def scale(features, label):
                return tf.tanh(features) * 2 + 0.1, label
        """,
        before="model.fit(rows.map(scale).batch(1024), verbose=2)",
        after="model.fit(rows.batch(1024).map(scale), verbose=2)",
    ),
)
