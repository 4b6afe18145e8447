"""Try changes on the best version so far, and then have the best checked, rehearsed and confirmed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from tfscope.analyzers.compare.turns import CLEAR_GAIN, Timing
from tfscope.report import SCHEMA
from tfscope.report.text import counted, duration
from tfscope.report.tuning import NOT_CHECKED, NOT_TIMED, NOT_TRIED, Trial, Tuning
from tfscope.trials.copy import OutOfTime
from tfscope.tune import judging
from tfscope.tune.budget import PROFILE, Costs
from tfscope.tune.candidates import Candidates, budget_to_reach
from tfscope.tune.conclusion import concluded, verdict_of_profile
from tfscope.tune.journal import Journal
from tfscope.tune.laboratory import Laboratory
from tfscope.tune.patches import Files
from tfscope.tune.proof import Fault, Proof
from tfscope.tune.referee import Referee
from tfscope.tune.ruling import Ruling
from tfscope.tune.table import Key, Table, key_of
from tfscope.tune.trying import Trying, gains_too_little
from tfscope.tune.versions import Candidate, Part, Version

# A trial that there may be no time to prove is still given this many times what it is expected to need.
SLIM_CHANCE_TIMES = 1.25
# A confirmation may take this many times what the trial did, which had fewer turns and perhaps a kept baseline.
FRESH_PAIR_TIMES = 1.3
# The costs are generous, and without a profile the first trial may be wasted. So a profile is taken if the budget has
# this share of what it, one trial and its proof are expected to need.
PROFILED_FROM = 0.85


class Search:
    def __init__(
        self,
        laboratory: Laboratory,
        costs: Costs,
        original: Version,
        candidates: Candidates,
        journal: Journal,
        say: Callable[[str], None],
    ) -> None:
        """`say` is told what is being done."""
        self._lab = laboratory
        self._costs = costs
        self._budget = costs.budget
        self._candidates = candidates
        self._say = say
        self._original = self.best = original
        self.table = Table()
        self.warnings: list[str] = []
        self.outlook = ""
        """What a trial costs, and how many fit."""
        self._trying = Trying(laboratory, costs, candidates, journal)
        self._proof = Proof(laboratory, costs, original, candidates.may_round_more)
        referee = Referee(laboratory, original.variant, costs.original)
        self._ruling = Ruling(referee, self._proof, candidates, self.table, say)
        self._confirmed: dict[Part, Timing] = {}
        self._took_s: dict[Key, float] = {}
        """What each change's trial took."""

    @property
    def verdict(self) -> str | None:
        report = self._original.report
        return None if report is None else verdict_of_profile(report)

    def run(self) -> None:
        """Whenever it stops, `result` gives what has been proved."""
        self._profile_original()
        self.outlook = self._outlook()
        try:
            self._try_all()
            while self._has_more_to_try():
                self._try_all()
        finally:
            self._lab.end_baseline()
        self._list_untried()
        self._confirm()
        self._rehearse_in_time_left()

    def _profile_original(self) -> None:
        if self._original.profile:
            return
        costs = self._costs
        one_change_s = costs.check_s + costs.trial_s(has_baseline=False) + self._to_prove_s(self.best)
        if self._budget.left_s < PROFILED_FROM * one_change_s:
            self.warnings.append(
                "The budget left no time for a profile, so changes that only a report would advise were not tried."
            )
            return
        self._profile()

    def _profile(self) -> None:
        """Profile the best version. The same copy shows where that version makes its choices."""
        self._say("Profiling")
        best = self.best
        with contextlib.suppress(OutOfTime):
            seconds = self._budget.share(PROFILE)
            survey, profile = self._lab.profile(best.variant, self._costs.original, seconds, best.survey is None)
            best.survey = best.survey or survey
            if profile:
                best.profile = profile.after_first_epoch() if best.fills_after is not None else profile

    def _outlook(self) -> str:
        costs = self._costs
        trial_s = costs.trial_s(has_baseline=True)
        spare_s = self._budget.left_s - self._to_prove_s(self.best) - costs.trial_s(has_baseline=False) + trial_s
        fitting = max(int(spare_s / trial_s), 0)
        waiting = counted(len(self._waiting()), "change")
        return (
            f"A trial takes about {duration(trial_s)}. With time kept back to confirm a gain, "
            f"the budget has room for {fitting:,}, with {waiting} to try."
        )

    def _waiting(self) -> list[Candidate]:
        if self.best.survey is None:
            return []
        return [
            each
            for each in self._candidates.after(self.best, self._costs.original)
            if each.variant and each not in self.table
        ]

    def _to_prove_s(self, version: Version) -> float:
        """Return the least time that is needed to check and confirm a version."""
        return self._costs.check_s + self._confirmation_s(version)

    def _confirmation_s(self, version: Version) -> float:
        """Steps that are far from alike take longer to time than was expected, as their trial has shown."""
        parts = {each.part for each in version.changes}
        shown_s = min((self._took_s[key] for key in map(key_of, version.changes) if key in self._took_s), default=0.0)
        expected_s = self._costs.confirmation_s(1, version.fills_after)
        return max(expected_s, FRESH_PAIR_TIMES * shown_s) + max(len(parts) - 1, 0) * expected_s

    def _keep_back_for(self, version: Version) -> bool:
        """Set the deadline for a trial of this version, and tell whether there is time for it.

        Until something helps, nothing is kept back for a rehearsal, and a trial is made even if there may be no time
        to prove it. A later search can go on from its timing.
        """
        costs = self._costs
        needed_s = costs.trial_s(self._lab.has_baseline(self.best.variant))
        kept_back_s = self._to_prove_s(version)
        if self.best.changes:
            kept_back_s += 0 if self._proof.is_rehearsed(version.up_to(Part.PACKAGE)) else costs.kept_for_rehearsal_s
        else:
            kept_back_s = min(kept_back_s, self._budget.left_s - SLIM_CHANCE_TIMES * needed_s)
        self._lab.until(self._budget.deadline - max(kept_back_s, 0))
        return self._lab.left_s >= needed_s

    def _try_all(self) -> None:
        while waiting := self._waiting():
            version = self._trying.next_version(self.best, waiting)
            if not version.added[0].is_plain and self.best.check is None:
                return  # it is checked by itself, so the changes under it have to be checked first
            if not self._keep_back_for(version) and not self._trying.is_timed(version):
                return
            self._try(version)
            self._lab.keep_only(self.best.variant)
            self._say("")
            if any(each in self.table and self.table.row_of(each).is_waiting for each in version.added):
                return
            if self.best is version and version.part < Part.ENVIRONMENT and self._has_time_to_go_round():
                self._profile()

    def _has_time_to_go_round(self) -> bool:
        costs = self._costs
        kept_back_s = self._to_prove_s(self.best) + costs.kept_for_rehearsal_s
        self._lab.until(self._budget.deadline - kept_back_s)
        return self._lab.left_s > costs.check_s + costs.trial_s(self._lab.has_baseline(self.best.variant))

    def _try(self, version: Version) -> None:
        added = version.added
        self._say(f"Trying {' and '.join(each.trial.name for each in added)}")
        left_s = self._budget.left_s
        is_timed = self._trying.is_timed(version)
        try:
            outcome = self._trying.time(version)
        except KeyboardInterrupt:
            self.table.write(added, reason="interrupted")
            raise
        if not isinstance(outcome, Timing):
            self._note_untimed(added, outcome)
            return
        if not is_timed:
            self._took_s |= dict.fromkeys(map(key_of, added), left_s - self._budget.left_s)
        why_not = judging.why_not_kept(outcome, self._costs.original.planned_steps)
        if len(added) > 1 and (why_not or gains_too_little(added, outcome)) and self._keep_back_for(version):
            self._trying.take_apart(added)
            return
        names = [each.trial.name for each in added]
        for each in added:
            others = [name for name in names if name != each.trial.name]
            self.table.write([each], speedup=outcome.speedup, reason=why_not or "helps", tried_with=others)
        if why_not is None:
            self._keep(version)
        elif added[0].is_users:
            with contextlib.suppress(OutOfTime):
                self._ruling.report_on(version)

    def _note_untimed(self, added: tuple[Candidate, ...], failure: str | None) -> None:
        if len(added) > 1 and self._lab.left_s > 0:
            self._trying.take_apart(added)
        elif failure:
            self.table.write(added, results="failed", reason=failure)
        elif self._lab.left_s > 0:
            self.table.write(added, reason="too few of the same steps were timed")
        else:
            self.table.write(added, reason=NOT_TIMED)

    def _keep(self, version: Version) -> None:
        """A plain change is checked later, with the rest. Any other is ruled on now."""
        self.best = version
        if version.added[0].is_plain:
            return
        self._check()
        if self.best is version and self._candidates.stands_alone(version):
            self.table.give_up(version.changes[:-1], f"{version.added[0].trial.name} is faster")
            version.previous = self._original

    def _has_more_to_try(self) -> bool:
        """Check and rehearse the best version. A change that fails makes room for others."""
        if self.best.check is None:
            self._check()
            if self._has_time_for_next():
                return True
        self._lab.end_baseline()
        patched = self.best.up_to(Part.PACKAGE)
        if not patched.changes or self._proof.is_rehearsed(patched):
            return False
        self._proof.kept_back_s = self._confirmation_s(self.best)
        if self._proof.has_time_to_rehearse():
            self._say("Rehearsing the whole job")
        fault = self._proof.fault_in(patched)
        if fault is None:
            return self._proof.is_rehearsed(patched) and self._has_time_for_next()
        if fault.culprit is None:
            self._go_back(fault.sound, f"in a rehearsal with the other changes, {fault.difference}")
            return False
        self.table.write(fault.culprit.added, results="changed")
        self._drop(fault)
        return True

    def _has_time_for_next(self) -> bool:
        waiting = self._waiting()
        return bool(waiting) and self._keep_back_for(self._trying.next_version(self.best, waiting))

    def _check(self) -> None:
        """The check may use the time that is kept back, since nothing can be kept without it."""
        self._lab.until(self._budget.deadline)
        if self.best.last_checked.changes:
            self._lab.until(self._budget.deadline - self._confirmation_s(self.best.last_checked))
        try:
            if fault := self._ruling.fault_in(self.best):
                self._drop(fault)
        except OutOfTime:
            self._go_back(self.best.last_checked, NOT_CHECKED)

    def _drop(self, fault: Fault) -> None:
        """Give up the change at fault, and let the later ones be tried again. So are a group's, one at a time."""
        assert fault.culprit
        added = fault.culprit.added
        again = self.best.changes[len(fault.culprit.changes) :]
        self._go_back(fault.sound, fault.difference)
        if len(added) > 1:
            self._trying.take_apart(added)
            again += added
        self.table.forget(again)

    def _go_back(self, version: Version, reason: str) -> None:
        """Give up every change that was kept after this version."""
        self.table.give_up(self.best.changes[len(version.changes) :], reason)
        self.best = version

    def _list_untried(self) -> None:
        for each in self._candidates.after(self.best, self._costs.original) if self.best.survey else ():
            if each not in self.table:
                self.table.write([each], reason=each.trial.reason or NOT_TRIED)
        if self.best.survey and self.best.changes:
            self._list_displaced()

    def _list_displaced(self) -> None:
        """A lesser edit that is safe comes first, and may leave no place for one that is the user's call or refused."""
        rules = {each.trial.remedy for each in self.best.changes}
        for each in self._candidates.after(self._original, self._costs.original):
            if each in self.table or each.trial.remedy not in rules:
                continue
            if each.trial.reason:
                self.table.write([each], reason=each.trial.reason)
            elif not each.verdict.is_safe:
                reason = f"not tried: {each.verdict.reason}; --accept {each.trial.remedy} tries it first"
                self.table.write([each], reason=reason)

    def _confirm(self) -> None:
        parts = sorted({each.part for each in self.best.changes})
        before = self._original
        for number, part in enumerate(parts):
            after = self.best.up_to(part)
            self._say(f"Confirming the {part.name.lower()}")
            later_s = self._costs.confirmation_s(len(parts) - number - 1, after.fills_after)
            deadline = self._budget.deadline - min(later_s, self._budget.left_s / 2)
            gains = [self.table.row_of(each).speedup for each in after.changes[len(before.changes) :]]
            is_clear_gain = any(gain and gain.low > CLEAR_GAIN for gain in gains)
            outcome = self._proof.confirm(before, after, deadline, is_clear_gain)
            if isinstance(outcome, str):
                self._go_back(before, f"not confirmed: {outcome}")
                return
            self._confirmed[part] = outcome
            before = after

    def _rehearse_in_time_left(self) -> None:
        """A confirmation often leaves time that could not be counted on. There is none to take a patch apart."""
        patched = self.best.up_to(Part.PACKAGE)
        if not patched.changes or self._proof.coverage(patched) or not self._proof.has_time_to_rehearse():
            return
        self._say("Rehearsing the whole job")
        rehearsed = self._proof.rehearse(patched, patched.check)
        if rehearsed and rehearsed.difference:
            self._confirmed.clear()
            self._go_back(self._original, f"in a rehearsal of the patch, {rehearsed.difference}")

    def result(self) -> Tuning:
        """Return what has been proved. A change that was not confirmed by now is given up."""
        confirmed = self.best.up_to(max(self._confirmed)) if self._confirmed else self._original
        self._go_back(confirmed, "not confirmed: it was interrupted")
        patched = self.best.up_to(Part.PACKAGE)
        warnings = list(self.warnings)
        warnings += [
            f"The job itself fails later on, with or without a change: {each}" for each in self._lab.own_failures
        ]
        rehearsal = self._proof.coverage(patched) if patched.changes else None
        if patched.changes and rehearsal is None:
            warnings.append(
                "There was no time for a rehearsal, so the later part of the job is judged from its source alone."
            )
        check = self._costs.original
        if not (self._confirmed or check.survey.ended) and check.steps < (check.pass_steps or 0):
            warnings.append(
                "No epoch was seen to end, so nothing was tried for validation or callbacks; "
                f"{budget_to_reach(check, check.pass_steps)} would reach them."
            )
        trials = self.table.rows
        if any(each.is_waiting for each in trials) and not any(
            each.speedup or each.results == "failed" for each in trials
        ):
            warnings.append(f"No change was timed. Try --budget {self._least_budget_s():.0f}.")
        tried = {trial.remedy for trial in trials}
        reasons = self._candidates.why_ruled_out(self.best if self.best.survey else self._original)
        ruled_out = {rule: reason for rule, reason in reasons.items() if rule not in tried}
        tuning = Tuning(SCHEMA, None, "identical", None, trials, verdict=self.verdict, warnings=warnings)
        tuning = replace(
            tuning, rehearsal=rehearsal, ruled_out=ruled_out, environment=dict(self.best.variant.environment)
        )
        if not self._confirmed:
            return tuning
        last = self.table.row_of(self.best.up_to(min(self._confirmed)).added[-1])
        return concluded(tuning, self._costs.original, self._confirmed, last)

    def _least_budget_s(self) -> float:
        """Return what the first copy, a profile, and one change with its proof and rehearsal are expected to need."""
        costs = self._costs
        one_change_s = costs.trial_s(has_baseline=False) + self._to_prove_s(self._original) + costs.least_rehearsal_s
        return max(2 * costs.check_s + one_change_s, 2 * self._budget.total_s)

    def files_with(self, trial: Trial) -> Files | None:
        """Return the patched files with a change that is the user's call made too."""
        return self._candidates.on_top_of(self.best, self._costs.original, trial)
