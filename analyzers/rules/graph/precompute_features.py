"""Frozen layers give the same features in every epoch. Run them once, and train only the head.

That holds where nothing before them is random or trainable. For a `fit` without XLA, `tune` keeps each example's
features in a table, so that the data, the callbacks and the saved model stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import RunFrozenOnce
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.model import ModelWork
from tfscope.analyzers.timeline import Seconds

# Frozen layers are worth running once from this share of the run.
FROZEN_SHARE = 0.5
# A table of features may take this share of the free memory, and no more than this many megabytes.
TABLE_SHARE = 1 / 8
MOST_MEGABYTES = 2000


def _frozen(model: ModelWork, part: str) -> Seconds:
    return model.of_ops(lambda origin: origin.layer and not origin.layer.trainable and origin.part == part)


def _augments(job: Job) -> bool:
    stages = [stage for pipeline in job.survey.pipelines for stage in pipeline if stage.file or stage.python]
    layers = [origin.layer for origin in job.work.origins.values() if origin.layer]
    return any(stage.random for stage in stages) or any(layer.kind.startswith("Rand") for layer in layers)


def advise(model: ModelWork) -> Advice | None:
    epochs = len(model.work.epochs)
    seconds = _frozen(model, "forward")
    share = model.share_of(seconds)
    if epochs < 2 or share < FROZEN_SHARE or _frozen(model, "backward"):
        return None
    return Advice(
        why=f"{share:.0%} of the run is layers that are frozen, and see the same inputs in every epoch.",
        fix="Run the frozen layers once over the data (predict), keep the features, and train only the head on those.",
        effect=Effect({blame: value * (1 - 1 / epochs) for blame, value in seconds.items()}),
        where=model.place_of(seconds),
        seconds=seconds,
        gist="frozen layers",
    )


def _gain(job: Job) -> float:
    """A profile may be too short to have a second epoch."""
    seconds = job.seconds_in("compute")
    origins = {blame: job.work.origins.get(blame.where.op or "") for blame in seconds}
    frozen = {blame: each for blame, each in origins.items() if each and each.layer and not each.layer.trainable}
    if not frozen or any(each.part == "backward" for each in frozen.values()):
        return 0.0
    share = sum(seconds[blame] for blame in frozen) / sum(seconds[blame] for blame in seconds if blame.where.op)
    return gains.LATER_PASSES * share * gains.share_of(job, "compute")


def changes(job: Job) -> Iterator[Change]:
    if not _gain(job) or job.survey.backend != "tensorflow":
        return
    megabytes = int(min((job.free_bytes or 0) * TABLE_SHARE / 1e6 or MOST_MEGABYTES, MOST_MEGABYTES))
    for fit in job.survey.fits:
        if fit.place and not (fit.settings.jit_compile or fit.settings.strategy):
            edits = (RunFrozenOnce(fit.place, megabytes),)
            yield Change(name="frozen layers once", place=fit.place, edits=edits, fills_after=0)


RULE = Rule(
    id="precompute-features",
    title="Frozen layers, run again and again",
    why=__doc__,
    finding="frozen-layers",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="rounding",
    blockers=(Blocker("The inputs are augmented at random.", _augments),),
    assumptions=("The layers stay frozen.", "An example's features do not depend on its batch."),
    search=Search(changes=changes, gain=_gain),
    advise=advise,
    example=Example(
        setup="""
            base = keras.Sequential([keras.Input((32,)), *(keras.layers.Dense(1024, "relu") for _ in range(5))])
            base.trainable = False
            model = keras.Sequential([keras.Input((1024,)), keras.layers.Dense(8)])
        """,
        before="""
            whole = compiled(keras.Sequential([base, model]))
            whole.fit(x, y, batch_size=256, epochs=6, shuffle=False, verbose=2)
        """,
        after="""
            features = base.predict(x, batch_size=256, verbose=0)
            compiled(model).fit(features, y, batch_size=256, epochs=6, shuffle=False, verbose=2)
        """,
    ),
)
