"""Passes are so short that starting the pipeline takes much of each. Keep one iterator for all of them.

A new iterator optimises the pipeline's graph and starts its threads, which takes tens of milliseconds.
"""

from __future__ import annotations

from tfscope.analyzers.facts.pipelines import first_of
from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import IteratorRestarts

# From this many calls of `fit`, with one for each epoch, they are a loop.
MANY_FITS = 3


def advise(restarts: IteratorRestarts) -> Advice | None:
    work = restarts.work
    line = (restarts.where.file, restarts.where.line)
    apis = {site.api for site in work.sites.values() if (site.file, site.line) == line}
    repeats = any(first_of(pipeline, "Repeat") for pipeline in restarts.job.survey.pipelines)
    if "fit" in apis and work.fits >= max(len(work.epochs), MANY_FITS):
        fix = "Call fit once with all the epochs, and move what happens between them into a callback's on_epoch_end."
    elif not repeats and (apis == {None} or (restarts.fit.data == "dataset" and not work.validation_passes)):
        steps = "pass steps_per_epoch" if "fit" in apis else "count an epoch's steps yourself"
        fix = f"Keep one iterator for all the epochs: .repeat() the dataset, and {steps}."
    else:
        return None
    return Advice(fix=fix, effect=AtStake(restarts.cost_s))


RULE = Rule(
    id="keep-iterator",
    title="The input pipeline starts again",
    why=__doc__,
    symptoms=(IteratorRestarts,),
    priority=Priority.GENERAL,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="""
            data = tf.data.Dataset.from_tensor_slices((x[:128], y[:128])).batch(32)
            for _ in range(12):
                data = data.map(lambda rows, labels: (tf.tanh(rows), labels))
        """,
        before="model.fit(data, epochs=60, verbose=0)",
        after="model.fit(data.repeat(), steps_per_epoch=4, epochs=60, verbose=0)",
    ),
)
