"""Prove a version of the job: rehearse it against the original, and confirm its gain in fresh processes."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.analyzers.compare.turns import Timing
from tfscope.report.tuning import Rehearsal
from tfscope.trials.copy import Failed
from tfscope.tune import judging
from tfscope.tune.budget import CONFIRM, MOST_PAIRS, Budget
from tfscope.tune.rehearsal import Rehearsals, Rehearsed
from tfscope.tune.versions import Version

# A rehearsal that has less time than this many starts of the job would not get past its first steps.
LEAST_REHEARSAL_STARTS = 1.7
OUT_OF_TIME = "the budget ran out"


@dataclass(frozen=True)
class Fault:
    """What a rehearsal found wrong with a version."""

    difference: str
    sound: Version
    """The last version before it that has been shown not to have the fault."""
    culprit: Version | None
    """The one after that, if it has been shown to have it."""


class Proof:
    def __init__(self, budget: Budget, original: Version) -> None:
        self._budget = budget
        self._lab = budget.laboratory
        self._original = original
        self._rehearsals = Rehearsals(self._lab, original.variant, original.check)
        self._has_confirmed = False
        self._rehearsed: list[tuple[Version, Rehearsed]] = []

    def coverage(self, version: Version) -> Rehearsal | None:
        found = self._known(version)
        return found.coverage if found else None

    def _known(self, version: Version) -> Rehearsed | None:
        return next((found for each, found in self._rehearsed if each.variant.files == version.variant.files), None)

    def rehearse(self, version: Version) -> Rehearsed | None:
        """Return None if there is no time for it. A check that saw the whole job has done all that it would."""
        if found := self._known(version):
            return found
        check = self._original.check
        seconds = self._budget.rehearsal_s(check, self._has_confirmed)
        if check.survey.ended and version.check.survey.ended:
            passes = max(sum(check.log.new_pass), 1)
            found = Rehearsed(Rehearsal(True, passes, passes, len(check.survey.fits), shortened=False), None)
        elif seconds > LEAST_REHEARSAL_STARTS * self._lab.needs.startup_s:
            self._lab.until(self._budget.deadline)
            found = self._rehearsals.run(version.variant, version.precision, seconds)
        if found:
            self._rehearsed.append((version, found))
        return found

    def fault_in(self, version: Version) -> Fault | None:
        """Rehearse all the changes together, and take them apart only if that shows a difference."""
        whole = self.rehearse(version)
        if whole is None or whole.difference is None:
            return None
        culprit, difference = version, whole.difference
        while (earlier := culprit.previous) and earlier.previous:
            found = self.rehearse(earlier)
            if found and found.difference:
                culprit, difference = earlier, found.difference
            elif found and (found.coverage.complete or found.coverage.epochs > whole.coverage.epochs):
                return Fault(difference, earlier, culprit)
            else:
                return Fault(difference, self._original, None)
        return Fault(difference, self._original, culprit)

    def confirm(self, before: Version, after: Version, deadline: float) -> Timing | str:
        """Return the timing of fresh copies, or else why the gain is not confirmed."""
        budget = self._budget
        check = self._original.check
        self._has_confirmed = True
        self._lab.until(deadline)
        pairs = max(min(int(self._lab.left_s / budget.pair_s(check)), MOST_PAIRS), 1)
        try:
            timing = self._lab.match(before.variant, after.variant, after.stalls and not before.stalls).time(
                budget.share(CONFIRM),
                skip_steps=after.fills_after or 0,
                least_steps=budget.least_steps(check, after.fills_after),
                least_pairs=pairs,
            )
        except Failed as failure:
            return f"a copy {failure}"
        if timing is None:
            return OUT_OF_TIME if self._lab.left_s <= 0 else "too few of the same steps were timed"
        is_short = not judging.has_enough_turns(timing) or (after.fills_after == 0 and not timing.later_pass)
        if is_short and self._lab.left_s <= 0:
            return OUT_OF_TIME
        return judging.why_not_kept(timing, check.planned_steps) or timing
