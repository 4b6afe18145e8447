"""Try each change against the best so far, and then confirm the patched source against the original."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tfscope.analyzers.compare.turns import Timing
from tfscope.recording import InputError
from tfscope.recording.secrets import masked
from tfscope.report import SCHEMA
from tfscope.report.tuning import Trial, Tuning
from tfscope.trials.copy import RANKS_ADVICE, Failed, OutOfTime, Variant
from tfscope.tune import judging
from tfscope.tune.candidates import FIRST_PASS, Candidate, Candidates
from tfscope.tune.laboratory import Check, Laboratory
from tfscope.tune.patches import Files, Project
from tfscope.tune.referee import Referee
from tfscope.tune.versions import Version, concluded

# The shares of the budget for the first check, a profile, one trial, and the confirmation.
CHECK, PROFILE, TRIAL, CONFIRM = 1 / 100, 1 / 100, 1 / 20, 1 / 10
LEAST_S, MOST_PAIRS = 2.5, 3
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
        patches: Sequence[Path] = (),
        allow_precision: bool = False,
        on_progress: Callable[[Search], None] = lambda _: None,
    ) -> None:
        self._lab, self._command, self._on_progress = laboratory, command, on_progress
        self._budget_s, self.deadline = laboratory.left_s, laboratory.place.deadline
        self._candidates = Candidates(project, patches, allow_precision)
        self.trials: list[Trial] = []
        self.warnings: list[str] = []
        self.doing = ""
        self.verdict: str | None = None
        self._original: Version | None = None
        self._patched: Version | None = None
        """The best that needs no variables."""
        self._best: Version
        self._confirmed: dict[str, Timing] = {}

    def _share(self, share: float) -> float:
        return max(share * self._budget_s, LEAST_S)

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
            while candidate := next(
                (each for each in self._candidates.after(self._best, self._original, self.trials) if each.variant), None
            ):
                self._lab.until(self.deadline - self._to_confirm_s(candidate))
                if self._lab.left_s < 2.5 * self._lab.needs.startup_s + LEAST_S:
                    break
                self._try(candidate)
        self.trials += [
            replace(each.trial, reason=each.trial.reason or "not tried: the budget ran out")
            for each in self._candidates.after(self._best, self._original, self.trials)
        ]
        self._lab.until(self.deadline)
        self._confirm()

    def _begin(self) -> None:
        self._say("Running a copy of the job")
        variant = Variant(self._command)
        check = self._lab.scout(variant, self._share(CHECK), self._needs_more)
        if not check.steps:
            raise InputError("the job ended without a step of training or prediction, so there is nothing to tune")
        if any(
            "Worker" in (f.settings.strategy or "") or "Server" in (f.settings.strategy or "")
            for f in check.survey.fits
        ):
            raise InputError(f"the job has several workers: {RANKS_ADVICE}")
        self._original = self._patched = self._best = Version(variant, check)
        self._referee, self._planned_steps = Referee(self._lab, variant, check), check.planned_steps
        if not self._lab.needs.together:
            self.warnings.append(
                "Two copies do not fit side by side, so they ran one after another, and intervals are wider."
            )

    def _needs_more(self, check: Check) -> bool:
        """The second pass shows what a cache or an epoch's end does, if it is within reach."""
        spent_s, reach_s = sum(check.log.seconds), self._share(FIRST_PASS)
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
        profile = self._lab.profile(best.variant, self._share(PROFILE), second_pass)
        if profile is None:
            return
        report = profile.report
        if best.fills_after is not None and len(report.epochs) > 1:
            later = report.epochs[1:]
            ledger = {category: sum(epoch.ledger[category] for epoch in later) for category in report.ledger}
            report = replace(report, ledger=ledger, wall_s=sum(ledger.values()))
        self._best = replace(best, profile=replace(profile, report=report))
        self.verdict = self.verdict or (report.verdict.displaced or report.verdict.summary if not best.gains else None)

    def _to_confirm_s(self, candidate: Candidate) -> float:
        """What to keep back, in case this or an earlier change is kept."""
        starts_s = 2 * self._lab.needs.startup_s
        first_pass_s = 2 * sum(self._best.check.log.seconds)
        if not self._best.gains:  # a change that is not confirmed is still worth knowing of
            spare_s = self.deadline - time.monotonic() - 2 * starts_s - self._share(TRIAL) - first_pass_s
            return max(min(starts_s + first_pass_s, self._budget_s / 3, spare_s), 0.0)
        wanted_s = max(MOST_PAIRS * starts_s + self._share(CONFIRM), starts_s + first_pass_s)
        return min(wanted_s, self._budget_s / 3) * (1 + 0.5 * bool(candidate.change.environment))

    def _least_steps(self, fills_after: int | None) -> int:
        """Enough for a whole second pass, where the first check saw one begin."""
        assert self._original
        steps = fills_after or self._original.check.first_pass or 0
        more = steps if steps * self._original.check.step_s < self._share(TRIAL) / 2 else min(steps, 50)
        return steps + more + 1 if steps else 0

    def _try(self, candidate: Candidate) -> None:
        trial, change = replace(candidate.trial, reason="not timed: the budget ran out"), candidate.change
        self._say(f"Trying {trial.name}")
        try:
            if timing := self._time(candidate):
                why_not = judging.why_not_kept(timing, self._planned_steps)
                trial = replace(trial, speedup=timing.speedup, reason=why_not or "its results were not checked in time")
                if why_not is None or trial.remedy is None:  # the user's own patch always gets a ruling
                    trial = self._judge(candidate, trial, timing, helps=why_not is None)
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
        worth_it = self._lab.left_s > 8 * self._lab.needs.startup_s and not change.environment
        if trial.kept and trial.speedup and trial.speedup.estimate > MOVES_BOTTLENECK and worth_it:
            self._profile()

    def _time(self, candidate: Candidate) -> Timing | None:
        assert candidate.variant
        change, usual_s = candidate.change, self._share(TRIAL)
        fills_after = self._best.fills_after if change.fills_after is None else change.fills_after
        may_cache = change.fills_after is not None or candidate.trial.remedy is None

        def is_decided(timing: Timing) -> bool:
            if may_cache and not timing.later_pass and not fills_after and self._least_steps(None):
                return False
            return judging.is_decided(timing, usual_s)

        match = self._lab.match(self._best.variant, candidate.variant, change.cures_stall)
        seconds = max(min(CLOSE_CALL * usual_s, self._lab.left_s / 3), usual_s)
        return match.time(seconds, is_decided, skip_steps=fills_after or 0, least_steps=self._least_steps(fills_after))

    def _judge(self, candidate: Candidate, trial: Trial, timing: Timing, helps: bool) -> Trial:
        """Check its results, and keep it if they pass and it `helps`."""
        assert candidate.variant
        change, best = candidate.change, self._best
        self._say(f"Checking the results of {trial.name}")
        precision = (
            best.precision or change.changes_precision or (self._candidates.allow_precision and trial.remedy is None)
        )
        check, same = self._referee.check(candidate.variant, precision)
        trial = replace(trial, results=same.results, checked_steps=same.steps)
        if same.results == "changed" or (same.results == "unknown" and not change.safe):
            return replace(trial, reason=same.detail)
        if candidate.doubt:
            return replace(
                trial, reason=f"helps, but {candidate.doubt}", by_hand=self._candidates.in_words(best, candidate)
            )
        if not helps:
            return trial
        trial = replace(trial, kept=True, reason=f"kept as safe, though {same.detail}" if same.detail else "kept")
        fills_after = best.fills_after if change.fills_after is None else change.fills_after
        gains, stalls = (*best.gains, timing), best.stalls or change.cures_stall
        self._keep(Version(candidate.variant, check, best.profile, precision, fills_after, gains, trial, stalls))
        return trial

    def _keep(self, version: Version) -> None:
        if version.results and self._candidates.stands_alone(version):
            self.trials = [
                replace(each, kept=False, reason=f"{version.results.name} is faster") if each.kept else each
                for each in self.trials
            ]
        self._best = version
        self._patched = self._patched if version.variant.environment else version

    def _confirm(self) -> None:
        original, patched, best = self._original, self._patched, self._best
        assert original and patched
        steps = {"patch": (original, patched), "environment": (patched, best)}
        steps = {name: pair for name, pair in steps.items() if pair[0].variant != pair[1].variant}
        for number, (name, (before, after)) in enumerate(steps.items()):
            self._say(f"Confirming the {name}")
            self._lab.until(self.deadline - self._lab.left_s / 3 * (len(steps) - 1 - number))
            pairs = max(
                min(
                    int(
                        self._lab.left_s
                        / (2 * self._lab.needs.startup_s + 3 * LEAST_S + 2 * sum(original.check.log.seconds))
                    ),
                    MOST_PAIRS,
                ),
                1,
            )
            try:
                timing = self._lab.match(before.variant, after.variant, after.stalls and not before.stalls).time(
                    self._share(CONFIRM) / (1 + number),
                    skip_steps=after.fills_after or 0,
                    least_steps=self._least_steps(after.fills_after),
                    least_pairs=pairs,
                )
                why_not = timing and judging.why_not_kept(timing, self._planned_steps)
            except Failed as failure:
                timing, why_not = None, f"a copy {failure}"
            self._lab.until(self.deadline)
            short = timing is None or (
                self._lab.left_s <= 0
                and (timing.turns < judging.LEAST_TURNS or (after.fills_after == 0 and not timing.later_pass))
            )
            if why_not and not (short and timing):
                return self._withdraw(name, why_not)
            if timing and not short:
                self._confirmed[name] = timing

    def _withdraw(self, what: str, why: str) -> None:
        assert self._original and self._patched
        self._best = self._patched = self._original if what == "patch" else self._patched
        for number, trial in enumerate(self.trials):
            if trial.kept and (what == "patch" or trial.where.file is None):
                self.trials[number] = replace(trial, kept=False, reason=f"not confirmed: {why}")

    @property
    def files(self) -> Files:
        return self._patched.variant.files if self._patched else {}

    def result(self) -> Tuning:
        tuning = Tuning(SCHEMA, None, "unknown", None, self.trials, verdict=self.verdict, warnings=list(self.warnings))
        if self._original is None or self._patched is None:
            return tuning
        return concluded(tuning, self._original, self._patched, self._best, self._confirmed)
