"""Frozen layers give the same features in every epoch. Run them once, and train only the head.

That holds where nothing before them is random or trainable.
"""

from __future__ import annotations

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Blocker, Example, Priority, Rule
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.model import ModelWork
from tfscope.analyzers.timeline import Seconds

# Frozen layers are worth running once from this share of the run.
FROZEN_SHARE = 0.5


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


RULE = Rule(
    id="precompute-features",
    title="Frozen layers, run again and again",
    why=__doc__,
    finding="frozen-layers",
    symptoms=(ModelWork,),
    priority=Priority.STRUCTURE,
    results="rounding",
    blockers=(Blocker("The inputs are augmented at random.", _augments),),
    assumptions=("The layers stay frozen.", "The features fit in memory."),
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
