"""Dropping an iterator waits for tf.data's autotuner to wake. Turn the autotuner off.

The autotuning thread sleeps between rounds, for a period that doubles from 10 ms up to a minute. It can miss the signal
to stop, and the job then waits out that period. Without it, a map is parallel only if it has `num_parallel_calls`.
Keras takes no options for the dataset that it makes of arrays or a `Sequence`. There the edit replaces
`tf.data.Dataset.__iter__` while `fit` runs, with one that sets the option first.
"""

from __future__ import annotations

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.pipelines import returned_stages
from tfscope.analyzers.facts.survey import Stages
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.rules.edits import FitWithoutAutotuner, SetDatasetOption
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import IteratorStall
from tfscope.recording.notes import CallPlace


def _autotuned(job: Job) -> list[Stages]:
    """Return the user's pipelines that have the autotuner on."""
    pipelines = zip(job.work.pipelines, job.survey.pipelines, strict=True)
    return [stages for noted, stages in pipelines if noted.autotune and returned_stages(stages)]


def _fit_of_keras_data(job: Job) -> CallPlace | None:
    """Return the `fit` for which Keras makes the dataset itself."""
    fits = (each for each in job.survey.fits if each.settings.data in ("arrays", "sequence", "generator"))
    return next((each.place for each in fits if each.place), None)


def advise(stall: IteratorStall) -> Advice | None:
    if not _autotuned(stall.job):
        if _fit_of_keras_data(stall.job) is None:
            return None
        fix = "Keras makes this dataset itself, so turn the autotuner off for every dataset while fit runs."
        return Advice(fix=fix, effect=AtStake(stall.cost_s, idle=True), gist=stall.gist)
    return Advice(
        fix=(
            "Turn the autotuner off (options = tf.data.Options(); options.autotune.enabled = False; "
            "data = data.with_options(options)). A stage then runs in parallel or ahead only if you ask it to."
        ),
        effect=AtStake(stall.cost_s, idle=True),
        gist=stall.gist,
    )


def edit(stall: IteratorStall) -> Change:
    if not _autotuned(stall.job) and (fit := _fit_of_keras_data(stall.job)):
        return Change(name="autotune off", place=fit, edits=(FitWithoutAutotuner(fit),), safe=True, cures_stall=True)
    ends = list(dict.fromkeys(returned_stages(pipeline)[0][0] for pipeline in _autotuned(stall.job)))
    edits = tuple(SetDatasetOption(end, "autotune.enabled", "False") for end in ends)
    return Change(name="autotune off", place=ends[0], edits=edits, safe=True, cures_stall=True)


RULE = Rule(
    id="no-autotune",
    title="A stall on dropping an iterator",
    why=__doc__,
    symptoms=(IteratorStall,),
    priority=Priority.SETTING,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    edit=edit,
    example=Example(
        needs="a race in TensorFlow that strikes at random",
        before="""
            data = tf.data.Dataset.from_tensor_slices((x, y)).batch(256)
            model.fit(data, epochs=2, verbose=2)
        """,
        after="""
            options = tf.data.Options()
            options.autotune.enabled = False
            data = tf.data.Dataset.from_tensor_slices((x, y)).batch(256).with_options(options)
            model.fit(data, epochs=2, verbose=2)
        """,
    ),
)
