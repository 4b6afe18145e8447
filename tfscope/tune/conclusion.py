"""What can be claimed for the last version, from the timings that confirmed it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfscope.analyzers.compare.turns import Kind, Timing
from tfscope.report import Report
from tfscope.report.tuning import Projection, Trial, Tuning, WholeJob
from tfscope.tune import judging
from tfscope.tune.laboratory import Check
from tfscope.tune.versions import Part

# Stalls that take this share of a copy's time, and time added once that is this long, are worth a word.
NOTABLE_STALL = 0.1
NOTABLE_ONCE_S = 0.5


def concluded(tuning: Tuning, original: Check, confirmed: Mapping[Part, Timing], last: Trial) -> Tuning:
    """The headline is the gain of the first part that has one. `last` is that part's last change."""
    timing = confirmed[min(confirmed)]
    once_s = timing.once_s if timing.once_s > max(NOTABLE_ONCE_S, timing.step_s[0]) else 0.0
    projection = judging.projection(timing, original.planned_steps)
    package = confirmed.get(Part.PACKAGE)
    environment = confirmed.get(Part.ENVIRONMENT) if len(confirmed) > 1 else None
    return replace(
        tuning,
        speedup=timing.speedup_with_stalls,
        results=last.results,
        checked_steps=last.checked_steps,
        confirmed=True,
        package_speedup=package.speedup_with_stalls if package else None,
        environment_speedup=environment.speedup_with_stalls if environment else None,
        once_s=once_s,
        pays_after_steps=timing.pays_after if once_s else None,
        projection=projection,
        whole_job=_whole_job(projection, original) if projection else None,
        warnings=[*tuning.warnings, *_caveats(timing, original)],
    )


def _whole_job(training: Projection, original: Check) -> WholeJob:
    """Start-up is that of the first copy, which started alone. Shutdown is known only if that copy ended."""
    log = original.log
    shutdown_s = sum(seconds for seconds, kind in zip(log.seconds, log.kind, strict=True) if kind == Kind.EXIT)
    before_s = log.startup_s + training.before_s + shutdown_s
    after_s = max(log.startup_s + training.after_s + shutdown_s, 1e-3)
    return WholeJob(before_s, after_s, before_s / after_s)


def _caveats(timing: Timing, original: Check) -> list[str]:
    caveats = []
    if original.pass_steps and not (timing.whole_passes or timing.ended):
        caveats.append(
            "No whole epoch after the first was timed, so the figure may leave out validation and epoch ends."
        )
    if max(timing.stalled) > NOTABLE_STALL:
        caveats.append(
            "The estimate leaves out TensorFlow's random stalls after each pass. The interval allows for them."
        )
    return caveats


def verdict_of_profile(report: Report) -> str | None:
    """Compiling that is paid once may fill a short profile, and then the verdict says nothing of the whole job."""
    is_repeated = any(each.remedy for each in report.findings if each.category == "compile" and each.phase != "warmup")
    if report.verdict.category == "profiler" or (report.verdict.category == "compile" and not is_repeated):
        return None
    return report.verdict.displaced or report.verdict.summary
