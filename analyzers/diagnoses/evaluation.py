"""Passes of the wrong length, and evaluation that costs more than it needs to."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil

from tfscope.analyzers.diagnoses.dispatch import looped_calls
from tfscope.analyzers.diagnoses.grouping import line_of, total
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.passes import (
    Passes,
    RepeatedEpochs,
    SmallEvalBatches,
    TrainingLaps,
    ValidationDominates,
    ValidationLaps,
)
from tfscope.analyzers.symptoms.python import item_loop
from tfscope.analyzers.timeline import Blame, Seconds
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.passes import steps_to_read
from tfscope.recording.notes import Pipeline, Site
from tfscope.recording.ownership import is_installed
from tfscope.recording.tables import StepKind
from tfscope.report.findings import Where
from tfscope.report.text import counted, duration

# Validation dominates from this share of the run, if there are enough passes for some to be left out.
VALIDATION_SHARE = 0.4
MIN_PASSES = 3
# Batches are too small when they are under this size, a pass has this many, and dispatch takes this share of it.
SMALL_BATCH = 64
MANY_BATCHES = 16
DISPATCH_SHARE = 0.4
# A pass is of the wrong length from this many laps of its data.
LAPS = 1.9


def _evaluation_site(work: Workload) -> Site | None:
    sites = [site for site in work.sites.values() if site.kind == "model"]
    return max(sites, key=lambda site: work.calls.get(site.id, 0), default=None)


def _where(work: Workload, site: Site | None) -> Where:
    return work.where(site) if site else Where()


def _seconds_of_steps(work: Workload, phase: str) -> Seconds:
    return {b: s for b, s in work.by_phase.get(phase, {}).items() if b.category not in ("compile", "profiler")}


def _training_data_steps(job: Job) -> float | None:
    """Return the steps that would read the training data once, where it repeats."""
    if job.fit.examples and job.fit.batch_size:
        return job.fit.examples / job.fit.batch_size
    pipeline = next((each for each in job.work.pipelines if each.loop == "fit"), None)
    return steps_to_read(pipeline) if pipeline else None


def _evaluation_data_steps(work: Workload) -> float | None:
    """Return the steps that would read the evaluation data once. Random draws make each lap a new test."""
    pipeline = _evaluation_pipeline(work)
    if pipeline is None or any(stage.random for stage in pipeline.stages):
        return None
    return steps_to_read(pipeline)


def _evaluation_pipeline(work: Workload) -> Pipeline | None:
    for pipeline in work.pipelines:
        if pipeline.loop in ("evaluate", "predict"):
            return pipeline
    site = _evaluation_site(work)
    source = work.line_at(work.where(site)) if site else None
    if source is None or not source.loops:
        return None
    lines = range(source.loops[0].first_line, source.loops[0].last_line + 1)
    by_hand = (each for each in work.pipelines if each.loop is None)
    return next((each for each in by_hand if each.file == source.file and each.line in lines), None)


def _steps_in_evaluation(work: Workload) -> float:
    steps = work.steps.of_kind(StepKind.EVAL)
    return float(steps.count.sum()) / max(work.evaluation_passes, work.validation_passes, 1)


def _evaluation_laps_its_data(work: Workload) -> bool:
    once = _evaluation_data_steps(work)
    return bool(once and _steps_in_evaluation(work) / once >= LAPS)


def validation_laps(job: Job) -> Iterator[Passes]:
    work = job.work
    once = _evaluation_data_steps(work)
    if not once or not _evaluation_laps_its_data(work):
        return
    steps = _steps_in_evaluation(work)
    evidence = (
        f"Each evaluation runs {steps:,.0f} steps, but its data repeats after {ceil(once):,}, so it goes round "
        f"{steps / once:,.0f} times. That takes {duration(total(_seconds_of_steps(work, 'eval')))}."
    )
    yield from _laps(ValidationLaps, job, evidence, steps, once)


def training_laps(job: Job) -> Iterator[Passes]:
    """An epoch may be as long as its author likes, unless it has a step for each example, or a lap for each epoch."""
    work = job.work
    training = work.steps.of_kind(StepKind.TRAIN)
    once = _training_data_steps(job)
    if not (once and work.epochs and len(training)):
        return
    epochs = len(work.epochs)
    steps = max(part.epoch.steps for part in work.epochs)
    batch_size = training.quantile(training.batch_size)
    stages = [stage for each in work.pipelines if each.loop == "fit" for stage in each.stages]
    repeats = {stage.count for stage in stages if stage.kind == "Repeat"}
    if epochs > 1 and repeats == {epochs} and abs(steps - once * epochs) < 1:
        evidence = f"The dataset repeats {epochs} times, and fit reads all of that in each of its {epochs} epochs."
        yield from _laps(RepeatedEpochs, job, evidence, steps, once)
    elif batch_size >= LAPS and abs(steps - once * batch_size) < 1:
        evidence = (
            f"An epoch has {steps:,} steps, which is the number of examples, so in batches of {batch_size:,.0f} it "
            f"goes round the data {steps / once:,.0f} times."
        )
        yield from _laps(TrainingLaps, job, evidence, steps, once)


def _laps(kind: type[Passes], job: Job, evidence: str, steps: float, once: float) -> Iterator[Passes]:
    work = job.work
    phase = "eval" if kind is ValidationLaps else "train"
    site = _evaluation_site(work) if kind is ValidationLaps else work.training_site
    ledger = work.ledger_in(phase)
    if seconds := _seconds_of_steps(work, phase):
        yield kind(
            job=job,
            category=max(ledger, key=ledger.__getitem__),
            seconds=seconds,
            where=_where(work, site),
            phase=phase,
            evidence=evidence,
            site=site,
            steps=steps,
            data_steps=ceil(once),
        )


def validation_dominates(job: Job) -> Iterator[Passes]:
    work = job.work
    seconds = {Blame(category): s for category, s in work.validation.items() if category not in ("compile", "profiler")}
    share = total(seconds) / (work.wall_s or 1)
    if work.validation_passes < MIN_PASSES or share < VALIDATION_SHARE or _evaluation_laps_its_data(work):
        return
    site = _evaluation_site(work)
    if site and (site.eager or line_of(site) in looped_calls(work)):
        return  # it is slow for a reason that costs nothing to remove
    yield ValidationDominates(
        job=job,
        category=max(seconds, key=seconds.__getitem__).category,
        seconds=seconds,
        where=_where(work, site),
        phase="eval",
        evidence=f"Validation ran {counted(work.validation_passes, 'time')} and took {share:.0%} of the run.",
        site=site,
        passes=work.validation_passes,
    )


def _may_be_a_rollout(work: Workload, site: Site) -> bool:
    """An agent's next input follows from its last action, so only a `for` over inputs that exist can be batched."""
    source = work.line_at(work.where(site))
    if source is None or not source.loops:
        return site.file is not None and is_installed(site.file)
    return source.loops[0].over is None


def small_batches(job: Job) -> Iterator[Passes]:
    work = job.work
    steps = work.durations[(work.durations.kind == StepKind.EVAL) & (work.durations.batch_size > 0)]
    if steps.rows.sum() < MANY_BATCHES * max(work.evaluation_passes, 1):
        return
    site = _evaluation_site(work)
    seconds = _seconds_of_steps(work, "eval")
    eval_s = total(seconds)
    # Larger batches would not speed up a line that loops over a batch's items by itself.
    seconds = {blame: value for blame, value in seconds.items() if item_loop(work, blame.where) is None}
    cost_s = total({blame: value for blame, value in seconds.items() if blame.category == "framework"})
    if not job.matters(cost_s) or cost_s < DISPATCH_SHARE * eval_s or _evaluation_laps_its_data(work):
        return
    size = int(steps.quantile(steps.batch_size))
    if size >= SMALL_BATCH or (site and site.eager and size > 1):
        return
    if size == 1 and site and not site.api and _may_be_a_rollout(work, site):
        return
    once = _evaluation_data_steps(work)
    yield SmallEvalBatches(
        job=job,
        category="framework",
        seconds={b: s for b, s in seconds.items() if b.category in ("framework", "compute", "input", "io")},
        where=_where(work, site),
        phase="eval",
        evidence=f"With a usual batch of {size}, evaluation spends {duration(cost_s)} in dispatch.",
        site=site,
        steps=_steps_in_evaluation(work),
        batch_size=size,
        data_steps=ceil(once) if once else None,
    )


DIAGNOSES = (validation_laps, training_laps, validation_dominates, small_batches)
