"""Decide whether a change that has been timed is kept, refused, or left as the user's call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tfscope.recording.verdicts import Verdict, unknown
from tfscope.report.tuning import Trial
from tfscope.tune.candidates import Candidate, Candidates
from tfscope.tune.proof import Proof
from tfscope.tune.referee import Referee
from tfscope.tune.versions import Version


@dataclass(frozen=True)
class Ruling:
    referee: Referee
    proof: Proof
    candidates: Candidates
    say: Callable[[str], None]
    """Is told what is being done."""

    def on(self, candidate: Candidate, trial: Trial, best: Version, helps: bool) -> tuple[Trial, Version | None]:
        """Return the trial with its outcome, and the new best version if the change is kept."""
        assert candidate.variant
        change = candidate.change
        wishes = self.candidates.wishes
        is_users = trial.remedy is None
        self.say(f"Checking the results of {trial.name}")
        precision = best.precision or change.changes_precision or (wishes.allow_precision and is_users)
        check, same = self.referee.check(candidate.variant, precision)
        trial = replace(trial, results=same.results, checked_steps=same.steps)
        if same.results == "changed" or (same.results == "unknown" and not (change.safe or same.question)):
            return replace(trial, reason=same.detail), None
        if not helps:
            return trial, None
        if candidate.doubt:
            trial = replace(trial, reason=f"helps, but {candidate.doubt}", question=candidate.verdict.question or None)
            return replace(trial, by_hand=self.candidates.in_words(best, candidate)), None
        version = Version(
            candidate.variant,
            check,
            profile=best.profile,
            precision=precision,
            fills_after=best.fills_after if change.fills_after is None else change.fills_after,
            previous=best,
            stalls=best.stalls or change.cures_stall,
        )
        verdict: Verdict | str = candidate.verdict
        if same.question:
            verdict = unknown(same.detail, same.question)
        elif is_users:
            verdict = self._on_users_patch(trial, best, version)
        if isinstance(verdict, str):
            return replace(trial, results="changed", reason=verdict), None
        if verdict.is_safe:
            reason = f"kept as safe, though {same.detail}" if same.detail else "kept"
        elif wishes.accepts(trial):
            reason = "kept, as you accepted"
        else:
            return replace(trial, reason=f"your call: {verdict.reason}", question=verdict.question), None
        trial = replace(trial, kept=True, reason=reason, relies_on=list(verdict.files))
        return trial, replace(version, results=trial)

    def _on_users_patch(self, trial: Trial, before: Version, after: Version) -> Verdict | str:
        """Return the verdict on it, or else the difference that its rehearsal has shown."""
        verdict = self.candidates.verdict_on_patch(before, after)
        if verdict.is_safe:
            return verdict
        self.say(f"Rehearsing {trial.name}")
        rehearsed = self.proof.rehearse(after)
        if rehearsed is None:
            return verdict
        if rehearsed.difference:
            return rehearsed.difference
        has_seen_all = after.check.survey.ended or not self.candidates.counts_steps(after)
        return Verdict("safe", files=verdict.files) if rehearsed.coverage.complete and has_seen_all else verdict
