"""Training waits for its input pipeline, or for its iterators to be made and dropped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.diagnoses.dispatch import looped_calls
from tfscope.analyzers.diagnoses.grouping import by_function, costliest, grouped, largest, line_of, total
from tfscope.analyzers.diagnoses.host import waits_for_gil
from tfscope.analyzers.facts.job import PROBLEM_SHARE, Job
from tfscope.analyzers.facts.refills import lone_shuffle, shuffles_before_the_work, work_behind
from tfscope.analyzers.facts.survey import Stage, Stages
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.input import (
    ArrayBatching,
    CompetingInput,
    InputWait,
    IteratorCost,
    IteratorRestarts,
    IteratorStall,
    ShuffleRefill,
)
from tfscope.analyzers.symptoms.wording import at
from tfscope.analyzers.timeline import DROP, FETCH, Blame, Seconds, added
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import StepKind
from tfscope.report import machine
from tfscope.report.findings import Where
from tfscope.report.text import duration

# Fetching a batch that is ready takes about this long, so less than this a step is no wait.
READY_FETCH_S = 3e-4
# A second stage may be the real cause if it has this share of the waiting.
RIVAL_SHARE = 0.25
# Every job makes and drops iterators. From these shares of the run, that is worth a word, and then a problem.
RESTARTS_SHARE = 0.1
RESTARTS_PROBLEM_SHARE = 0.3
# The autotuner's stall is pure waste and has a cure, so it is named sooner.
STALL_SHARE = 0.05
# Input that nobody waits for still slows a CPU model if it takes this share of cores that are this full.
COMPETING_SHARE = 0.2
CORES_FULL = 0.8
STALL_CAUSE = (
    "That is a race in TensorFlow: tf.data's autotuning thread can miss the signal to stop, and sleep until its next "
    "round, which comes later the longer the iterator has lived."
)
STALL_IS_RARE = (
    "It strikes some passes and not others, for a minute at most, so it fades once a pass takes many minutes. "
    "It does not happen if the batches come from a tf.data.Dataset with options.autotune.enabled = False."
)


def input_waits(job: Job) -> Iterator[InputWait]:
    work = job.work
    steps = max(work.step_count, 1)
    waits = job.seconds_in("input")
    iterators = sum(work.calls.get(site.id, 0) for site in work.sites.values() if site.name == "iter" and not site.api)
    if iterators <= steps / 2:  # or else each step has an iterator of its own, which is part of its wait
        restarting = _iterator_seconds(job)
        waits = {blame: seconds for blame, seconds in waits.items() if blame not in restarting}
    if not job.matters(total(waits)) or total(waits) / steps < READY_FETCH_S:
        return
    refilling = work.refilling
    if shuffle := _shuffle_that_delays_epochs(work, total(waits)):
        waits = _blamed_on_shuffle(work, waits, shuffle)
        refilling |= {shuffle.name}
    groups = grouped(waits, lambda where: where.stage if where.stage in refilling else None)
    if total(groups.get(None, {})) > total(waits) / 2:  # a buffer's filling is then the same work as the rest
        groups = {None: waits}
    for shuffle_name, seconds in groups.items():
        if job.matters(total(seconds)):
            yield _wait_for_slowest_stage(job, seconds, is_refill=shuffle_name is not None)


def _wait_for_slowest_stage(job: Job, seconds: Seconds, is_refill: bool) -> InputWait:
    """A stage that takes from a parallel one competes with it for the cores, and can seem the slower of the two."""
    staged = {blame: value for blame, value in seconds.items() if blame.where.stage} or seconds
    slowest, *others = sorted(grouped(staged, lambda where: where.stage).values(), key=total, reverse=True)
    wait = _wait(job, seconds, slowest, is_refill)
    if others and total(others[0]) >= RIVAL_SHARE * total(seconds):
        return replace(wait, rival=_wait(job, seconds, others[0], is_refill))
    return wait


def _shuffle_that_delays_epochs(work: Workload, waited_s: float) -> machine.Stage | None:
    """Return the shuffle if most of the waiting is in each epoch's first step, which a window may not hold whole."""
    steps = work.steps.of_kind(StepKind.TRAIN)
    steps = steps[steps.in_ledger & ~steps.warm_up]
    shuffle = lone_shuffle(work)
    if shuffle is None or not len(steps) or _fills_at_once(work, shuffle):
        return None
    firsts = steps[steps.index == 0]
    extra_s = (firsts.until_ns - firsts.start_ns).sum() / 1e9 - firsts.count.sum() * steps.quantile(steps.times.seconds)
    return shuffle if extra_s - work.ledger_in("train")["compile"] >= waited_s / 2 else None


def _fills_at_once(work: Workload, shuffle: machine.Stage) -> bool:
    """An epoch's first step also waits for any other pipeline to start, so a wait there does not prove a refill."""
    if shuffle.built_in is None or shuffle.name in work.refilling:
        return False
    return shuffles_before_the_work(Job.recorded(work).survey.pipelines[shuffle.built_in])


def stages_waiting_for_refill(work: Workload) -> dict[str, str]:
    """Return the shuffle's name for each stage whose waits are really for that shuffle's buffer to fill."""
    waits = {blame: seconds for blame, seconds in work.seconds.items() if blame.where.stage}
    shuffle = _shuffle_that_delays_epochs(work, total(waits))
    if shuffle is None:
        return {}
    return dict.fromkeys(_stages_passing_on(work, shuffle), shuffle.name)


def _blamed_on_shuffle(work: Workload, waits: Seconds, shuffle: machine.Stage) -> Seconds:
    after = _stages_passing_on(work, shuffle)
    moved = Blame("input", Where(stage=shuffle.name))
    return added([{moved if blame.where.stage in after else blame: seconds} for blame, seconds in waits.items()])


def _stages_passing_on(work: Workload, shuffle: machine.Stage) -> set[str]:
    """The stages after the shuffle that run no ops only pass its wait on."""
    parents = {stage.name: stage.parent for stage in work.pipeline}
    after: set[str] = set()
    name = shuffle.parent
    while name is not None and name not in after:
        after.add(name)
        name = parents.get(name)
    return after - {stage.name for stage in work.pipeline if stage.ops}


def _wait(job: Job, seconds: Seconds, own_seconds: Seconds, is_refill: bool) -> InputWait:
    """The cost is all the waiting: once the bottleneck keeps ahead, the other stages' share of it goes too."""
    work = job.work
    name = next(iter(own_seconds)).where.stage
    traced = next((each for each in work.pipeline if each.name == name), None)
    phase = job.phase_of(seconds)
    pipeline, stage = _as_built(job, traced, phase)
    if any(blame.where.file for blame in own_seconds) and not is_refill:
        where = by_function(work, own_seconds)[0][0]
    else:
        where = Where(stage=name, op=largest(own_seconds, lambda where: where.op)[0])
        if code := stage or traced:
            where = replace(where, file=code.file, line=code.line, function=code.function)
    evidence = f"{_who_waits(work, seconds)} {_time_and_cause(seconds, where, is_refill)}."
    explanation = "The Input view in `tfscope view` shows each stage's time and ops." if traced else _to_see_more(work)
    kind = InputWait
    if is_refill:
        kind = ShuffleRefill
        size = stage.size if stage else traced and traced.buffer_size
        if size and stage and stage.cardinality:  # a buffer may be larger than the dataset
            size = min(size, stage.cardinality)
        elements = f" of {size:,} elements" if size else ""
        source = traced and work_behind(work, traced)
        evidence += f" Its buffer{elements} is filled again at the start of every epoch"
        evidence += f", from {source}." if source else "."
    elif job.fit.data == "arrays" and _has_no_own_stage(pipeline):
        kind = ArrayBatching
        explanation = "That is Keras cutting the arrays into batches."
    elif pipeline and job.fit.data == "dataset" and _has_no_own_stage(pipeline):
        explanation = (
            "A library built this dataset. If it draws nothing at random, does not shuffle and fits in memory, "
            "call .cache() on it."
        )
    wait = kind(
        job=job,
        category="input",
        seconds=seconds,
        where=where,
        phase=phase,
        evidence=evidence,
        explanation=explanation,
        severity="info" if kind is ArrayBatching else None,
        traced=traced,
        pipeline=pipeline,
        stage=stage,
        held_up_s=_gil_waits_s(job) if where.library == "python" else 0.0,
    )
    if not pipeline and wait.fills_cache:
        return replace(wait, explanation="That stage feeds a cache, so this wait ends once a whole pass has filled it.")
    return wait


def _gil_waits_s(job: Job) -> float:
    return sum(seconds for blame, seconds in job.seconds_in("host").items() if waits_for_gil(job.work, blame.where))


def _who_waits(work: Workload, seconds: Seconds) -> str:
    evaluating = work.by_phase.get("eval", {})
    share = sum(evaluating.get(blame, 0.0) for blame in seconds) / total(seconds)
    if share > 1 - RIVAL_SHARE:
        return "Evaluation waits"
    return "Training and evaluation wait" if share >= RIVAL_SHARE else "Training waits"


def _time_and_cause(seconds: Seconds, where: Where, is_refill: bool) -> str:
    """An op or a stage is credited with its own seconds, as the flame graph has them, and not with all the waiting."""
    waited_s = total(seconds)
    named_s = waited_s
    if where.stage and not is_refill:
        in_stage = {blame: value for blame, value in seconds.items() if blame.where.stage == where.stage}
        named_s = total({blame: value for blame, value in in_stage.items() if where.op in (None, blame.where.op)})
    if duration(named_s) == duration(waited_s):
        return f"{duration(waited_s)} for {str(where) or 'input'}"
    return f"{duration(waited_s)} for input, {duration(named_s)} of that for {where}"


def _has_no_own_stage(pipeline: Stages) -> bool:
    return not any(stage.file or stage.python for stage in pipeline)


def _as_built(job: Job, traced: machine.Stage | None, phase: str) -> tuple[Stages, Stage | None]:
    """Return the pipeline that a traced stage is part of, and the stage. With no trace, a lone Python stage is it."""
    loops = ("evaluate", "predict") if phase == "eval" else ("fit", None)
    both = zip(job.work.pipelines, job.survey.pipelines, strict=True)
    of_phase = [stages for noted, stages in both if noted.loop in loops]
    if traced and traced.built_in is not None:
        pipeline = job.survey.pipelines[traced.built_in]
        fused = [pipeline[index] for index in traced.built_as]
        stage = max(fused, key=lambda stage: stage.function is not None, default=None)
        if stage is None or pipeline in of_phase:
            return pipeline, stage
        # Traces cannot tell like stages of two pipelines apart, but the phase of the wait can.
        twins = ((each, twin) for each in of_phase for twin in each if _is_like(twin, stage))
        return next(twins, (pipeline, stage))
    pipeline = next(iter(of_phase), ())
    python = [stage for stage in pipeline if stage.python]
    if len(python) == 1 and job.work.producers:
        return pipeline, python[0]
    return pipeline, None


def _is_like(one: Stage, other: Stage) -> bool:
    return (one.kind, one.function) == (other.kind, other.function)


def _to_see_more(work: Workload) -> str:
    """Say what would show the cause of a wait whose stage is unknown."""
    if work.framework == "TensorFlow":
        return "No trace window shows which stage it is. `tfscope run` takes them, unless given --no-trace."
    if work.trainings and work.trainings[-1].data not in (None, "dataset"):
        return "To see which lines make the batches, look at the stacks in `tfscope view`, or record a longer run."
    return "To see which stage of a tf.data pipeline it is, run the script with KERAS_BACKEND=tensorflow."


def _iterator_seconds(job: Job) -> Seconds:
    """Return the time spent making and dropping iterators, which has a line of the user's but no stage or producer."""
    return {
        blame: seconds
        for blame, seconds in job.seconds_in("input").items()
        if blame.where.file and not (blame.where.stage or blame.where.library or blame.where.op == FETCH)
    }


def iterator_costs(job: Job) -> Iterator[Symptom]:
    work = job.work
    looped = looped_calls(work)
    own = {blame: seconds for blame, seconds in _iterator_seconds(job).items() if line_of(blame.where) not in looped}
    for is_drop, seconds in grouped(own, lambda where: where.op == DROP).items():
        cost_s = total(seconds)
        if cost_s < (STALL_SHARE if is_drop and work.is_autotuned else RESTARTS_SHARE) * work.wall_s:
            continue
        _, at_line = largest(seconds, line_of)
        where = replace(costliest(at_line), op=None)
        place, took = at(where), duration(cost_s)
        if duration(total(at_line)) != took:
            place, took = "", f"{took}, {duration(total(at_line))} of that{place}"
        kind: type[IteratorCost] = IteratorRestarts
        explanation = "That is a fixed cost for each pass, so it fades as passes get longer."
        if not is_drop:
            evidence = f"Starting the input pipeline for each pass{place} takes {took}."
        elif work.is_autotuned:
            kind = IteratorStall
            evidence = f"Dropping the iterator{place} idles for {took}. {STALL_CAUSE}"
            explanation = STALL_IS_RARE
        else:
            evidence = f"Dropping the iterator{place} waits for the batches that are being made, for {took}."
        is_small = cost_s < RESTARTS_PROBLEM_SHARE * work.wall_s
        if is_small and kind is not IteratorStall:
            kind = IteratorCost
        cost = kind(job=job, category="input", seconds=seconds, where=where, evidence=evidence, explanation=explanation)
        yield replace(cost, severity="info") if is_small else cost


def competing_input(job: Job) -> Iterator[Symptom]:
    work = job.work
    cpu_s = work.change("cpu.process_s")
    stage = max(work.pipeline, key=lambda stage: stage.self_s, default=None)
    if stage is None or stage.bound == "io" or work.on_accelerator or not (job.cores and cpu_s):
        return
    if work.ledger["input"] >= PROBLEM_SHARE * work.wall_s or (work.pipelines and not stage.file):
        return
    capacity_s = job.cores * work.wall_s
    hidden_s = min(work.scaled(stage.self_s), cpu_s) - work.ledger["input"] * job.cores
    if hidden_s >= COMPETING_SHARE * capacity_s and cpu_s >= CORES_FULL * capacity_s:
        where = Where(stage.file, stage.line, stage.function, stage=stage.name)
        share = hidden_s / capacity_s
        yield CompetingInput(
            job=job,
            category="input",
            seconds={Blame("input", where): hidden_s / job.cores},
            where=where,
            evidence=f"Training does not wait for {where}, but it takes {share:.0%} of the cores from the model.",
        )


DIAGNOSES = (input_waits, iterator_costs, competing_input)
