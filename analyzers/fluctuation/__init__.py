"""Does the speed rise and fall, how, and why?"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfscope.analyzers.fluctuation.cause import Cause, Contrast, Stretch, cause_of, more_work
from tfscope.analyzers.fluctuation.classify import MIN_ROWS, classify, effect_of
from tfscope.analyzers.fluctuation.epochs import by_epoch
from tfscope.analyzers.fluctuation.rows import Cycles, cycles_of, epoch_cycles
from tfscope.analyzers.fluctuation.series import Pattern, Series, means
from tfscope.analyzers.fluctuation.steadiness import steadiness
from tfscope.analyzers.fluctuation.typical_epoch import Feature, TypicalEpoch, typical_epoch
from tfscope.analyzers.fluctuation.wording import certainty, feature_in_words, pattern_in_words
from tfscope.analyzers.ledger.phases import pauses_of
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import apart, longest
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording.tables import Column
from tfscope.report import Finding, Fluctuation
from tfscope.report.text import duration

MAX_SLOW_EPOCHS = 1000


def fluctuation_in(workloads: RankWorkloads, findings: list[Finding]) -> Fluctuation:
    """A long recording's past is in blocks of steps, so a pattern finer than those is sought in its recent detail."""

    def judged(work: Workload) -> Fluctuation:
        return fluctuation_of(work, workloads, findings)

    past = workloads.past
    if (past.whole.steps.rows <= 1).all():  # nothing is in blocks
        return judged(workloads.whole)
    if "fluctuation" not in past.memo:
        past.memo["fluctuation"] = judged(past.whole)
    coarse: Fluctuation = past.memo["fluctuation"]
    if _is_fine(coarse) or coarse.kind in ("none", "insufficient_data"):
        fine = judged(workloads.latest)
        if _is_fine(fine):
            return replace(fine, summary=f"{fine.summary} That is in the last {duration(workloads.latest.wall_s)}.")
    return coarse


def _is_fine(fluctuation: Fluctuation) -> bool:
    return fluctuation.kind == "periodic" or fluctuation.pattern == "within_epoch"


def fluctuation_of(work: Workload, workloads: RankWorkloads, findings: list[Finding]) -> Fluctuation:
    """Judge the fit that trained longest, since one model's speed says nothing of the next one's."""
    pauses = pauses_of(workloads.recent.rank)
    calls = workloads.recent.rank.calls
    models = [id for id, site in work.sites.items() if site.kind == "model" and site.eager]
    model_calls_ns = calls.start_ns[np.isin(calls.site, models)]
    context = Contrast(work, workloads.blame_in_training, pauses, workloads.past.until_ns, model_calls_ns)
    (fit, own), fits = longest(work), [fit for fit, _ in apart(work)]
    found = _in_one_fit(own, context, findings)
    if found.summary and len(fits) > 1:
        return replace(found, summary=f"In fit {fits.index(fit) + 1:,}, {found.summary[0].lower()}{found.summary[1:]}")
    return found


def _in_one_fit(work: Workload, context: Contrast, findings: list[Finding]) -> Fluctuation:
    cycles = cycles_of(work, context.pauses, context.pauses_from_ns)
    if len(cycles.series) < MIN_ROWS:
        return steadiness(work, cycles, was_tested=False)
    pattern = classify(cycles.series, cycles.epoch_steps)
    epochs = epoch_cycles(work, cycles) if pattern is None or _few_steps(cycles.series, pattern) else None
    if epochs and (whole := classify(epochs.series, epochs.epoch_steps, tests=[by_epoch])):
        cycles, pattern = epochs, whole
    if pattern is None or (work.logged and effect_of(cycles.series, pattern) < _rounding(cycles)):
        return steadiness(work, cycles, was_tested=True)
    if pattern.shape != "within_epoch":
        return _across_epochs(cycles, pattern, context, findings)
    epoch = typical_epoch(cycles, pattern.slow)
    if epoch is None:
        return steadiness(work, cycles, was_tested=True)
    return _within_epoch(cycles, pattern, epoch, context, findings)


def _within_epoch(
    cycles: Cycles, pattern: Pattern, epoch: TypicalEpoch, context: Contrast, findings: list[Finding]
) -> Fluctuation:
    assert cycles.epoch_steps
    main = epoch.main
    sentences = []
    cause = None
    for feature in epoch.features:
        sentence = feature_in_words(cycles, feature, epoch.usual_s, round(cycles.epoch_steps))
        sentences.append(f"{sentence} ({certainty(pattern.p_value)})." if feature is main else f"{sentence}.")
        if feature.kind == "fast" and feature is not main:
            continue
        if found := _cause_of_feature(cycles, epoch, feature, context, findings):
            sentences.append(found.sentence)
            cause = found if feature is main else cause
    return Fluctuation(
        "epoch_synchronised",
        pattern.period_steps,
        pattern.period_epochs,
        pattern.p_value,
        cause=cause.finding if cause else None,
        pattern="within_epoch",
        effect=epoch.effect_of(main),
        summary=" ".join(sentences),
        share=main.share,
        slow_steps=[run for each in epoch.features if each.kind == "slow" for run in each.steps],
    )


def _cause_of_feature(
    cycles: Cycles, epoch: TypicalEpoch, feature: Feature, context: Contrast, findings: list[Finding]
) -> Cause | None:
    own = _stretch(cycles, feature.rows, with_pauses=False)
    usual = _stretch(cycles, epoch.usual & ~feature.rows, with_pauses=False)
    if feature.kind == "fast":
        return cause_of(context, usual, own, findings, "The other steps' extra time")
    if feature.kind == "pause":
        # An epoch's last step may be unlike the others, as when a short batch is traced. That is no part of the pause.
        pauses = own[1], cycles.end_ns[feature.rows], own[2]
        return cause_of(context, pauses, (usual[0], usual[0], usual[2]), findings, "The pause")
    return cause_of(context, own, usual, findings, opens_epoch=feature.steps[-1][0] == 1)


def _across_epochs(cycles: Cycles, pattern: Pattern, context: Contrast, findings: list[Finding]) -> Fluctuation:
    effect = effect_of(cycles.series, pattern)
    slow_epochs = _slow_epochs(cycles.series, pattern)
    # A drift is one of the steps' own time. The pauses between epochs that fall into it are not its cause.
    with_pauses = pattern.shape not in ("trend", "shift")
    if len(slow_epochs or ()) > 2 and cycles.has_lone_pause(pattern.slow):  # it is not why the other epochs are slow
        with_pauses, cycles = False, replace(cycles, after_s=np.zeros_like(cycles.after_s))
    slow, fast = (_stretch(cycles, rows, with_pauses) for rows in (pattern.slow, pattern.fast))
    cause = cause_of(context, slow, fast, findings)
    sentences = [f"{pattern_in_words(cycles, pattern, effect, slow_epochs)} ({certainty(pattern.p_value)})."]
    if cause:
        sentences.append(cause.sentence)
    if sentence := more_work(context, slow, fast):
        sentences.append(sentence)
    lengths = [each.epoch.steps for each in context.work.epochs[:-1]]
    if pattern.shape == "trend" and len(set(lengths)) > 2 and lengths == sorted(lengths, reverse=True):
        sentences.append("Each epoch has fewer steps, as it does when the batch size grows.")
    if pattern.shape == "plateaus":
        sentences.append("If those are epoch boundaries, --steps-per-epoch will show it.")
    found = Fluctuation(
        "shift",
        pattern.period_steps,
        pattern.period_epochs,
        pattern.p_value,
        slow_epochs,
        cause.finding if cause else None,
        effect=effect,
        summary=" ".join(sentences),
        share=cycles.extra_share(pattern.slow, pattern.fast),
    )
    if pattern.shape in ("trend", "periodic"):
        return replace(found, kind=pattern.shape)
    if pattern.shape in ("whole_epochs", "epoch_levels"):
        return replace(found, kind="epoch_synchronised", pattern=pattern.shape)
    return found


def _stretch(cycles: Cycles, rows: Column, with_pauses: bool) -> Stretch:
    end_ns = cycles.end_ns if with_pauses else cycles.until_ns
    return cycles.start_ns[rows], end_ns[rows], int(cycles.count[rows].sum())


def _rounding(cycles: Cycles) -> float:
    """How far a clock of whole seconds can make rows of equal speed differ."""
    lengths_s = (cycles.end_ns - cycles.start_ns) / 1e9
    return 2 / float(np.median(lengths_s)) if np.ptp(lengths_s) <= 2 and np.median(lengths_s % 1) == 0 else 0.0


def _slow_epochs(series: Series, pattern: Pattern) -> list[int]:
    if pattern.shape in ("within_epoch", "periodic") or not series.epoch.all():
        return []
    share = means(series.epoch - series.epoch.min(), pattern.slow.astype(float), int(np.ptp(series.epoch)) + 1)
    return list((np.flatnonzero(share > 0.5)[:MAX_SLOW_EPOCHS] + series.epoch.min()).tolist())


def _few_steps(series: Series, pattern: Pattern) -> bool:
    """Whether what repeats every few epochs is only a part of one."""
    return pattern.shape == "whole_epochs" and not _slow_epochs(series, pattern)
