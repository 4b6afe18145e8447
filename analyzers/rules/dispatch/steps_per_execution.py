"""Steps are so short that Keras's own loop takes much of each. Run several in one call.

With `steps_per_execution=N`, Keras calls its step function, its callbacks and its progress bar once for N steps.
Keras 3 runs past a `steps_per_epoch` or `validation_steps` that is not a multiple of N, so N is chosen to divide both.
Where a limit is worked out at run time, or a later call has another, the edit sets N only during the fit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.survey import FitCall
from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules._compile_calls import compile_calls
from tfscope.analyzers.rules.blockers import EAGER_MODE
from tfscope.analyzers.rules.edits import SetStepsPerExecution
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.dispatch import SmallSteps
from tfscope.analyzers.symptoms.gpu import LaunchWaits

MOST_STEPS = 32
# Beside a longer step, Keras's loop is too small to be worth a trial.
SHORT_STEP_S = 0.025


def _steps_at_once(fits: list[FitCall]) -> int:
    limit = math.gcd(*(each for fit in fits for each in fit.settings.step_limits))
    most = min(MOST_STEPS, max(fit.steps or MOST_STEPS for fit in fits))
    return next(count for count in range(most, 0, -1) if limit % count == 0)


def advise(steps: Symptom) -> Advice | None:
    job = steps.job
    count = _steps_at_once(list(job.survey.fits)) if job.survey.fits else 1
    if count == 1:
        return None
    graph = job.work.step_graph
    between_ops_s = sum(node.dispatch_s for node in graph.nodes) * job.training_steps if graph else 0.0
    dispatch = replace(steps, seconds={blame: s for blame, s in steps.seconds.items() if blame.category != "compute"})
    in_keras = 1 - between_ops_s / dispatch.cost_s if dispatch.cost_s > between_ops_s else 0.0
    effect = dispatch.without_share(in_keras * (1 - 1 / count))
    # Evaluation and prediction take several steps at once too, and Keras cuts arrays for all of them together.
    ledger = job.work.ledger
    in_loops_s = ledger["framework"] + (ledger["input"] if job.fit.data == "arrays" else 0.0)
    perhaps_s = max(in_loops_s - between_ops_s - sum(effect.removed.values()), 0.0)
    # XLA starts tiny ops more cheaply inside a loop.
    if steps.cost_s > dispatch.cost_s:
        perhaps_s += ledger["compute"] + between_ops_s
    return Advice(
        fix=f"Pass steps_per_execution={count} to compile.",
        effect=replace(effect, perhaps_s=perhaps_s),
        gist=steps.gist,
    )


def _changes(job: Job) -> Iterator[Change]:
    for place, fits in compile_calls(job).items():
        count = _steps_at_once(fits)
        if count == 1:
            continue
        settings = fits[0].settings
        places = tuple(fit.place for fit in fits if fit.place)
        yield Change(
            name=f"steps_per_execution={count}",
            place=place,
            edits=(SetStepsPerExecution(place, count, MOST_STEPS, places, settings.is_keras_3),) if place else (),
            fits=tuple(fit.settings for fit in fits),
            safe=True,
        )


def _gain(job: Job) -> float:
    return 0.6 * gains.share_of(job, "framework") if (job.median_step_s or 0) <= SHORT_STEP_S else 0.0


def edit(steps: Symptom) -> Change | None:
    return next(_changes(steps.job), None)


RULE = Rule(
    id="steps-per-execution",
    title="Very short steps",
    why=__doc__,
    symptoms=(SmallSteps, LaunchWaits),
    priority=Priority.SETTING + 1,
    results="identical",
    blockers=(
        Blocker("It is already set.", lambda job: (job.fit.steps_per_execution or 1) > 1),
        Blocker("Keras runs on PyTorch, which does not support it.", lambda job: job.fit.backend == "torch"),
        Blocker(
            "Keras 3 runs under a distribution strategy, where it fails.",
            lambda job: job.fit.strategy and job.fit.is_keras_3,
        ),
        EAGER_MODE,
        Blocker(
            "A callback runs on every batch.",
            lambda job: job.fit.batch_callbacks,
            detail=lambda job: f"callback {job.fit.batch_callbacks[0]} runs on every batch",
        ),
    ),
    assumptions=("The number divides any limit on the steps of a later fit, evaluate or predict.",),
    search=Search(changes=_changes, gain=_gain, saves="framework"),
    advise=advise,
    edit=edit,
    example=Example(
        setup="data = tf.data.Dataset.from_tensor_slices((x, y)).batch(8).cache().repeat()",
        before="""
            model.compile("sgd", LOSS)
            model.fit(data, steps_per_epoch=500, epochs=4, verbose=2)
        """,
        after="""
            model.compile("sgd", LOSS, steps_per_execution=25)
            model.fit(data, steps_per_epoch=500, epochs=4, verbose=2)
        """,
    ),
)
