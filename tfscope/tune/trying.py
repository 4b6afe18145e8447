"""Choose what to try next on the best version, and time it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfscope.analyzers.compare.turns import Timing
from tfscope.trials.copy import Failed
from tfscope.tune import judging
from tfscope.tune.budget import LEAST_S, TRIAL, Costs
from tfscope.tune.candidates import Candidates
from tfscope.tune.journal import Journal
from tfscope.tune.laboratory import Laboratory
from tfscope.tune.table import Key, key_of
from tfscope.tune.versions import Candidate, Version

# A change that may yet be worth keeping gets this many times a trial's share.
CLOSE_CALL = 4
# A change is a likely winner if it seldom harms, and is predicted to save this share of the run.
LIKELY_GAIN = 0.1
# A group is taken apart unless it saves this share of what its best member alone was predicted to.
ENOUGH_OF_PREDICTED = 0.5


class Trying:
    def __init__(self, laboratory: Laboratory, costs: Costs, candidates: Candidates, journal: Journal) -> None:
        self._lab = laboratory
        self._costs = costs
        self._candidates = candidates
        self._journal = journal
        self._alone: set[Key] = set()

    def next_version(self, best: Version, waiting: Sequence[Candidate]) -> Version:
        """`waiting` can all be tried, and are in order. What an earlier search has timed comes first."""
        by_name = {_name_of(each): each for each in waiting}
        for names in self._journal.groups_on(best.variant):
            if set(names) <= by_name.keys() and (version := self._with(best, [by_name[each] for each in names])):
                return version
        version = self._with(best, self._likely_winners(waiting)) or self._with(best, waiting[:1])
        assert version
        return version

    def _likely_winners(self, waiting: Sequence[Candidate]) -> list[Candidate]:
        """Take the best for each category of time, since two that save the same seconds are rivals."""
        first = waiting[0]
        chosen = []
        saved: set[str] = set()
        for each in waiting:
            kinds = self._candidates.saved_by(each)
            if (
                kinds
                and kinds.isdisjoint(saved)
                and each.is_plain
                and each.gain >= LIKELY_GAIN
                and each.part == first.part
            ):
                chosen.append(each)
                saved |= kinds
        return chosen if any(each is first for each in chosen) else []

    def _with(self, best: Version, group: Sequence[Candidate]) -> Version | None:
        if len(group) == 1:
            variant = group[0].variant
        elif group and not any(key_of(each) in self._alone for each in group):
            variant = self._candidates.together(best, group)
        else:
            return None
        return best.with_changes(variant, tuple(group)) if variant else None

    def take_apart(self, group: Sequence[Candidate]) -> None:
        self._alone |= set(map(key_of, group))

    def is_timed(self, version: Version) -> bool:
        assert version.previous
        return self._journal.outcome_of(version.previous.variant, version.variant) is not None

    def time(self, version: Version) -> Timing | str | None:
        """Return its timing against the previous version, or how it failed, or None if too little was timed."""
        assert version.previous
        before = version.previous.variant
        if earlier := self._journal.outcome_of(before, version.variant):
            return earlier
        outcome: Timing | str | None
        try:
            outcome = self._time(version)
        except Failed as failure:
            if failure.copy.variant is not version.variant:
                return f"the job without it {failure}"
            outcome = f"it {failure}"
        if isinstance(outcome, str) or (outcome and (self._lab.left_s > 0 or judging.has_enough_turns(outcome))):
            self._journal.note(before, version.variant, [_name_of(each) for each in version.added], outcome)
        return outcome

    def _time(self, version: Version) -> Timing | None:
        assert version.previous
        usual_s = self._costs.budget.share(TRIAL)
        fills_after = version.fills_after
        may_cache = any(each.is_users or each.change.fills_after is not None for each in version.added)
        awaits_pass = may_cache and not fills_after and self._costs.least_steps(None)

        def is_decided(timing: Timing) -> bool:
            return (timing.later_pass or not awaits_pass) and judging.is_decided(timing, usual_s)

        stalls = any(each.change.cures_stall for each in version.added)
        planned_steps = self._costs.original.planned_steps
        before = version.previous
        match = self._lab.trial(before.variant, version.variant, stalls, planned_steps, before.profile)
        spare_s = self._lab.left_s - self._costs.starts_s(self._lab.has_baseline(before.variant))
        seconds = max(min(CLOSE_CALL * usual_s, max(self._lab.left_s / 3, usual_s), spare_s), LEAST_S)
        least_steps = self._costs.least_steps(fills_after)
        if not before.changes:  # what is kept back is of no use until something has been timed
            match.may_run_until(self._costs.budget.deadline)
        timing = match.time(
            seconds, is_decided, skip_steps=self._costs.skipped_steps(fills_after), least_steps=least_steps
        )
        if timing is None:
            return None
        # A baseline that was handed its compiled step would make the change seem to add all the compiling.
        spared_s = max(self._costs.needs.warm_up_s - min(pair.a.warm_up_s for pair in match.pairs), 0.0)
        return replace(timing, once_s=timing.once_s - spared_s)


def gains_too_little(group: Sequence[Candidate], timing: Timing) -> bool:
    return 1 - timing.ratio.estimate < ENOUGH_OF_PREDICTED * max(each.gain for each in group)


def _name_of(candidate: Candidate) -> str:
    where = candidate.trial.where
    return f"{candidate.trial.name} {where.file}:{where.line}"
