"""Prove a version of the job: rehearse it against the original, and confirm its gain in fresh processes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tfscope.analyzers.compare.turns import Timing
from tfscope.report.tuning import OUT_OF_TIME, Rehearsal
from tfscope.trials.copy import Failed
from tfscope.tune import judging
from tfscope.tune.budget import CONFIRM, LEAST_S, MOST_PAIRS, Costs
from tfscope.tune.laboratory import Check, Laboratory
from tfscope.tune.rehearsal import Rehearsals, Rehearsed
from tfscope.tune.versions import Part, Version

# A confirmation goes on for up to this many times its share, until chance adds no more than this to its interval.
NARROWING_TIMES = 2
WANTED_NOISE = 0.05
# A short job needs a fresh pair each time that it ends, and the starts would otherwise use up the budget.
MOST_SHORT_PAIRS = 8


@dataclass(frozen=True)
class Fault:
    """What a check or a rehearsal found wrong with a version."""

    difference: str
    sound: Version
    """The last version before it that has been shown not to have the fault."""
    culprit: Version | None
    """The one after that, if it has been shown to have it."""


class Proof:
    def __init__(
        self, laboratory: Laboratory, costs: Costs, original: Version, may_round_more: Callable[[Version], bool]
    ) -> None:
        self._lab = laboratory
        self._costs = costs
        self._original = original
        self._may_round_more = may_round_more
        self._rehearsals = Rehearsals(laboratory, original.variant, costs.original)
        self.kept_back_s = costs.confirmation_s(1, None)
        """What a rehearsal has to leave for a confirmation that is still to come."""
        self._rehearsed: list[tuple[Version, Rehearsed]] = []

    def is_rehearsed(self, version: Version) -> bool:
        """Tell whether a rehearsal has found no difference in it."""
        found = self._known(version)
        return found is not None and found.difference is None

    def has_time_to_rehearse(self) -> bool:
        return self._costs.rehearsal_s(self.kept_back_s) > self._costs.least_rehearsal_s

    def coverage(self, version: Version) -> Rehearsal | None:
        found = self._known(version)
        return found.coverage if found else None

    def _known(self, version: Version) -> Rehearsed | None:
        return next((found for each, found in self._rehearsed if each.variant.files == version.variant.files), None)

    def rehearse(self, version: Version, check: Check | None) -> Rehearsed | None:
        """Return None if there is no time for it. A `check` that saw the whole job has done all that it would."""
        if found := self._known(version):
            return found
        original = self._costs.original
        if original.survey.ended and check and check.survey.ended:
            passes = max(sum(original.log.new_pass), 1)
            found = Rehearsed(Rehearsal(True, passes, passes, len(original.survey.fits), shortened=False), None)
        elif self.has_time_to_rehearse():
            self._lab.end_baseline()
            self._lab.until(self._costs.budget.deadline)
            seconds = self._costs.rehearsal_s(self.kept_back_s)
            found = self._rehearsals.run(version.variant, self._may_round_more(version), seconds)
        if found:
            self._rehearsed.append((version, found))
        return found

    def fault_in(self, version: Version) -> Fault | None:
        """Rehearse all the changes together, and take them apart only if that shows a difference."""
        whole = self.rehearse(version, version.check)
        if whole is None or whole.difference is None:
            return None
        culprit, difference = version, whole.difference
        while (earlier := culprit.previous) and earlier.previous:
            found = self.rehearse(earlier, earlier.check)
            if found and found.difference:
                culprit, difference = earlier, found.difference
            elif found and (found.coverage.complete or found.coverage.epochs > whole.coverage.epochs):
                return Fault(difference, earlier, culprit)
            else:
                return Fault(difference, self._original, None)
        return Fault(difference, self._original, culprit)

    def confirm(self, before: Version, after: Version, deadline: float, is_clear_gain: bool) -> Timing | str:
        """Return the timing of fresh copies, or else why the gain is not confirmed. A clear gain needs less time."""
        costs = self._costs
        self.kept_back_s = 0.0
        self._lab.until(deadline)
        pairs = max(min(int(self._lab.left_s / costs.pair_s(after.fills_after)), MOST_PAIRS), 1)
        seconds = costs.budget.share(CONFIRM)
        if is_clear_gain:
            pairs = min(pairs, 2)
            seconds = min(seconds, pairs * max(costs.start_s, 2 * LEAST_S))
        seconds = max(min(seconds, self._lab.left_s - pairs * costs.starts_s(has_baseline=False)), LEAST_S)
        match = self._lab.fresh_match(before.variant, after.variant, after.cures_stall and not before.cures_stall)
        patched = after.up_to(Part.PACKAGE)
        # Time that is left goes to a rehearsal first, and only then to a narrower interval.
        narrowing_s = NARROWING_TIMES * seconds if not patched.changes or self.coverage(patched) else 0.0

        def needs_more(timing: Timing) -> bool:
            is_wide = timing.in_turns and timing.noise > WANTED_NOISE
            return judging.is_unproved(timing) or (is_wide and timing.seconds < narrowing_s)

        try:
            timing = match.time(
                seconds,
                skip_steps=costs.skipped_steps(after.fills_after),
                least_steps=costs.least_steps(after.fills_after),
                least_pairs=pairs,
                most_pairs=MOST_SHORT_PAIRS,
                needs_more=needs_more,
            )
        except Failed as failure:
            return f"a copy {failure}"
        if timing is None:
            return OUT_OF_TIME if self._lab.left_s <= 0 else "too few of the same steps were timed"
        is_short = not judging.has_enough_turns(timing) or (after.fills_after == 0 and not timing.later_pass)
        if is_short and self._lab.left_s <= 0:
            return OUT_OF_TIME
        return judging.why_not_kept(timing, costs.original.planned_steps) or timing
