"""Validation takes much of the run. Validate less often, or on a fixed subset.

Callbacks that watch a validation metric, such as `EarlyStopping`, then see it less often.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import SetArgument
from tfscope.analyzers.symptoms.passes import ValidationDominates
from tfscope.analyzers.symptoms.wording import at

EVERY = 4


def _is_every_epoch_in_fit(passes: ValidationDominates) -> bool:
    return passes.in_fit and (passes.fit.validation_freq or 1) <= 1


def advise(passes: ValidationDominates) -> Advice:
    epochs = len(passes.work.epochs)
    if _is_every_epoch_in_fit(passes):
        fix = f"Validate less often (validation_freq={EVERY} in fit), or on a fixed subset."
        every = EVERY
    elif passes.in_fit:
        return Advice(fix="Validate on a fixed quarter of the data.", effect=passes.fewer_steps(4), gist="validation")
    elif passes.passes > 2 * epochs > 0:
        fix = f"Evaluate{at(passes.where)} less often: once an epoch, or on a small fixed subset."
        every = passes.passes // epochs
    else:
        fix = f"Evaluate{at(passes.where)} a quarter as often, or on a fixed subset."
        every = EVERY
    passes_left = max(passes.passes // every, 1)
    return Advice(fix=fix, effect=passes.fewer_steps(passes.passes / passes_left), gist="validation")


def edit(passes: ValidationDominates) -> Change | None:
    if passes.fit_call is None or not _is_every_epoch_in_fit(passes):
        return None
    rarer = SetArgument(passes.fit_call, "fit", "validation_freq", str(EVERY))
    return Change(name=f"validation_freq={EVERY}", place=passes.fit_call, edits=(rarer,))


RULE = Rule(
    id="validate-less",
    title="Validation takes much of the run",
    why=__doc__,
    symptoms=(ValidationDominates,),
    priority=Priority.GENERAL,
    results="changes",
    advise=advise,
    edit=edit,
    example=Example(
        setup="""
            model = compiled(build_model(width=512))
            held_out = np.tile(x, (6, 1)), np.tile(y, 6)
        """,
        before="model.fit(x, y, batch_size=512, epochs=8, verbose=2, validation_data=held_out)",
        after="model.fit(x, y, batch_size=512, epochs=8, verbose=2, validation_data=held_out, validation_freq=4)",
    ),
)
