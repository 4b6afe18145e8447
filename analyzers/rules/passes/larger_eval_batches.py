"""Evaluation runs in small batches, and is mostly dispatch. Use larger batches for it.

Evaluation keeps no gradients, so its batches can be far larger than training's.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import SetEvaluationBatch
from tfscope.analyzers.symptoms.passes import SmallEvalBatches
from tfscope.analyzers.symptoms.wording import at

TIMES_LARGER = 16
LEAST_SIZE = 128
# In batches of this size or less, the ops are all overhead too.
TINY_BATCH = 2


def _larger_size(passes: SmallEvalBatches) -> int:
    return max(passes.batch_size * TIMES_LARGER, LEAST_SIZE)


def _has_argument(passes: SmallEvalBatches) -> bool:
    return passes.in_fit and passes.fit.data == "arrays"


def _how(passes: SmallEvalBatches) -> str:
    if _has_argument(passes):
        return f" (validation_batch_size={_larger_size(passes)} in fit)"
    if passes.data_steps:
        return ", with validation_steps lowered to match"
    if passes.in_fit:
        return " for the validation data"
    if passes.site and passes.site.api:
        return f" in the call of {passes.site.api}"
    if passes.batch_size == 1:
        return f": if no input follows from an earlier output, stack them, and call the model{at(passes.where)} once"
    return ""


def advise(passes: SmallEvalBatches) -> Advice:
    times = min(_larger_size(passes) / passes.batch_size, passes.steps)
    shrinking = () if passes.batch_size <= TINY_BATCH else ("framework", "input", "io")
    return Advice(
        fix=f"Evaluation keeps no gradients, so use batches of {_larger_size(passes)} or more{_how(passes)}.",
        effect=passes.fewer_steps(times, *shrinking),
        gist="evaluation in small batches",
    )


def edit(passes: SmallEvalBatches) -> Change | None:
    size = _larger_size(passes)
    if passes.fit_call and _has_argument(passes):
        edits = (SetEvaluationBatch(passes.fit_call, "fit", size),)
        return Change(name=f"validation_batch_size={size}", place=passes.fit_call, edits=edits)
    site = passes.site
    if passes.in_fit or site is None or site.place is None or site.api not in ("predict", "evaluate"):
        return None
    edits = (SetEvaluationBatch(site.place, site.api, size),)
    return Change(name=f"batch_size={size} in {site.api}", place=site.place, edits=edits)


RULE = Rule(
    id="larger-eval-batches",
    title="Evaluation in small batches",
    why=__doc__,
    symptoms=(SmallEvalBatches,),
    priority=Priority.GENERAL,
    results="rounding",
    assumptions=("The larger batch fits in memory.", "No metric depends on which examples share a batch."),
    advise=advise,
    edit=edit,
    example=Example(
        before="model.fit(x[:64], y[:64], batch_size=8, epochs=3, validation_data=(x, y))",
        after="model.fit(x[:64], y[:64], batch_size=8, epochs=3, validation_data=(x, y), validation_batch_size=128)",
    ),
)
