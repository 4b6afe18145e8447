"""How the budget is shared out among a search's parts."""

from __future__ import annotations

import time
from dataclasses import dataclass

from tfscope.tune.laboratory import Check, Laboratory

# The shares of the budget for the first check, a profile, one trial, and the confirmation.
CHECK, PROFILE, TRIAL, CONFIRM = 1 / 100, 1 / 100, 1 / 20, 1 / 10
# The rehearsal may take the first of these shares, and a search keeps the second back for it.
REHEARSAL, KEPT_FOR_REHEARSAL = 1 / 4, 1 / 6
KEPT_FOR_CONFIRMATION = 1 / 4
# Two copies that start side by side take this many times what one does.
STARTS_SIDE_BY_SIDE = 1.4
LEAST_S, MOST_PAIRS = 2.5, 3


@dataclass(frozen=True)
class Budget:
    laboratory: Laboratory
    total_s: float
    deadline: float
    """On the monotonic clock."""

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def share(self, share: float) -> float:
        return max(share * self.total_s, LEAST_S)

    def pair_s(self, check: Check) -> float:
        """Return what one pair of fresh copies needs in order to be timed."""
        needs = self.laboratory.needs
        return (
            (STARTS_SIDE_BY_SIDE if needs.together else 2) * needs.startup_s + 3 * LEAST_S + 2 * sum(check.log.seconds)
        )

    def trial_s(self, check: Check, has_gain: bool) -> float:
        """Return the least time in which to start a trial. Until something helps, even a slim chance is taken."""
        startup_s = self.laboratory.needs.startup_s
        if not has_gain:
            return STARTS_SIDE_BY_SIDE * startup_s + LEAST_S
        return (STARTS_SIDE_BY_SIDE + 1) * startup_s + self.share(TRIAL) + sum(check.log.seconds)

    def to_prove_s(self, check: Check, has_gain: bool) -> float:
        """Return what a search keeps back. Until something helps, that is only enough to confirm it."""
        least_s = min(self.pair_s(check), self.total_s / 3)
        if not has_gain:
            return least_s
        wanted_s = 2 * MOST_PAIRS * self.laboratory.needs.startup_s + self.share(CONFIRM)
        confirmation_s = max(least_s, min(wanted_s, KEPT_FOR_CONFIRMATION * self.total_s))
        return confirmation_s + (0 if check.survey.ended else KEPT_FOR_REHEARSAL * self.total_s)

    def rehearsal_s(self, check: Check, is_confirmed: bool) -> float:
        """Return the time for a rehearsal, which must leave enough for a confirmation that is still to come."""
        return min(REHEARSAL * self.total_s, self.left_s - (0 if is_confirmed else self.pair_s(check)))

    def least_steps(self, check: Check, fills_after: int | None) -> int:
        """Return enough for a whole second pass, where the first check saw one begin."""
        steps = fills_after or check.first_pass or 0
        more = steps if steps * check.step_s < self.share(TRIAL) / 2 else min(steps, 50)
        return steps + more + 1 if steps else 0
