"""A metric takes much of every training step. Compute it only in evaluation.

Keras updates every metric on every training batch, though a metric adds nothing to what is learnt. The edit takes the
metric out of `compile`, where the job does not read it. If the job prints it, that is your call.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import RemoveMetric
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.model import PART_SHARE, ModelWork
from tfscope.analyzers.symptoms.wording import at
from tfscope.recording.notes import CallPlace
from tfscope.report.findings import Where


def _place_of_metric(model: ModelWork) -> Where:
    seconds = model.with_dispatch(lambda origin: origin.part == "metrics")
    return model.place_of(seconds, lambda origin: origin.loop or (*origin.frames, Where())[0])


def advise(model: ModelWork) -> Advice | None:
    seconds = model.with_dispatch(lambda origin: origin.part == "metrics")
    in_training = model.work.by_phase.get("train", {})
    training = {blame: min(s, in_training.get(blame, 0.0)) for blame, s in seconds.items()}
    share = model.share_of(training)
    if share < PART_SHARE:
        return None
    where = _place_of_metric(model)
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


def edit(model: ModelWork) -> Change | None:
    compiled = model.fit.choice("compile")
    if compiled is None:
        return None
    where = _place_of_metric(model)
    code = CallPlace(where.file, where.line) if where.file and where.line else None
    return Change(name="the metric left out", place=compiled.place, edits=(RemoveMetric(compiled.place, code),))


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
    edit=edit,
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
        """,
    ),
)
