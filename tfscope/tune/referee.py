"""Set a version's results against the original's, and find out whether the original even repeats its own."""

from __future__ import annotations

from tfscope.analyzers.compare.observed import HALF, SINGLE, TENSOR_FLOAT, Tolerance
from tfscope.analyzers.compare.results import Sameness, sameness
from tfscope.trials.copy import Failed, Mode, Variant
from tfscope.tune.laboratory import Check, Laboratory


def tolerance_for(original: Check, precision: bool) -> Tolerance:
    """`precision` says whether the patch may lower the precision. A job may also compute in 16 bits already."""
    if precision or original.observed.has_half_precision:
        return HALF
    return TENSOR_FLOAT if original.survey.accelerators else SINGLE


class Referee:
    def __init__(self, laboratory: Laboratory, original: Variant, check: Check) -> None:
        self._lab = laboratory
        self._original = original
        self._baseline = check
        self._mode: Mode = "check"
        self._repeats: bool | None = None

    def check(self, variant: Variant, precision: bool) -> tuple[Check, Sameness]:
        """The original is run again only when a difference has to be explained."""
        mode = self._mode
        baseline = self._baseline
        check = self._lab.check(variant, baseline, mode)
        same = sameness(baseline.observed, check.observed, tolerance_for(baseline, precision))
        if check.plan != baseline.plan and None not in (*check.plan, *baseline.plan):
            return check, Sameness("changed", same.steps, "it plans other epochs or steps")
        if same.results != "changed" and same.question is None:
            same = _other_length(baseline, check, same.steps) or same
        if same.results != "changed":
            return check, same
        if self._repeats is None:
            self._repeats = self._settle()
        if not self._repeats:
            return check, Sameness("unknown", 0, "the job does not repeat its own results")
        if mode != self._mode:
            return self.check(variant, precision)
        return check, same

    def _settle(self) -> bool:
        """A job whose threads draw in any order may still repeat itself with TensorFlow's determinism on."""
        if _agree(self._baseline, self._lab.check(self._original, self._baseline)):
            return True
        try:
            first = self._lab.check_afresh(self._original, self._baseline, "deterministic")
            second = self._lab.check(self._original, first, "deterministic")
        except Failed:
            return False
        if not _agree(first, second):
            return False
        self._baseline = first
        self._mode = "deterministic"
        return True


def _agree(first: Check, second: Check) -> bool:
    same = sameness(first.observed, second.observed, tolerance_for(first, precision=False))
    return same.results in ("identical", "rounding")


def _other_length(original: Check, patched: Check, compared_steps: int) -> Sameness | None:
    """Find out whether one copy ended where the other went on."""
    ours = original.observed.steps or len(original.observed.rows)
    theirs = patched.observed.steps or len(patched.observed.rows)
    if patched.survey.ended and theirs < ours and (original.observed.steps or patched.steps < original.steps):
        return Sameness("changed", compared_steps, "it takes fewer steps")
    if original.survey.ended and 0 < original.observed.steps < patched.observed.steps:
        return Sameness("changed", compared_steps, "it takes more steps")
    return None
