"""Set a version's results against the original's, and find out whether the original even repeats its own."""

from __future__ import annotations

from tfscope.analyzers.compare.results import HALF, SINGLE, TENSOR_FLOAT, Sameness, sameness
from tfscope.trials.copy import Failed, Mode, Variant
from tfscope.tune.laboratory import Check, Laboratory
from tfscope.tune.survey import Survey


class Referee:
    def __init__(self, laboratory: Laboratory, original: Variant, check: Check) -> None:
        self._lab, self._original, self._baseline = laboratory, original, check
        self._rounding = TENSOR_FLOAT if check.survey.accelerators else SINGLE
        self._mode: Mode = "check"
        self._repeats: bool | None = None

    def check(self, variant: Variant, precision: bool) -> tuple[Check, Sameness]:
        """The original is run again only when a difference has to be explained."""
        mode, check = self._mode, self._lab.check(variant, self._baseline, self._mode)
        same = sameness(self._baseline.rows, check.rows, HALF if precision else self._rounding)
        if check.survey.ended and len(check.rows) < len(self._baseline.rows) and check.steps < self._baseline.steps:
            same = Sameness("changed", same.steps, "it takes fewer steps")
        if check.plan != self._baseline.plan and None not in (*check.plan, *self._baseline.plan):
            return check, Sameness("changed", same.steps, "it plans other epochs or steps")
        if frozen := _frozen(check.survey)[len(_frozen(self._baseline.survey)) :]:
            return check, Sameness("changed", same.steps, f"it caches a stage that differs in each pass: {frozen[0]}")
        if same.results != "changed":
            return check, same
        if self._repeats is None:
            self._repeats = self._settle()
        if not self._repeats:
            return check, Sameness("unknown", 0, "the job does not repeat its own results")
        return (check, same) if mode == self._mode else self.check(variant, precision)

    def _settle(self) -> bool:
        """A job whose threads draw in any order may still repeat itself with TensorFlow's determinism on."""
        if self._agree(self._baseline, self._lab.check(self._original, self._baseline)):
            return True
        try:
            first, second = (self._lab.check(self._original, self._baseline, "deterministic") for _ in range(2))
        except Failed:
            return False
        if agree := self._agree(first, second):
            self._baseline, self._mode = first, "deterministic"
        return agree

    def _agree(self, a: Check, b: Check) -> bool:
        return sameness(a.rows, b.rows, self._rounding).results in ("identical", "rounding")


def _frozen(survey: Survey) -> list[str]:
    """What its caches freeze. That need not show in the steps that are checked."""
    found = []
    for pipeline in survey.pipelines:
        cached: set[int] = set()
        for number, stage in enumerate(pipeline):
            if stage.parent in cached and stage.varies and (stage.order_matters or stage.kind == "Shuffle"):
                found.append(stage.varies)
            cached |= {number} if stage.kind == "Cache" or stage.parent in cached else set()
    return found
