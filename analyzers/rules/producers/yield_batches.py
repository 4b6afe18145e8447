"""A generator yields one example at a time. Yield whole batches, or slice arrays.

tf.data calls into Python for each thing that a generator yields, and converts it.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import first_of, has_batching
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait

# Below this much for each example, a generator's cost is handing the example over.
CHEAP_YIELD_S = 5e-4


def advise(wait: InputWait) -> Advice | None:
    generator = first_of(wait.pipeline, "Generator")
    if generator is None or not generator.file or not has_batching(wait.pipeline):
        return None
    examples = wait.examples_in_epoch * max(len(wait.work.epochs), 1)
    if not examples or wait.work_s / examples > CHEAP_YIELD_S or wait.idle:
        return None
    if wait.stage and wait.stage.function not in (None, generator.function):
        return None
    return Advice(
        why="The generator yields one example at a time, and tf.data calls into Python and converts each one.",
        fix=(
            f"Have {generator.function or 'the generator'} yield whole batches, and drop .batch(). If the data is "
            "already in arrays, use tf.data.Dataset.from_tensor_slices."
        ),
        effect=AtStake(wait.cost_s),
    )


RULE = Rule(
    id="yield-batches",
    title="A generator that yields single examples",
    why=__doc__,
    symptoms=(InputWait,),
    priority=Priority.LINE + 9,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="EXAMPLE_SPEC = tf.TensorSpec([32]), tf.TensorSpec([], tf.int64)",
        before="""
            def examples():
                yield from zip(x, y)

            data = tf.data.Dataset.from_generator(examples, output_signature=EXAMPLE_SPEC).batch(128)
            model.fit(data, epochs=3, verbose=2)
        """,
        after="""
            def batches():
                yield from zip(np.split(x, 32), np.split(y, 32))

            data = tf.data.Dataset.from_generator(batches, output_signature=BATCH_SPEC)
            model.fit(data, epochs=3, verbose=2)
        """,
    ),
)
