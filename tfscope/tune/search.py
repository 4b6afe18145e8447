"""Try each change against the best so far, and then have the best proved against the original."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from tfscope.analyzers.compare.turns import Timing
from tfscope.recording import InputError
from tfscope.recording.secrets import masked
from tfscope.report import SCHEMA
from tfscope.report.tuning import Trial, Tuning
from tfscope.trials.copy import RANKS_ADVICE, Failed, OutOfTime, Variant
from tfscope.tune import judging
from tfscope.tune.budget import CHECK, PROFILE, TRIAL, Budget
from tfscope.tune.candidates import FIRST_PASS, Candidate, Candidates, Wishes
from tfscope.tune.laboratory import Check, Laboratory
from tfscope.tune.patches import Files, Project
from tfscope.tune.proof import Proof
from tfscope.tune.referee import Referee
from tfscope.tune.ruling import Ruling
from tfscope.tune.versions import Version, concluded

# A change that may yet be worth keeping gets this many times a trial's share.
CLOSE_CALL = 4
# After a smaller gain, the bottleneck is where it was.
MOVES_BOTTLENECK = 1.2


class Search:
    def __init__(
        self,
        laboratory: Laboratory,
        project: Project,
        command: Sequence[str],
        wishes: Wishes,
        on_progress: Callable[[Search], None] = lambda _: None,
    ) -> None:
        self._lab = laboratory
        self._command = command
        self._on_progress = on_progress
        self.deadline = laboratory.place.deadline
        self._budget = Budget(laboratory, laboratory.left_s, self.deadline)
        self._candidates = Candidates(project, wishes)
        self.trials: list[Trial] = []
        self.warnings: list[str] = []
        self.doing = ""
        self.verdict: str | None = None
        self._original: Version | None = None
        self._best: Version
        self._confirmed: dict[str, Timing] = {}

    def _say(self, doing: str) -> None:
        self.doing = doing
        self._on_progress(self)

    def run(self) -> None:
        """Whenever it stops, `result` gives what has been proved."""
        try:
            self._begin()
        except Failed as failure:
            raise InputError(f"the job {failure}") from failure
        except OutOfTime:
            self.warnings.append(
                "The budget ran out before the job had taken enough steps to try anything; raise --budget."
            )
            return
        assert self._original
        with contextlib.suppress(OutOfTime):
            if self._lab.left_s > 6 * self._lab.needs.startup_s:
                self._profile()
            else:
                self.warnings.append(
                    "The budget left no time for a profile, so changes that only a report would advise were not tried."
                )
        self._search()
        while self._has_fault():
            self._search()
        self.trials += [
            replace(each.trial, reason=each.trial.reason or "not tried: the budget ran out")
            for each in self._candidates.after(self._best, self._original, self.trials)
        ]
        self._confirm()
        self._rehearse_in_time_left()

    def _search(self) -> None:
        assert self._original
        with contextlib.suppress(OutOfTime):
            while True:
                left = self._candidates.after(self._best, self._original, self.trials)
                candidate = next((each for each in left if each.variant), None)
                if candidate is None:
                    return
                has_gain = bool(self._best.changes)
                kept_back_s = self._budget.to_prove_s(self._original.check, has_gain)
                if candidate.change.environment and has_gain:  # it is confirmed apart from the patch
                    kept_back_s += self._budget.pair_s(self._original.check)
                self._lab.until(self.deadline - kept_back_s)
                if self._lab.left_s < self._budget.trial_s(self._original.check, has_gain):
                    return
                self._try(candidate)

    def _begin(self) -> None:
        self._say("Running a copy of the job")
        variant = Variant(self._command)
        check = self._lab.scout(variant, self._budget.share(CHECK), self._needs_more)
        if not check.steps:
            raise InputError("the job ended without a step of training or prediction, so there is nothing to tune")
        if any(
            "Worker" in (f.settings.strategy or "") or "Server" in (f.settings.strategy or "")
            for f in check.survey.fits
        ):
            raise InputError(f"the job has several workers: {RANKS_ADVICE}")
        self._original = self._best = Version(variant, check)
        self._proof = Proof(self._budget, self._original)
        self._ruling = Ruling(Referee(self._lab, variant, check), self._proof, self._candidates, self._say)
        self._planned_steps = check.planned_steps
        if not self._lab.needs.together:
            self.warnings.append(
                "Two copies do not fit side by side, so they ran one after another, and intervals are wider."
            )

    def _needs_more(self, check: Check) -> bool:
        """The second pass shows what a cache or an epoch's end does, if it is within reach."""
        spent_s, reach_s = sum(check.log.seconds), self._budget.share(FIRST_PASS)
        proposals = self._candidates.proposals(Version(Variant(self._command), check))
        caches = [each.change.fills_after for each in proposals if each.change.fills_after is not None]
        steps = max([*caches, check.pass_steps or 0])
        if not steps:
            return bool(caches) and spent_s < reach_s
        return check.steps < steps + min(steps, 20) and steps * check.step_s < reach_s and spent_s < 2 * reach_s

    def _profile(self) -> None:
        self._say("Profiling")
        best = self._best
        second_pass = best.check.log.reached if best.check.first_pass or best.fills_after else 0
        profile = self._lab.profile(best.variant, self._budget.share(PROFILE), second_pass)
        if profile is None:
            return
        report = profile.report
        if best.fills_after is not None and len(report.epochs) > 1:
            later = report.epochs[1:]
            ledger = {category: sum(epoch.ledger[category] for epoch in later) for category in report.ledger}
            report = replace(report, ledger=ledger, wall_s=sum(ledger.values()))
        self._best = replace(best, profile=replace(profile, report=report))
        self.verdict = self.verdict or (
            report.verdict.displaced or report.verdict.summary if not best.changes else None
        )

    def _try(self, candidate: Candidate) -> None:
        trial, change = replace(candidate.trial, reason="not timed: the budget ran out"), candidate.change
        self._say(f"Trying {trial.name}")
        began = time.monotonic()
        try:
            if timing := self._time(candidate):
                why_not = judging.why_not_kept(timing, self._planned_steps)
                trial = replace(trial, speedup=timing.speedup, reason=why_not or "its results were not checked in time")
                if why_not is None or trial.remedy is None:  # the user's own patch always gets a ruling
                    if why_not is None:
                        self._leave_only(time.monotonic() - began)
                    trial, version = self._ruling.on(candidate, trial, self._best, helps=why_not is None)
                    if version:
                        self._keep(version)
            elif self._lab.left_s > 0:
                trial = replace(trial, reason="too few of the same steps were timed")
        except Failed as failure:
            who = "it" if failure.copy.variant is candidate.variant else "the job without it"
            trial = replace(trial, results="failed", reason=f"{who} {failure}")
        except KeyboardInterrupt:
            trial = replace(trial, reason="interrupted")
            raise
        finally:
            self.trials.append(masked(trial))
            self._say("")
        spare_s = self._budget.left_s - self._budget.to_prove_s(self._best.check, has_gain=True)
        worth_it = spare_s > 6 * self._lab.needs.startup_s and not change.environment
        if trial.kept and trial.speedup and trial.speedup.estimate > MOVES_BOTTLENECK and worth_it:
            self._profile()

    def _leave_only(self, trial_s: float) -> None:
        """Let the check of a gain use the time that is kept back. A confirmation can do with what its trial took."""
        assert self._original
        confirmation_s = min(trial_s, self._budget.pair_s(self._original.check))
        self._lab.until(max(self._lab.place.deadline, self.deadline - confirmation_s))

    def _time(self, candidate: Candidate) -> Timing | None:
        assert candidate.variant and self._original
        check = self._original.check
        change, usual_s = candidate.change, self._budget.share(TRIAL)
        fills_after = self._best.fills_after if change.fills_after is None else change.fills_after
        may_cache = change.fills_after is not None or candidate.trial.remedy is None

        def is_decided(timing: Timing) -> bool:
            if may_cache and not timing.later_pass and not fills_after and self._budget.least_steps(check, None):
                return False
            return judging.is_decided(timing, usual_s)

        match = self._lab.match(self._best.variant, candidate.variant, change.cures_stall)
        seconds = max(min(CLOSE_CALL * usual_s, self._lab.left_s / 3), usual_s)
        return match.time(
            seconds, is_decided, skip_steps=fills_after or 0, least_steps=self._budget.least_steps(check, fills_after)
        )

    def _keep(self, version: Version) -> None:
        assert version.results
        if self._candidates.stands_alone(version):
            self._go_back(self._original or version, f"{version.results.name} is faster")
            version = replace(version, previous=self._original)
        self._best = version

    def _go_back(self, version: Version, reason: str) -> None:
        """Give up every change that was kept after this version."""
        staying = {(each.name, each.where) for each in masked(version.changes)}
        for number, trial in enumerate(self.trials):
            if trial.kept and (trial.name, trial.where) not in staying:
                self.trials[number] = replace(trial, kept=False, reason=masked(reason), relies_on=[])
        self._best = version

    def _has_fault(self) -> bool:
        """Rehearse the patch. If it fails, drop the change at fault, and let the later ones be tried again."""
        patched = self._best.patched
        if not patched.changes:
            return False
        self._say("Rehearsing the whole job")
        fault = self._proof.fault_in(patched)
        if fault is None:
            return False
        if fault.culprit is None:
            self._go_back(fault.sound, f"in a rehearsal with the other changes, {fault.difference}")
            return False
        culprit, *later = ((each.name, each.where) for each in masked(self._best.changes[len(fault.sound.changes) :]))
        self.trials = [each for each in self.trials if (each.name, each.where) not in later]
        self.trials = [
            replace(each, results="changed") if (each.name, each.where) == culprit else each for each in self.trials
        ]
        self._go_back(fault.sound, fault.difference)
        return True

    def _confirm(self) -> None:
        assert self._original
        steps = {"patch": (self._original, self._best.patched), "environment": (self._best.patched, self._best)}
        steps = {name: pair for name, pair in steps.items() if pair[0].variant != pair[1].variant}
        for number, (name, (before, after)) in enumerate(steps.items(), 1):
            self._say(f"Confirming the {name}")
            deadline = self.deadline - self._budget.left_s / 3 * (len(steps) - number)
            outcome = self._proof.confirm(before, after, deadline)
            if isinstance(outcome, str):
                self._go_back(before, f"not confirmed: {outcome}")
                return
            self._confirmed[name] = outcome

    def _rehearse_in_time_left(self) -> None:
        """A confirmation often leaves time that could not be counted on. There is none to take a patch apart."""
        assert self._original
        patched = self._best.patched
        if "patch" not in self._confirmed or self._proof.coverage(patched):
            return
        self._say("Rehearsing the whole job")
        rehearsed = self._proof.rehearse(patched)
        if rehearsed and rehearsed.difference:
            self._confirmed.clear()
            self._go_back(self._original, f"in a rehearsal of the patch, {rehearsed.difference}")

    def result(self) -> Tuning:
        """Return what has been proved. A change that was not confirmed by now is given up."""
        tuning = Tuning(SCHEMA, None, "unknown", None, self.trials, verdict=self.verdict, warnings=list(self.warnings))
        if self._original is None:
            return tuning
        if "environment" not in self._confirmed:
            confirmed = self._best.patched if "patch" in self._confirmed else self._original
            self._go_back(confirmed, "not confirmed: it was interrupted")
        rehearsal = self._proof.coverage(self._best.patched) if self.files else None
        if self.files and rehearsal is None:
            tuning.warnings.append(
                "There was no time for a rehearsal, so the later part of the job is judged from its source alone."
            )
        return concluded(
            replace(tuning, trials=self.trials, rehearsal=rehearsal), self._original, self._best, self._confirmed
        )

    @property
    def files(self) -> Files:
        return self._best.patched.variant.files if self._original else {}

    def files_with(self, trial: Trial) -> Files | None:
        """Return the patched files with a change that is the user's call made too."""
        assert self._original
        return self._candidates.on_top_of(self._best.patched, self._original, trial)
