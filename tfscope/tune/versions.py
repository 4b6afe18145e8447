"""The versions of a job that a search goes through, and what can be claimed for the last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfscope.analyzers.compare.turns import Timing
from tfscope.report import Report
from tfscope.report.comparison import Ratio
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
    gains: tuple[Timing, ...] = ()
    """Of each kept change over the version before it."""
    results: Trial | None = None
    """Against the original."""
    stalls: bool = False

    @property
    def report(self) -> Report | None:
        return self.profile.report if self.profile else None


def concluded(
    tuning: Tuning, original: Version, patched: Version, best: Version, confirmed: Mapping[str, Timing]
) -> Tuning:
    """`patched` is the best that needs no variables. `confirmed` may time the `patch` and the `environment`."""
    headline, added = patched if patched.gains else best, confirmed.get("environment")
    if headline.results is None:
        return replace(tuning, results="identical")
    timing = confirmed.get("patch") if patched.gains else added
    tuning = replace(
        tuning,
        speedup=timing.speedup if timing else _product(headline.gains),
        results=headline.results.results,
        checked_steps=headline.results.checked_steps,
        confirmed=timing is not None,
        environment=dict(best.variant.environment),
    )
    if patched.gains and best.variant.environment:
        tuning = replace(
            tuning, environment_speedup=added.speedup if added else _product(best.gains[len(patched.gains) :])
        )
    if timing is None:
        return tuning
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


def _product(gains: Sequence[Timing]) -> Ratio:
    ratio = Ratio(1.0, 1.0, 1.0)
    for each in (gain.speedup for gain in gains):
        ratio = Ratio(ratio.estimate * each.estimate, ratio.low * each.low, ratio.high * each.high)
    return ratio
