"""`predict`, `evaluate` or `fit` is called for a few batches at a time. Use its `_on_batch` form.

Each call of these builds a dataset and a list of callbacks, which takes tens of milliseconds. The edit is made only for
a `predict` or a `fit` that is given single batches. Unless the source shows that they always are, it keeps the
original call for any larger input.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.survey import Call
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import FitOnBatch, PredictOnBatch
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.dispatch import KerasInLoop
from tfscope.analyzers.symptoms.wording import at

_ON_BATCH = {
    "predict": "model.predict_on_batch(x)",
    "evaluate": "model.test_on_batch(x, y)",
    "fit": "model.train_on_batch(x, y)",
}
# A call that has run this many times is in a loop.
IN_A_LOOP = 5


def advise(loop: KerasInLoop) -> Advice:
    return Advice(
        fix=f"Call {_ON_BATCH[loop.method]}{at(loop.where)}, or {loop.method} once for all inputs known ahead.",
        effect=Effect(loop.seconds, loop.calls),
        gist=f"the set-up of {loop.method}",
    )


def _single_batches(job: Job, method: str) -> list[Call]:
    return [call for call in job.survey.calls_of(method, at_least=IN_A_LOOP) if call.one_batch]


def _change(calls: list[Call]) -> Change:
    kind, name = (PredictOnBatch, "predict_on_batch") if calls[0].kind == "predict" else (FitOnBatch, "train_on_batch")
    edits = tuple(kind(call.place, optional=len(calls) > 1) for call in calls)
    return Change(name=name, place=calls[0].place, edits=edits)


def changes(job: Job) -> Iterator[Change]:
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
    results="identical",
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
