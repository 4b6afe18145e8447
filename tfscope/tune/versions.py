"""The changes that a search tries, and the versions of the job that they make."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from tfscope.analyzers.facts.survey import Survey
from tfscope.analyzers.rules import Change
from tfscope.recording.verdicts import SAFE, Verdict
from tfscope.report import Report
from tfscope.report.tuning import Trial
from tfscope.trials.copy import Variant
from tfscope.tune.laboratory import Check, Profile


class Part(IntEnum):
    """Where a change is handed over. Each part is built on those before it, and its gain is confirmed by itself."""

    PATCH = 0
    PACKAGE = 1
    ENVIRONMENT = 2


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    change: Change
    variant: Variant | None
    """None if it cannot be tried."""
    part: Part = Part.PATCH
    gain: float = 0.0
    """The share of the run that it is predicted to save."""
    verdict: Verdict = SAFE
    """An unknown one makes it the user's call."""

    @property
    def is_users(self) -> bool:
        return self.trial.remedy is None

    @property
    def is_plain(self) -> bool:
        """Tell whether only its speed and its results are left to decide whether it is kept."""
        return not self.is_users and self.verdict.is_safe


@dataclass(eq=False)
class Version:
    variant: Variant
    survey: Survey | None = None
    """None until a copy has shown where this version makes its choices."""
    check: Check | None = None
    """None until its results have been compared with the original's."""
    profile: Profile | None = None
    """The newest, which may be of an earlier version."""
    previous: Version | None = None
    """The original has none."""
    added: tuple[Candidate, ...] = ()
    """What it adds to the previous version."""

    @staticmethod
    def original(variant: Variant, check: Check) -> Version:
        return Version(variant, check.survey, check)

    def with_changes(self, variant: Variant, added: tuple[Candidate, ...]) -> Version:
        survey = self.survey if variant.files == self.variant.files else None
        return Version(variant, survey, None, self.profile, self, added)

    @property
    def changes(self) -> list[Candidate]:
        """Return all that it adds to the original."""
        return [*self.previous.changes, *self.added] if self.previous else []

    @property
    def part(self) -> Part:
        return max((each.part for each in self.added), default=Part.PATCH)

    def up_to(self, part: Part) -> Version:
        """Return the last version, up to this one, that has no change of a later part."""
        return self.previous.up_to(part) if self.previous and self.part > part else self

    @property
    def last_checked(self) -> Version:
        return self.previous.last_checked if self.previous and self.check is None else self

    @property
    def fills_after(self) -> int | None:
        """Return the steps that fill its newest cache, as in Change."""
        caches = [each.change.fills_after for each in self.changes if each.change.fills_after is not None]
        return caches[-1] if caches else None

    @property
    def cures_stall(self) -> bool:
        return any(each.change.cures_stall for each in self.changes)

    @property
    def changes_precision(self) -> bool:
        return any(each.change.changes_precision for each in self.changes)

    @property
    def report(self) -> Report | None:
        return self.profile.report if self.profile else None
