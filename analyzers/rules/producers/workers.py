"""A `PyDataset` or `Sequence` makes one batch at a time. Give it threads, or processes if it holds the GIL.

Keras 3 takes `workers` in the PyDataset's constructor, and Keras 2 takes it in `fit`. `tune` does not try it where
`__getitem__` draws at random or changes state, which workers would reorder or copy.

Workers need idle cores. Where a model on the CPU already uses them all, they can make the job slower, so measure it.
The edit goes in the constructor's `super().__init__()`, or in the call that makes the object if that passes it on.
Where the class has other objects, whose batches may be larger, only the one that was seen gets workers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.assumptions import BatchesAreIndependent
from tfscope.analyzers.facts.survey import FitCall
from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.edits import SetArgument, SetWorkers
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.recording.verdicts import UNCHECKED

MAX_WORKERS = 8
# Threads that only wait for storage can be more than the cores, so a trial has at least this many.
LEAST_THREADS = 4
# A saving that leaves out evaluation says so, unless it still covers this share of the wait.
MOST_OF_THE_WAIT = 0.9


def _arguments(count: int, processes: bool) -> dict[str, object]:
    return {"workers": count, "use_multiprocessing": True} if processes else {"workers": count}


def _as_code(arguments: dict[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in arguments.items())


def _count(wait: InputWait) -> int:
    return MAX_WORKERS if wait.idle else int(min(wait.job.cores or 1, MAX_WORKERS))


def advise(wait: InputWait) -> Advice | None:
    count = _count(wait)
    if not wait.python or not wait.job.cores or count < 2 or wait.where.library == "h5py":
        return None
    if (wait.fit.workers or 1) > 1 and not wait.holds_gil:
        return None
    if wait.holds_gil:
        why = "It holds the GIL, so only processes can make batches side by side. Each gets a copy of its state."
    elif wait.idle:
        why = "It waits for storage or the network, for one batch at a time."
    else:
        code = "code" if wait.where.library is None else f"{wait.where.library} code"
        why = f"It makes one batch at a time, mostly in {code} that lets other threads run."
    arguments = _as_code(_arguments(count, processes=wait.holds_gil))
    if wait.fit.is_keras_3:
        fix = f"Call super().__init__({arguments}) in the PyDataset's __init__."
    else:
        fix = f"Pass {arguments} to fit."
    gil_s = wait.gil.training_s if wait.holds_gil else sum(wait.gil)
    effect = wait.spread_over(count, gil_s)
    if wait.fit.is_keras_3 and wait.phase != "eval":  # validation has a PyDataset of its own
        effect = _for_training_alone(wait, effect)
        if sum(effect.moved.values()) < MOST_OF_THE_WAIT * wait.cost_s:
            fix += " The saving is for training's batches alone."
    return Advice(why=why, fix=fix, effect=_without_first_batches(wait, effect))


def _without_first_batches(wait: InputWait, effect: Effect) -> Effect:
    """Each pass waits for its first batch, however many workers there are."""
    work = wait.work
    passes = len(work.epochs) + max(work.evaluation_passes, work.validation_passes)
    first_s = wait.work_s * passes / max(int(work.steps.count.sum()), 1)
    share = max(1 - first_s / wait.cost_s, 0.0)
    return replace(effect, moved={blame: seconds * share for blame, seconds in effect.moved.items()})


def _for_training_alone(wait: InputWait, effect: Effect) -> Effect:
    evaluating = wait.work.by_phase.get("eval", {})
    moved = {blame: max(seconds - evaluating.get(blame, 0.0), 0.0) for blame, seconds in effect.moved.items()}
    return replace(effect, moved=moved, work_s=effect.work_s - (wait.cost_s - sum(moved.values())))


def _change(job: Job, fit: FitCall, arguments: dict[str, object]) -> Change:
    definition = fit.settings.choice("sequence_class")
    verdict = job.judge(BatchesAreIndependent(definition.place, fit.place)) if definition else UNCHECKED
    change = Change(name=_as_code(arguments), fits=(fit.settings,), verdict=verdict)
    values = tuple((name, str(value)) for name, value in arguments.items())
    if fit.settings.is_keras_3 and definition:
        made = fit.settings.choice("sequence_made")
        in_constructor = SetWorkers(definition.place, definition.value, values, made.place if made else None, fit.place)
        return replace(change, place=(made or definition).place, edits=(in_constructor,))
    if not fit.settings.is_keras_3 and fit.place:
        return replace(change, place=fit.place, edits=tuple(SetArgument(fit.place, "fit", *each) for each in values))
    return change


def changes(job: Job) -> Iterator[Change]:
    cores = int(min(job.cores or 1, MAX_WORKERS))
    for fit in job.survey.fits:
        found = []
        if (fit.settings.workers or 1) < 2:
            found.append(_change(job, fit, _arguments(max(cores, LEAST_THREADS), processes=False)))
        if cores > 1:
            found.append(_change(job, fit, _arguments(cores, processes=True)))
        yield from found[:1] if any(each.verdict.is_unsafe for each in found) else found


def edit(wait: InputWait) -> Change | None:
    fit = next(iter(wait.job.survey.fits), None)
    if wait.fit.is_keras_3 and wait.phase == "eval":  # the edit may reach only the PyDataset that is trained on
        return None
    return _change(wait.job, fit, _arguments(_count(wait), processes=wait.holds_gil)) if fit else None


RULE = Rule(
    id="workers",
    title="Batches that are made one at a time",
    why=__doc__,
    finding="input-workers",
    symptoms=(InputWait,),
    priority=Priority.SETTING,
    results="identical",
    blockers=(
        Blocker("The data is not a PyDataset or a Sequence.", lambda job: job.fit.data != "sequence"),
        Blocker("It already has worker processes.", lambda job: job.fit.multiprocessing),
    ),
    assumptions=("__getitem__ neither draws at random nor keeps any state, which workers would reorder or copy.",),
    search=Search(changes=changes, gain=gains.of_parallel_input),
    advise=advise,
    edit=edit,
    example=Example(
        setup="""
            class Downloads(keras.utils.Sequence):
                def __len__(self):
                    return 64

                def __getitem__(self, index):
                    time.sleep(0.03)
                    return x[index::64], y[index::64]
        """,
        before="model.fit(Downloads(), shuffle=False, verbose=2)",
        after="model.fit(Downloads(workers=8), shuffle=False, verbose=2)",
    ),
)
