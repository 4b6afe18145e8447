"""A Python loop over the batch is unrolled into the graph. Work on the whole batch.

Tracing copies the loop's ops once for each example, and every copy is dispatched in every step.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork, unrolled_loop
from tfscope.analyzers.symptoms.wording import at, code_name
from tfscope.analyzers.timeline import Seconds
from tfscope.report.findings import Where


def _seconds_of_loop(model: ModelWork, loop: Where) -> Seconds:
    """A gradient with no scope has no line, but there are as many of those as of the loop's own ops."""
    copies = {each.frames for each in model.work.unrolled if unrolled_loop(model.work, each) == loop}
    return model.with_dispatch(lambda op: op.frames in copies or (op.part == "backward" and not op.layer))


def advise(model: ModelWork) -> Advice | None:
    batch_size = model.batch_size
    for unrolled in model.work.unrolled if batch_size > 1 else ():
        is_over_batch = unrolled.repeats % batch_size == 0 and unrolled.repeats <= batch_size**2
        loop = unrolled_loop(model.work, unrolled) if is_over_batch else None
        if loop is None:
            continue
        seconds = _seconds_of_loop(model, loop)
        if model.share_of(seconds) >= PART_SHARE:
            return Advice(
                why=f"The Python loop{at(loop)} is unrolled {unrolled.repeats:,} times, for a batch of {batch_size}.",
                fix=f"Vectorise the loop in {code_name(loop)}: use ops that take the whole batch at once.",
                effect=AtStake(sum(seconds.values())),
                where=loop,
                seconds=seconds,
                gist="a loop over examples",
            )
    return None


RULE = Rule(
    id="vectorise-unrolled",
    title="A Python loop over examples, unrolled in the graph",
    why=__doc__,
    finding="graph-loop",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="rounding",
    advise=advise,
    example=Example(
        setup="""
            @tf.function
            def step(rows, labels):
                train_step(normalise(rows), labels)
        """,
        before="""
            def normalise(rows):
                scaled = []
                for index in range(128):
                    scaled.append(tf.sort(rows[index]) / tf.norm(rows[index]))
                return tf.stack(scaled)

            for _ in range(600):
                step(x[:128], y[:128])
        """,
        after="""
            def normalise(rows):
                return tf.sort(rows) / tf.norm(rows, axis=1, keepdims=True)

            for _ in range(600):
                step(x[:128], y[:128])
        """,
    ),
)
