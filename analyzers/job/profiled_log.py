"""Join a log, which covers a whole run, with a trace or a stack profile of a part of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tfscope.analyzers.job.rank_report import Reported, counts_steps
from tfscope.analyzers.job.ranks import Identity, Standing
from tfscope.analyzers.job.saved_files import LOG_ALONE, name_of
from tfscope.analyzers.job.verdict import verdict_of
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import apart
from tfscope.analyzers.workload.speed import step_stats
from tfscope.recording.tables import StepKind
from tfscope.report import Report
from tfscope.report.findings import Finding, Ledger
from tfscope.report.text import duration

K = TypeVar("K")
ZONE_SLACK_NS = 26 * 3600 * 10**9  # a log's times may be in any time zone
# A profile is part of a fit if it is this near to the fit's rows, which may lack the first epoch.
FIT_SLACK_NS = 600 * 10**9
# With no clock to place it, a profile speaks for the fits whose step time is within this many times its own.
LIKE_STEPS = 1.5
# A profile bounds no speed-up of a run unless it speaks for this share of the time.
BOUNDING_SHARE = 0.75


def may_be_one_run(profile: Identity, log: Identity) -> bool:
    """Return false if their clocks, or the TensorBoard folders that they lie in, show two runs."""
    runs = {each.origin.run for each in (profile, log) if each.origin and each.origin.run}
    is_days_apart = profile.dated and log.dated and not profile.overlaps(log, ZONE_SLACK_NS)
    return len(runs) < 2 and not is_days_apart


def with_log(report: Report, profile: Reported, log: Report, logged: Reported) -> Report:
    """`report` is of the profile's ranks and `log` of the log's. `profile` and `logged` are the first rank of each."""
    has_more_steps = (log.steps.count or 0) > (report.steps.count or 0)
    lasts_longer = log.wall_s > report.wall_s
    name = _name_of_log(logged)
    if profile.identity.standing < Standing.TRACE:
        return replace(report, warnings=[*report.warnings, f"{name} was not needed: the steps were timed directly."])
    if not (has_more_steps or lasts_longer or (log.throughput.steps_per_s and not report.steps.count)):
        return replace(report, warnings=[*report.warnings, f"{name} was not needed: it covers less than the profile."])

    joined = replace(report, epochs=log.epochs, fluctuation=log.fluctuation, fits=log.fits)
    joined = replace(joined, steps=log.steps, throughput=log.throughput, started=log.started or report.started)
    taken = "Steps, throughput, epochs" if log.steps.count or log.throughput.steps_per_s else "Epochs"
    note = f"{taken} and fluctuation are from {name}."
    training_s = log.phases["train"].wall_s
    profiled = duration(report.wall_s)
    if not 0 < report.wall_s < training_s:
        note += " The ledger covers only what was profiled."
    elif covered_s := _time_like_the_profile(report, profile, logged):
        covered_s = min(max(covered_s, report.wall_s), training_s)
        joined = _spread(joined, log, covered_s, profile.work.framework)
        note += f" Only {profiled} was profiled, so the ledger and the savings are estimates."
        note += f" They take {duration(covered_s)} of training to be like it."
    else:
        joined = _with_details(log, report)
        note += f" The {profiled} that was profiled may not be like the rest, so it is not in the ledger."
        note += f" By itself it says: {report.verdict.summary}."
        if wait := next((each for each in report.findings if each.category == "input"), None):
            note += f" {wait.evidence} {wait.fix}".rstrip()  # such a wait may end with the first epoch
    return replace(joined, warnings=[*report.warnings, note, *(text for text in log.warnings if text != LOG_ALONE)])


def _with_details(log: Report, profile: Report) -> Report:
    """Return the log's report, with the tables that hold for the profile alone."""
    return replace(
        log,
        devices=profile.devices,
        ops=profile.ops,
        layers=profile.layers,
        pipeline=profile.pipeline,
        critical_path=profile.critical_path,
        environment=profile.environment,
    )


def _name_of_log(logged: Reported) -> str:
    origin = logged.identity.origin
    return "TensorBoard's log" if origin and origin.format == "events" else name_of(logged)


def _time_like_the_profile(report: Report, profile: Reported, logged: Reported) -> float:
    """Return the training time of the fits that were profiled, but no more than their steps take at its speed."""
    traces = len(profile.work.counted)
    if profile.identity.standing == Standing.TRACE and (report.steps.count or 0) <= traces:
        return 0.0  # a trace of one step is mostly the profiler's own start
    seconds = 0.0
    for fit in _profiled_fits(profile, logged):
        rows = fit.steps[(fit.steps.kind == StepKind.TRAIN) & ~fit.steps.warm_up]
        fit_s = float((rows.until_ns - rows.start_ns).sum()) / 1e9
        if report.steps.mean_ms and counts_steps(fit):
            fit_s = min(fit_s, int(rows.count.sum()) * report.steps.mean_ms / 1e3)
        seconds += fit_s
    return seconds


def _profiled_fits(profile: Reported, logged: Reported) -> Sequence[Workload]:
    """Another fit may be of another model, so a profile speaks only for those in which it was taken."""
    fits = [own for _, own in apart(logged.work)]
    if len(fits) < 2:
        return fits
    if not (profile.identity.dated and logged.identity.dated):
        return [fit for fit in fits if _has_like_steps(fit, profile.report)]
    nearest = set()
    for start_ns, _ in profile.work.counted:
        gaps_ns = [max(own.steps.start_ns[0] - start_ns, start_ns - own.steps.until_ns[-1], 0) for own in fits]
        if min(gaps_ns) <= FIT_SLACK_NS:
            nearest.add(gaps_ns.index(min(gaps_ns)))
    return [fits[at] for at in sorted(nearest)]


def _has_like_steps(fit: Workload, profile: Report) -> bool:
    logged_ms = step_stats(fit).median_ms if counts_steps(fit) else None
    profiled_ms = profile.steps.median_ms
    return bool(logged_ms and profiled_ms and 1 / LIKE_STEPS < logged_ms / profiled_ms < LIKE_STEPS)


def _spread(report: Report, log: Report, covered_s: float, framework: str) -> Report:
    """Return the report over the log's time, of which `covered_s` is divided as the profile's time is."""
    factor = covered_s / report.wall_s
    profiled = duration(report.wall_s)
    training = log.phases["train"]
    phases = {**log.phases, "train": replace(training, ledger=_filled(report.ledger, factor, training.wall_s))}
    ledger = _filled(report.ledger, factor, log.wall_s)
    findings = [_spread_finding(finding, factor, log.wall_s, profiled) for finding in report.findings]
    verdict = verdict_of(ledger, findings, framework)
    return replace(
        report,
        wall_s=log.wall_s,
        ledger=ledger,
        phases=phases,
        host_libraries=_scaled(report.host_libraries, factor),
        step_parts=report.step_parts and _scaled(report.step_parts, factor),
        causes=[replace(cause, seconds=cause.seconds * factor) for cause in report.causes],
        findings=findings,
        verdict=replace(verdict, summary=f"{verdict.summary} (estimated from a profile of {profiled})"),
        what_if=_bounds(report.what_if, covered_s / log.wall_s),
        ranks=[replace(own, wall_s=log.wall_s, ledger=_filled(own.ledger, factor, log.wall_s)) for own in report.ranks],
    )


def _bounds(what_if: Mapping[str, float | None], covered_share: float) -> dict[str, float | None]:
    """A change might also remove all the time that the profile does not speak for."""
    if covered_share < BOUNDING_SHARE:
        return dict.fromkeys(what_if)
    return {name: bound and bound / covered_share for name, bound in what_if.items()}


def _scaled(seconds: Mapping[K, float], factor: float) -> dict[K, float]:
    return {key: value * factor for key, value in seconds.items()}


def _filled(ledger: Ledger, factor: float, wall_s: float) -> Ledger:
    scaled = _scaled(ledger, factor)
    scaled["unattributed"] += max(wall_s - sum(scaled.values()), 0)
    return scaled


def _spread_finding(finding: Finding, factor: float, wall_s: float, profiled: str) -> Finding:
    saving = finding.saving_s
    if saving:
        saving = replace(saving, estimate=saving.estimate * factor, low=saving.low * factor, high=saving.high * factor)
    seconds = finding.seconds * factor
    evidence = f"In the {profiled} that was profiled: {finding.evidence}"
    return replace(finding, seconds=seconds, share=seconds / wall_s, saving_s=saving, evidence=evidence)
