"""A pass goes round its data several times. Give the number of batches, and not that of examples.

`steps_per_epoch`, `validation_steps` and a Sequence's `__len__` all count batches. With a dataset that repeats, nothing
fails when they are too large.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import SetArgument
from tfscope.analyzers.symptoms.passes import Passes, RepeatedEpochs, TrainingLaps, ValidationLaps
from tfscope.analyzers.symptoms.wording import at


def _argument(laps: Passes) -> str | None:
    """Return the argument of `fit` that is too large, if one is."""
    if isinstance(laps, TrainingLaps) and not laps.fit.examples:
        return "steps_per_epoch"
    if isinstance(laps, ValidationLaps) and laps.in_fit:
        return "validation_steps"
    return None


def advise(laps: Passes) -> Advice | None:
    if not laps.data_steps:
        return None
    if argument := _argument(laps):
        fix = f"Pass {argument}={laps.data_steps}: it counts batches, not examples."
    elif isinstance(laps, RepeatedEpochs):
        fix = "Drop the repeat from the dataset: fit reads it again for each epoch."
    elif isinstance(laps, TrainingLaps):
        fix = f"Have __len__ return the number of batches, {laps.data_steps:,}, and not that of examples."
    else:
        fix = f"Run {laps.data_steps:,} evaluation steps{at(laps.where)}, or drop the repeat and read the data once."
    return Advice(
        fix=fix, effect=laps.fewer_steps(laps.steps / laps.data_steps), gist="going round the same data again"
    )


def edit(laps: Passes) -> Change | None:
    argument = _argument(laps)
    if argument is None or laps.fit_call is None:
        return None
    one_lap = SetArgument(laps.fit_call, "fit", argument, str(laps.data_steps))
    return Change(name=f"{argument}={laps.data_steps}", place=laps.fit_call, edits=(one_lap,))


RULE = Rule(
    id="one-lap",
    title="A pass that goes round its data",
    why=__doc__,
    symptoms=(ValidationLaps, TrainingLaps, RepeatedEpochs),
    priority=Priority.SETTING,
    results="changes",
    advise=advise,
    edit=edit,
    example=Example(
        setup="held_out = tf.data.Dataset.from_tensor_slices((x[:640], y[:640])).batch(64).repeat()",
        before="model.fit(x, y, batch_size=256, epochs=3, verbose=2, validation_data=held_out, validation_steps=640)",
        after="model.fit(x, y, batch_size=256, epochs=3, verbose=2, validation_data=held_out, validation_steps=10)",
    ),
)
