"""A wide one-hot tensor is built and then read. Look up by index instead.

Nearly all of a one-hot tensor is zeros, and every one of them is written and multiplied. Where `fit` is given wide
labels from `to_categorical`, `tune` gives it their indices and the sparse loss.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import UseIntegerLabels
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork

# From this many classes, one-hot labels are worth a trial.
WIDE = 200


def advise(model: ModelWork) -> Advice | None:
    forward = model.of_ops(lambda origin: origin.one_hot)
    if model.share_of(forward) < PART_SHARE:
        return None
    lines = {model.origin(blame.where.op).where for blame in forward}
    seconds = model.of_ops(lambda origin: origin.one_hot or (origin.part == "backward" and origin.where in lines))
    if any("MatMul" in (blame.where.op or "") for blame in forward):
        fix = "Replace the one-hot product with a lookup: tf.gather(weights, ids), or an Embedding layer."
    else:
        fix = "Keep the labels as integers, and use a sparse loss (sparse_categorical_crossentropy), with no one_hot."
    share = model.share_of(seconds)
    return Advice(
        why=f"{share:.0%} of the run is making and reading one-hot tensors, which are nearly all zeros.",
        fix=fix,
        effect=AtStake(sum(seconds.values())),
        where=model.place_of(forward),
        seconds=seconds,
        gist="one-hot tensors",
    )


def changes(job: Job) -> Iterator[Change]:
    for place in dict.fromkeys(fit.compile_call for fit in job.survey.fits if fit.one_hot_classes >= WIDE):
        if place:
            yield Change(name="integer labels", place=place, edits=(UseIntegerLabels(place),))


RULE = Rule(
    id="no-one-hot",
    title="A wide one-hot tensor",
    why=__doc__,
    finding="one-hot",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="rounding",
    search=Search(changes=changes, gain=lambda job: 0.2 * gains.share_of(job, "compute", "input")),
    advise=advise,
    example=Example(
        setup="""
            ids = rng.integers(20_000, size=256)
            table = tf.constant(rng.standard_normal((20_000, 32), dtype="float32"))
        """,
        before="""
            @tf.function
            def step(ids):
                train_step(tf.matmul(tf.one_hot(ids, 20_000), table), y[:256])

            for _ in range(150):
                step(ids)
        """,
        after="""
            @tf.function
            def step(ids):
                train_step(tf.gather(table, ids), y[:256])

            for _ in range(150):
                step(ids)
        """,
    ),
)
