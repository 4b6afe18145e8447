"""A metric takes much of every training step. Compute it only in evaluation.

Keras updates every metric on every training batch, though a metric adds nothing to what is learnt.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork
from tfscope.analyzers.symptoms.wording import at
from tfscope.report.findings import Where


def advise(model: ModelWork) -> Advice | None:
    seconds = model.with_dispatch(lambda origin: origin.part == "metrics")
    in_training = model.work.by_phase.get("train", {})
    training = {blame: min(s, in_training.get(blame, 0.0)) for blame, s in seconds.items()}
    share = model.share_of(training)
    if share < PART_SHARE:
        return None
    where = model.place_of(seconds, lambda origin: origin.loop or (*origin.frames, Where())[0])
    site = model.work.training_site
    has_own_line = where.file and not (site and (where.file, where.line) == (site.file, site.line))
    name = f"the metric{at(where)}" if has_own_line else "the costly metric"
    return Advice(
        why=f"Metrics take {share:.0%} of the run, in training steps, and add nothing to what is learnt.",
        fix=f"Leave {name} out of the training step, and compute it only in evaluation, or every few epochs.",
        effect=Effect(training),
        where=where,
        seconds=training,
        gist="a metric",
    )


RULE = Rule(
    id="metric-out-of-step",
    title="A costly metric",
    why=__doc__,
    finding="metric-dominates",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="identical",
    assumptions=("No callback acts on the metric's training value.",),
    advise=advise,
    example=Example(
        setup="""
            def spread(labels, logits):
                return tf.reduce_mean(tf.sort(tf.matmul(logits, logits, transpose_b=True)))
        """,
        before="""
            model.compile("sgd", LOSS, metrics=[spread])
            model.fit(x, y, batch_size=512, epochs=10, verbose=2)
        """,
        after="""
            model.compile("sgd", LOSS)
            model.fit(x, y, batch_size=512, epochs=10, verbose=2)
            print(spread(y[:512], model(x[:512])))
        """,
    ),
)
