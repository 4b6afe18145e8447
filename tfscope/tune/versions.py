"""The versions of a job that a search goes through, and what can be claimed for the last."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfscope.analyzers.compare.turns import Timing
from tfscope.report import Report
from tfscope.report.tuning import Trial, Tuning
from tfscope.trials.copy import Variant
from tfscope.tune import judging
from tfscope.tune.laboratory import Check, Profile

NOTABLE_STALL, NOTABLE_ONCE_S = 0.1, 0.5


@dataclass(frozen=True)
class Version:
    variant: Variant
    check: Check
    profile: Profile | None = None
    """The newest, which may be of an earlier version."""
    precision: bool = False
    fills_after: int | None = None
    previous: Version | None = None
    """The version without its last change. The original has none."""
    results: Trial | None = None
    """Against the original."""
    stalls: bool = False

    @property
    def patched(self) -> Version:
        """Return the last version, up to this one, that needs no environment variables."""
        return self.previous.patched if self.previous and self.variant.environment else self

    @property
    def changes(self) -> list[Trial]:
        """Return the trials that it is made of."""
        return [*self.previous.changes, self.results] if self.previous and self.results else []

    @property
    def report(self) -> Report | None:
        return self.profile.report if self.profile else None


def concluded(tuning: Tuning, original: Version, best: Version, confirmed: Mapping[str, Timing]) -> Tuning:
    """`confirmed` times the `patch` and the `environment`, as far as `best` has them."""
    headline = best.patched if "patch" in confirmed else best
    timing = confirmed.get("patch") or confirmed.get("environment")
    if headline.results is None or timing is None:
        return replace(tuning, results="identical")
    tuning = replace(
        tuning,
        speedup=timing.speedup,
        results=headline.results.results,
        checked_steps=headline.results.checked_steps,
        confirmed=True,
        environment=dict(best.variant.environment),
    )
    if len(confirmed) == 2:
        tuning = replace(tuning, environment_speedup=confirmed["environment"].speedup)
    notes = {
        "No whole epoch after the first was timed, so the figure may leave out validation and epoch ends.": (
            original.check.pass_steps and not (timing.whole_passes or timing.ended)
        ),
        "The figure leaves out TensorFlow's random stalls at the ends of passes over the data.": (
            max(timing.stalled) > NOTABLE_STALL
        ),
    }
    once_s = timing.once_s if timing.once_s > max(NOTABLE_ONCE_S, timing.step_s[0]) else 0.0
    return replace(
        tuning,
        once_s=once_s,
        pays_after_steps=timing.pays_after if once_s else None,
        projection=judging.projection(timing, original.check.planned_steps),
        warnings=[*tuning.warnings, *(note for note, holds in notes.items() if holds)],
    )
