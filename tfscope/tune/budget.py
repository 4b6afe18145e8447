"""What each part of a search costs, and how the budget is shared out among them."""

from __future__ import annotations

import time
from dataclasses import dataclass

from tfscope.analyzers.compare.turns import WARM_UP_STEPS
from tfscope.trials.lockstep import Needs
from tfscope.tune.laboratory import Check

# The shares of the budget for the first check, a profile, one trial, and the confirmation.
CHECK = 1 / 100
PROFILE = 1 / 100
TRIAL = 1 / 20
CONFIRM = 1 / 10
# A second pass may take this share if this much of the job is validation and callbacks, which come only at its end.
WHOLE_PASS, NOTABLE_BETWEEN = 1 / 10, 0.2
# No share is shorter than this.
LEAST_S = 2.5
# The rehearsal may take the first of these shares. A search keeps up to the second back for it.
REHEARSAL = 1 / 4
KEPT_FOR_REHEARSAL = 1 / 5
# A rehearsal that has less time than this many starts of the job would not get past its first steps.
LEAST_REHEARSAL_STARTS = 1.7
# Two copies that start side by side take this many times what one does.
STARTS_SIDE_BY_SIDE = 1.4
# Each copy of a pair has to take this many steps to be timed.
LEAST_TIMED_STEPS = 16
MOST_PAIRS = 3
# Of at least this many rounds of a loop, the first two are left out.
LEAST_ROUNDS, TRACING_ROUNDS = 6, 2
# A start may take this many times what the first did.
MARGIN = 1.1


@dataclass(frozen=True)
class Budget:
    total_s: float
    deadline: float
    """On the monotonic clock."""

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def share(self, share: float) -> float:
        return max(share * self.total_s, LEAST_S)


@dataclass(frozen=True)
class Costs:
    """The seconds that each part is expected to take, going by the first copy."""

    budget: Budget
    needs: Needs
    original: Check

    @property
    def start_s(self) -> float:
        """Return the time until a copy's steps are steady, with tracing and compiling."""
        return self.needs.startup_s + self.needs.warm_up_s

    @property
    def check_s(self) -> float:
        return self.needs.startup_s + sum(self.original.log.seconds)

    def _timing_s(self, fills_after: int | None) -> float:
        steps = max(self.least_steps(fills_after), LEAST_TIMED_STEPS)
        return max(2 * steps * self.original.step_s, 2 * LEAST_S)

    def starts_s(self, has_baseline: bool) -> float:
        """Return what a pair needs before it is timed. Two fresh copies start side by side, but compile in turns."""
        if has_baseline:
            return MARGIN * self.start_s
        starts = STARTS_SIDE_BY_SIDE if self.needs.together else 2
        return MARGIN * (starts * self.needs.startup_s + 2 * self.needs.warm_up_s)

    def pair_s(self, fills_after: int | None = None) -> float:
        return self.starts_s(has_baseline=False) + self._timing_s(fills_after)

    def trial_s(self, has_baseline: bool) -> float:
        return self.starts_s(has_baseline) + self._timing_s(None)

    def confirmation_s(self, parts: int, fills_after: int | None) -> float:
        """Return the least, which is one pair for each part. More are run if there is time."""
        return parts * self.pair_s(fills_after)

    @property
    def least_rehearsal_s(self) -> float:
        return LEAST_REHEARSAL_STARTS * self.start_s

    @property
    def kept_for_rehearsal_s(self) -> float:
        """Keep nothing back for a job that the check runs to its end, or where that would not be enough."""
        kept_s = KEPT_FOR_REHEARSAL * self.budget.total_s
        if self.original.survey.ended or self.least_rehearsal_s > REHEARSAL * self.budget.total_s:
            return 0.0
        return max(kept_s, self.least_rehearsal_s + LEAST_S)

    def rehearsal_s(self, kept_back_s: float) -> float:
        return min(REHEARSAL * self.budget.total_s, self.budget.left_s - kept_back_s)

    def skipped_steps(self, fills_after: int | None) -> int:
        """Return the first steps that are left out of a timing.

        A round of the job's own loop may have many steps, and each of its graphs is traced in the first two rounds.
        """
        check = self.original
        before = check.steps_before_training
        rounds = [call.count for call in check.survey.calls_of("eager_step")]
        if not (before or rounds):
            return fills_after or 0
        steps_in_round = (check.steps - before) / max(*rounds, LEAST_ROUNDS) if rounds else 0
        return max(fills_after or 0, before + max(round(TRACING_ROUNDS * steps_in_round), WARM_UP_STEPS))

    def least_steps(self, fills_after: int | None) -> int:
        """Return enough for a whole second pass, where the first check saw one begin."""
        steps = fills_after or self.original.first_pass or 0
        share = WHOLE_PASS if self.original.share_between_steps >= NOTABLE_BETWEEN else TRIAL / 2
        more = steps if steps * self.original.step_s < max(self.budget.total_s * share, LEAST_S / 2) else min(steps, 50)
        if not steps and 0 < self.original.training_steps < self.original.steps:
            return self.original.steps  # or a change to a prediction that follows training would never be reached
        return steps + more + 1 if steps else 0
