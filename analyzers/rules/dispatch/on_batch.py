"""`predict`, `evaluate` or `fit` is called for a few batches at a time. Use its `_on_batch` form.

Each call of these builds a dataset and a list of callbacks, which takes tens of milliseconds. The edit is made only for
a `predict` or a `fit` that is given single batches. Unless the source shows that they always are, it keeps the
original call for any larger input. `tune` first tries a `tf.function` of the model, which is faster still.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.survey import Call
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import FitOnBatch, PredictInGraph, PredictOnBatch
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.dispatch import KerasInLoop
from tfscope.analyzers.symptoms.wording import at

_ON_BATCH = {
    "predict": "model.predict_on_batch(x)",
    "evaluate": "model.test_on_batch(x, y)",
    "fit": "model.train_on_batch(x, y)",
}
# A call that has run this many times is in a loop.
IN_A_LOOP = 3


def advise(loop: KerasInLoop) -> Advice:
    return Advice(
        fix=f"Call {_ON_BATCH[loop.method]}{at(loop.where)}, or {loop.method} once for all inputs known ahead.",
        effect=Effect(loop.seconds, loop.calls),
        gist=f"the set-up of {loop.method}",
    )


def _single_batches(job: Job, method: str) -> list[Call]:
    return [call for call in job.survey.calls_of(method, at_least=IN_A_LOOP) if call.one_batch]


def _change(calls: list[Call]) -> Change:
    place = calls[0].place
    is_one_of_several = len(calls) > 1
    if calls[0].kind == "fit":
        fits = tuple(FitOnBatch(call.place, optional=is_one_of_several) for call in calls)
        return Change(name="train_on_batch", place=place, edits=fits, parts=("fit",))
    rows = max(call.rows for call in calls)
    predictions = tuple(PredictOnBatch(call.place, rows, optional=is_one_of_several) for call in calls)
    return Change(name="predict_on_batch", place=place, edits=predictions, parts=("predict",))


def changes(job: Job) -> Iterator[Change]:
    """A graph of the model is faster than `predict_on_batch`, which is left for where that cannot be made."""
    calls = [*_single_batches(job, "predict"), *_single_batches(job, "predict_on_batch")]
    if calls and job.survey.backend == "tensorflow":
        rows = max(call.rows for call in calls)
        edits = tuple(PredictInGraph(call.place, call.kind, rows, optional=True) for call in calls)
        yield Change(name="tf.function for each prediction", place=calls[0].place, edits=edits, parts=("predict",))
    for method in ("predict", "fit"):
        if calls := _single_batches(job, method):
            yield _change(calls)


def edit(loop: KerasInLoop) -> Change | None:
    line = loop.where.file, loop.where.line
    here = [call for call in _single_batches(loop.job, loop.method) if (call.place.file, call.place.line) == line]
    return _change(here) if here else None


RULE = Rule(
    id="on-batch",
    title="Keras's set-up, paid for every batch",
    why=__doc__,
    symptoms=(KerasInLoop,),
    priority=Priority.STRUCTURE + 1,
    results="rounding",
    assumptions=("Each call at that line is given one batch.",),
    search=Search(
        changes=changes, gain=lambda job: 0.9 * gains.share_of(job, "framework", "input", "compile"), saves="compile"
    ),
    advise=advise,
    edit=edit,
    example=Example(
        before="result = [model.predict(row[None], verbose=0) for row in x[:40]]",
        after="result = [model.predict_on_batch(row[None]) for row in x[:40]]",
    ),
)
