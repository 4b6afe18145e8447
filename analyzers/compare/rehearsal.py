"""Compare the original and a patched job that both ran with each pass over the data shortened."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tfscope.analyzers.compare import values
from tfscope.analyzers.compare.draws import Drawing
from tfscope.analyzers.compare.observed import Observed, RowKind, Tolerance
from tfscope.analyzers.compare.results import drawing_behind, first_difference
from tfscope.report.text import counted, size
from tfscope.report.tuning import Rehearsal

_ORDINALS = ("first", "second", "third", "fourth", "fifth")


@dataclass(frozen=True)
class Cut:
    """How one pass, or all the passes of one call of Keras, were shortened."""

    step: int
    kind: Literal["fit", "evaluate", "loop"]
    how: str
    """Two copies that agree in this kept the same part of the data."""
    steps: int | None = None
    """What one pass would take unshortened."""
    limit: int | None = None
    epochs: int | None = None


@dataclass(frozen=True)
class Run:
    """What one copy did in a rehearsal. `collectors/trial/rehearsal/` reports it."""

    observed: Observed = field(default_factory=Observed)
    cuts: Sequence[Cut] = ()
    epoch_ends: Sequence[int] = ()
    """The step at which each epoch ended."""
    predicted_rows: Sequence[Sequence[int]] = ()
    """The step and the rows of each prediction."""
    cache_bytes: float = 0.0
    """What its caches would hold unshortened."""
    stopped_early: bool = False
    ended: bool = False
    failure: str | None = None

    @staticmethod
    def from_report(
        series: Mapping[str, Sequence[Any]], facts: Mapping[str, Any], ended: bool, failure: str | None
    ) -> Run:
        return Run(
            observed=Observed.from_report(series, facts),
            cuts=[Cut(**each) for each in series.get("cuts", ())],
            epoch_ends=list(series.get("epoch_ends", ())),
            predicted_rows=list(series.get("predicted_rows", ())),
            cache_bytes=facts.get("cache_bytes", 0.0),
            stopped_early=facts.get("stopped_early", False),
            ended=ended,
            failure=failure,
        )

    @property
    def steps(self) -> int:
        return self.observed.steps

    def epochs_before(self, step: int) -> int:
        return bisect.bisect_right(self.epoch_ends, step)


@dataclass(frozen=True)
class Parting:
    """Where two runs first differ."""

    step: int
    clause: str | None
    """What the patch does wrong. None if the rehearsal itself may be the cause, and so only goes no further."""
    is_planned: bool = False
    """Whether it follows from the job's plans and sizes. Anything else may also come of a job that does not repeat."""


def parting(original: Run, patched: Run, tolerance: Tolerance, spare_bytes: float) -> Parting | None:
    """Return the first difference. The patch's caches may take `spare_bytes` more than the original's."""
    seen = [
        _in_predicted_rows(original, patched),
        _in_values(original, patched, tolerance),
        _in_ending(original, patched),
    ]
    first = min(filter(None, seen), key=lambda each: each.step, default=None)
    if first is not None and _may_come_of_shortening(first, original, patched):
        first = Parting(first.step, None)
    planned = _in_plans(original, patched)
    if planned is not None and (first is None or planned.step <= first.step + 1):
        return planned
    if first is not None and first.clause is not None:
        return first
    return _in_memory(original, patched, spare_bytes) or first


def coverage(original: Run, patched: Run, parted: Parting | None) -> Rehearsal:
    """A fit that a callback ended may have had later epochs in store, so the rehearsal is then not complete."""
    step = min(original.steps, patched.steps)
    if parted is not None:
        step = min(step, parted.step)
    is_whole = original.ended and not original.stopped_early
    fits = [cut for cut in original.cuts if cut.kind == "fit"]
    planned_epochs = len(original.epoch_ends) if is_whole else sum(cut.epochs or 0 for cut in fits)
    epochs = min(original.epochs_before(step), patched.epochs_before(step))
    return Rehearsal(
        complete=is_whole and patched.ended and parted is None and _has_results(original),
        epochs=epochs,
        of_epochs=planned_epochs if planned_epochs >= max(epochs, 1) else None,
        fits=sum(cut.step < step for cut in fits),
    )


def _has_results(run: Run) -> bool:
    """A loop that takes gradients but never got to an update has shown nothing of its training."""
    return bool(run.steps or run.predicted_rows or (run.observed.rows and not run.cuts))


def _when(run: Run, step: int) -> str:
    if not run.epoch_ends and not run.cuts:
        return f"in step {step + 1}"
    return f"in epoch {run.epochs_before(step) + 1}"


def _in_values(original: Run, patched: Run, tolerance: Tolerance) -> Parting | None:
    difference = first_difference(original.observed, patched.observed, tolerance)
    if difference is None:
        return None
    if drawing_behind(difference, original.observed, patched.observed, tolerance) is Drawing.OTHERWISE:
        return Parting(difference.step, None)
    if difference.may_be_drawn and _may_be_flipped_action(difference.step, original, patched, tolerance):
        return Parting(difference.step, None)
    return Parting(difference.step, f"{_when(original, difference.step)} {difference.clause}")


def _may_be_flipped_action(step: int, original: Run, patched: Run, tolerance: Tolerance) -> bool:
    """Return whether the batches part after rounding errors have built up. An agent's batches come of its weights."""
    other_batch = values.first_other_batch(original.observed, patched.observed, tolerance)
    if other_batch is None or other_batch > step or original.cuts:
        return False
    losses = values.paired(original.observed, patched.observed, RowKind.LOSS)
    return any(pair.apart() for pair in losses if pair.original.step < other_batch)


def _in_predicted_rows(original: Run, patched: Run) -> Parting | None:
    """Compare the predictions after each step at which both copies made equally many."""
    ours = _rows_by_step(original)
    theirs = _rows_by_step(patched)
    for step in sorted(ours.keys() & theirs.keys()):
        if len(ours[step]) == len(theirs[step]) and sum(ours[step]) != sum(theirs[step]):
            clause = f"it predicts {counted(sum(theirs[step]), 'row')}, not {sum(ours[step]):,}"
            return Parting(max(step - 1, 0), clause)
    return None


def _rows_by_step(run: Run) -> dict[int, list[int]]:
    rows = defaultdict(list)
    for step, count in run.predicted_rows:
        rows[step].append(count)
    return rows


def _in_ending(original: Run, patched: Run) -> Parting | None:
    if patched.failure is not None:
        if not (original.ended or original.steps > patched.steps):
            return None
        if original.ended and len(patched.epoch_ends) == len(original.epoch_ends) > 0:
            return Parting(patched.steps, f"it fails after its last epoch: {patched.failure}")
        return Parting(patched.steps, f"it fails {_when(patched, patched.steps)}: {patched.failure}")
    if patched.ended and patched.steps < original.steps:
        return Parting(patched.steps, f"it ends {_when(original, patched.steps)}, where the original goes on")
    if original.ended and original.steps < patched.steps:
        return Parting(original.steps, "it goes on training where the original ends")
    return None


def _may_come_of_shortening(found: Parting, original: Run, patched: Run) -> bool:
    """The first epoch has been checked unshortened, so a difference there is one between two shortenings."""
    if original.cuts and not original.epochs_before(found.step):
        return True
    # An evaluation's difference is put down to the step before it, and so comes one step before its cut.
    for ours, theirs in itertools.zip_longest(original.cuts, patched.cuts):
        if ours is None or theirs is None:
            step = (ours or theirs).step
            lacking = original if ours is None else patched
            has_passed = lacking.steps > step or (lacking.ended and original.steps == patched.steps)
            return has_passed and found.step + 1 >= step
        if (ours.step, ours.kind, ours.how) != (theirs.step, theirs.kind, theirs.how):
            return found.step + 1 >= min(ours.step, theirs.step)
    return False


def _in_plans(original: Run, patched: Run) -> Parting | None:
    """Compare the steps that each call of Keras would take unshortened."""
    fits = 0
    for ours, theirs in zip(original.cuts, patched.cuts, strict=False):
        if (ours.step, ours.kind) != (theirs.step, theirs.kind):
            return None
        fits += ours.kind == "fit"
        if ours.steps is None or theirs.steps is None:
            continue
        if ours.kind == "fit" and (ours.steps, ours.epochs) != (theirs.steps, theirs.epochs):
            name = f"{_ORDINALS[fits - 1]} fit" if fits <= len(_ORDINALS) else f"fit number {fits}"
            steps = counted(theirs.steps * (theirs.epochs or 0), "step")
            return Parting(ours.step, f"its {name} takes {steps}, not {ours.steps * (ours.epochs or 0):,}", True)
        if ours.limit is not None and ours.limit == theirs.limit and ours.steps != theirs.steps:
            return Parting(ours.step, f"an evaluation takes {counted(theirs.steps, 'step')}, not {ours.steps:,}", True)
    return None


def _in_memory(original: Run, patched: Run, spare_bytes: float) -> Parting | None:
    """The original must have got as far, or it may yet make the same caches."""
    more_bytes = patched.cache_bytes - original.cache_bytes
    if more_bytes <= spare_bytes or not (original.ended or original.steps >= patched.steps > 0):
        return None
    return Parting(patched.steps, f"it would need about {size(more_bytes)} more memory", True)
