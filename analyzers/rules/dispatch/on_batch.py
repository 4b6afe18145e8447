"""`predict`, `evaluate` or `fit` is called for a few batches at a time. Use its `_on_batch` form.

Each call of these builds a dataset and a list of callbacks, which takes tens of milliseconds. The edit is made only for
a `predict` whose inputs are single batches.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search
from tfscope.analyzers.rules.edits import RenameMethod
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.dispatch import KerasInLoop
from tfscope.analyzers.symptoms.wording import at
from tfscope.recording.notes import CallPlace

_ON_BATCH = {
    "predict": "model.predict_on_batch(x)",
    "evaluate": "model.test_on_batch(x, y)",
    "fit": "model.train_on_batch(x, y)",
}
# A `predict` that has run this many times is in a loop.
IN_A_LOOP = 5


def advise(loop: KerasInLoop) -> Advice:
    return Advice(
        fix=f"Call {_ON_BATCH[loop.method]}{at(loop.where)}, or {loop.method} once on all the inputs.",
        effect=Effect(loop.seconds, loop.calls),
        gist=f"the set-up of {loop.method}",
    )


def _single_batches(job: Job) -> list[CallPlace]:
    return [call.place for call in job.survey.calls_of("predict", at_least=IN_A_LOOP) if call.one_batch]


def _change(places: list[CallPlace]) -> Change:
    edits = tuple(
        RenameMethod(place, "predict", "predict_on_batch", dropped=("verbose", "batch_size"), most_arguments=1)
        for place in places
    )
    return Change(name="predict_on_batch", place=places[0], edits=edits)


def changes(job: Job) -> Iterator[Change]:
    if places := _single_batches(job):
        yield _change(places)


def edit(loop: KerasInLoop) -> Change | None:
    here = [
        place for place in _single_batches(loop.job) if (place.file, place.line) == (loop.where.file, loop.where.line)
    ]
    return _change(here) if here else None


RULE = Rule(
    id="on-batch",
    title="Keras's set-up, paid for every batch",
    why=__doc__,
    symptoms=(KerasInLoop,),
    priority=Priority.STRUCTURE + 1,
    results="identical",
    assumptions=("No later call at that line has an input that is too large for one batch.",),
    search=Search(changes=changes, categories=("framework", "input"), odds=0.9),
    advise=advise,
    edit=edit,
    example=Example(
        before="result = [model.predict(row[None], verbose=0) for row in x[:40]]",
        after="result = [model.predict_on_batch(row[None]) for row in x[:40]]",
    ),
)
