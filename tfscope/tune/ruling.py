"""Check a version's results, and decide whether its changes are kept, refused, or left as the user's call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tfscope.analyzers.compare.results import Sameness
from tfscope.recording.verdicts import Verdict, unknown
from tfscope.trials.copy import Failed
from tfscope.tune.candidates import Candidates
from tfscope.tune.laboratory import Check
from tfscope.tune.proof import Fault, Proof
from tfscope.tune.referee import Referee
from tfscope.tune.table import Table
from tfscope.tune.versions import Version

_Compared = tuple[Check, Sameness] | Failed


@dataclass(frozen=True)
class Ruling:
    referee: Referee
    proof: Proof
    candidates: Candidates
    table: Table
    say: Callable[[str], None]
    """Is told what is being done."""

    def fault_in(self, version: Version) -> Fault | None:
        """Check all the unchecked changes together, and take them apart only if that fails. Write the outcomes."""
        compared = []
        while version.check is None and version.previous:
            found = self._compare(version)
            compared.append((version, found))
            if _is_clean(version, found):
                break
            version = version.previous
        for version, found in reversed(compared):
            assert version.previous
            if reason := self._decide(version, found):
                return Fault(reason, version.previous, version)
        return None

    def report_on(self, version: Version) -> None:
        """Write the results of a change that does not help. The user's own patch always gets them."""
        self._write_results(version, self._compare(version))

    def _compare(self, version: Version) -> _Compared:
        names = [each.trial.name for each in version.changes[len(version.last_checked.changes) :]]
        self.say(f"Checking the results of {' and '.join(names)}")
        try:
            return self.referee.check(version.variant, self.candidates.may_round_more(version))
        except Failed as failure:
            return failure

    def _write_results(self, version: Version, found: _Compared) -> str | None:
        """Return why they rule its last changes out, if they do."""
        if isinstance(found, Failed):
            self.table.write(version.added, results="failed", reason=f"it {found}")
            return f"it {found}"
        same = found[1]
        unchecked = version.changes[len(version.last_checked.changes) :]
        self.table.write(unchecked, results=same.results, checked_steps=same.steps)
        if same.question or _is_clean(version, found):
            return None
        self.table.write(version.added, reason=same.detail)
        return same.detail

    def _decide(self, version: Version, found: _Compared) -> str | None:
        """Return why its last changes are not kept. If they are, the version counts as checked from now on."""
        assert version.previous
        refusal = self._write_results(version, found)
        if refusal is not None or isinstance(found, Failed):
            return refusal or "its results differ"
        check, same = found
        candidate = version.added[0]
        version.survey = check.survey
        verdict: Verdict | str = candidate.verdict
        if same.question:
            verdict = unknown(same.detail, same.question)
        elif candidate.is_users:
            verdict = self._on_users_patch(version, check)
        if isinstance(verdict, str):
            self.table.write(version.added, results="changed")
            return verdict
        if not (verdict.is_safe or self.candidates.wishes.accepts(candidate.trial)):
            self.table.write(version.added, question=verdict.question)
            return f"your call: {verdict.reason}"
        reason = f"kept as safe, though {same.detail}" if same.detail else "kept"
        for each in version.changes[len(version.last_checked.changes) :]:
            files = verdict.files if each is candidate else each.verdict.files
            said = reason if verdict.is_safe else "kept, as you accepted"
            self.table.write([each], kept=True, reason=said, relies_on=list(files))
        _mark_checked(version, check)
        return None

    def _on_users_patch(self, version: Version, check: Check) -> Verdict | str:
        """Return the verdict on it, or else the difference that its rehearsal has shown."""
        assert version.previous
        verdict = self.candidates.verdict_on_patch(version.previous, version)
        if verdict.is_safe:
            return verdict
        self.say(f"Rehearsing {version.added[0].trial.name}")
        rehearsed = self.proof.rehearse(version, check)
        if rehearsed is None:
            return verdict
        if rehearsed.difference:
            return rehearsed.difference
        has_seen_all = check.survey.ended or not self.candidates.counts_steps(version)
        return Verdict("safe", files=verdict.files) if rehearsed.coverage.complete and has_seen_all else verdict


def _is_clean(version: Version, found: _Compared) -> bool:
    """Where the job does not repeat itself, only a change that is safe by construction passes."""
    if isinstance(found, Failed):
        return False
    same = found[1]
    if same.question or same.results == "changed":
        return False
    unchecked = version.changes[len(version.last_checked.changes) :]
    return same.results != "unknown" or all(each.change.safe for each in unchecked)


def _mark_checked(version: Version, check: Check) -> None:
    """A check of a version also vouches for the earlier ones that it is built on."""
    earlier: Version | None = version
    while earlier and earlier.check is None:
        earlier.check = check
        earlier = earlier.previous
