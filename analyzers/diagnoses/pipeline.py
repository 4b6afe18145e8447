"""Training waits for its input pipeline, or for its iterators to be made and dropped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.diagnoses.dispatch import looped_calls
from tfscope.analyzers.diagnoses.findings import PROBLEM_SHARE, Context, by_function, gain_s, grouped, largest, total
from tfscope.analyzers.remedies.input_wait import InputWait
from tfscope.analyzers.remedies.model import Symptom, at
from tfscope.analyzers.timeline import DROP, FETCH, Blame, Seconds, added
from tfscope.analyzers.workload import Workload
from tfscope.recording.notes import DatasetStage
from tfscope.recording.tables import StepKind
from tfscope.report.findings import Finding, Where
from tfscope.report.machine import Stage
from tfscope.report.text import duration

# Fetching a batch that is ready takes about this long, so less than this a step is no wait.
READY_FETCH_S = 3e-4
# A second stage is named if it has this share of the waiting, and its remedy gains this many times as much.
RUNNER_UP_SHARE, RUNNER_UP_GAIN = 0.25, 1.5
# Every job makes and drops iterators. From these shares of the run, that is worth a word, and then a change.
RESTARTS_SHARE, RESTARTS_PROBLEM_SHARE = 0.1, 0.3
# Input that nobody waits for still slows a CPU model if it takes this share of cores that are this full.
COMPETING_SHARE, CORES_FULL = 0.2, 0.8


def input_waits(context: Context) -> Iterator[Finding]:
    restarting = _restarting(context)
    waits = {blame: seconds for blame, seconds in context.seconds_in("input").items() if blame not in restarting}
    work, steps = context.work, max(context.work.step_count, 1)
    if (
        sum(work.calls.get(site.id, 0) for site in work.sites.values() if site.name == "iter" and not site.api)
        > steps / 2
    ):
        waits = context.seconds_in("input")  # each step has an iterator of its own
    if not context.matters(total(waits)) or total(waits) / steps < READY_FETCH_S:
        return
    refilling_stages = work.refilling
    if (shuffle := _slow_to_start(work, total(waits))) is not None:
        waits, refilling_stages = _as_refill(work, waits, shuffle), refilling_stages | {shuffle.name}
    groups = grouped(waits, lambda where: where.stage if where.stage in refilling_stages else None)
    if total(groups.get(None, {})) > total(waits) / 2:  # a buffer's filling is then the same work as the rest
        groups = {None: waits}
    for refilling, seconds in groups.items():
        if context.matters(total(seconds)):
            yield from _of_best_stage(context, seconds, refilling is not None)


def _of_best_stage(context: Context, seconds: Seconds, refilling: bool) -> list[Finding]:
    """A stage that takes from a parallel one competes with it for the cores, and can seem the slower of the two."""
    staged = grouped(
        {blame: value for blame, value in seconds.items() if blame.where.stage} or seconds, lambda w: w.stage
    )
    first, *others = sorted(staged.values(), key=total, reverse=True)
    found = context.findings(_wait(context, seconds, first, refilling))
    if not others or total(others[0]) < RUNNER_UP_SHARE * total(seconds):
        return found
    second = context.offers(_wait(context, seconds, others[0], refilling))
    return second if gain_s(second) > RUNNER_UP_GAIN * gain_s(found) else found


def _slow_to_start(work: Workload, waited_s: float) -> Stage | None:
    """The shuffle, if most of the waiting is in each epoch's first step, which a window may not hold whole."""
    steps = work.steps.of_kind(StepKind.TRAIN)
    steps = steps[steps.in_ledger & ~steps.warm_up]
    shuffles = [stage for stage in work.pipeline if stage.kind.startswith("Shuffle")]
    if len(shuffles) != 1 or not len(steps):
        return None
    firsts = steps[steps.index == 0]
    extra_s = (firsts.until_ns - firsts.start_ns).sum() / 1e9 - firsts.count.sum() * steps.quantile(steps.times.seconds)
    return shuffles[0] if extra_s - work.ledger_in("train")["compile"] >= waited_s / 2 else None


def _as_refill(work: Workload, waits: Seconds, shuffle: Stage) -> Seconds:
    """The stages after it that run no ops only pass the wait on."""
    parents, after = {stage.name: stage.parent for stage in work.pipeline}, set[str]()
    name = shuffle.parent
    while name is not None and name not in after:
        after.add(name)
        name = parents.get(name)
    after -= {stage.name for stage in work.pipeline if stage.ops}
    moved = Blame("input", Where(stage=shuffle.name))
    return added([{moved if blame.where.stage in after else blame: seconds} for blame, seconds in waits.items()])


def _wait(context: Context, seconds: Seconds, own_seconds: Seconds, refilling: bool) -> InputWait:
    """The cost is all the waiting: once the bottleneck keeps ahead, the other stages' share of it goes too."""
    work, name = context.work, next(iter(own_seconds)).where.stage
    stage = next((each for each in work.pipeline if each.name == name), None)
    built, own = _as_built(work, stage, context.phase_of(seconds))
    if any(blame.where.file for blame in own_seconds) and not refilling:
        where = by_function(context, own_seconds)[0][0]
    else:
        op = largest(own_seconds, lambda where: where.op)[0]
        code = built[own] if own is not None else stage
        where = Where(code.file, code.line, code.function, stage=name, op=op) if code else Where(stage=name, op=op)
    wait = InputWait(
        work=work,
        id="input-wait",
        category="input",
        seconds=seconds,
        where=where,
        phase=context.phase_of(seconds),
        evidence=f"Training waits {duration(total(seconds))} for {str(where) or 'its input'}.",
        otherwise="The Input view in `tfscope view` shows each stage's time and ops." if stage else _to_see_more(work),
        stage=stage,
        built=built,
        own=own,
    )
    if refilling:
        size = built[own].size if own is not None else stage and stage.buffer_size
        why = f"Its buffer{f' of {size:,} elements' if size else ''} is filled again at the start of every epoch."
        return replace(
            wait, id="input-shuffle-refill", evidence=f"{wait.evidence} {why}", where=replace(where, library=None)
        )
    if (built and not any(each.file or each.python for each in built)) or (not built and wait.fit.data == "arrays"):
        otherwise = "That is Keras cutting the arrays into batches, which no setting of the job's changes."
        return replace(wait, otherwise=otherwise, severity="info")
    return replace(wait, id="input-slow-reads" if wait.idle else "input-python" if wait.python else wait.id)


def _as_built(work: Workload, stage: Stage | None, phase: str) -> tuple[tuple[DatasetStage, ...], int | None]:
    """The pipeline that a stage is part of, and its place in it. With no trace, a lone Python stage is the one."""
    if stage and stage.built_in is not None:
        built = work.pipelines[stage.built_in].stages
        return built, max(stage.built_as, key=lambda i: built[i].function is not None, default=None)
    loops = ("evaluate", "predict") if phase == "eval" else ("fit", None)
    built = next((each.stages for each in work.pipelines if each.loop in loops), ())
    python = [index for index, each in enumerate(built) if each.python]
    return built, python[0] if len(python) == 1 and work.producers else None


def _restarting(context: Context) -> Seconds:
    """Time spent making and dropping iterators, which has a line of the user's but no stage or producer."""
    waits = context.seconds_in("input")
    bare = (b for b in waits if b.where.file and not (b.where.stage or b.where.library or b.where.op == FETCH))
    return {blame: waits[blame] for blame in bare}


def restarts(context: Context) -> Iterator[Finding]:
    work, looped = context.work, looped_calls(context)
    own = {b: s for b, s in _restarting(context).items() if (b.where.file, b.where.line) not in looped}
    for dropping, seconds in grouped(own, lambda where: where.op == DROP).items():
        if (cost_s := total(seconds)) < RESTARTS_SHARE * context.wall_s:
            continue
        where = replace(max(seconds, key=seconds.__getitem__).where, op=None)
        symptom = Symptom(
            work=work,
            id="input-restarts",
            category="input",
            seconds=seconds,
            where=where,
            evidence=f"Starting the input pipeline for each pass{at(where)} takes {duration(cost_s)}.",
            otherwise="That is a fixed cost for each pass, so it fades as passes get longer.",
            severity=None if cost_s >= RESTARTS_PROBLEM_SHARE * context.wall_s else "info",
        )
        if dropping and any(each.autotune for each in work.pipelines):
            symptom = replace(
                symptom,
                id="input-stall",
                evidence=f"Dropping the iterator{at(where)} idles for {duration(cost_s)}. {STALL}",
                otherwise=RARE,
            )
        elif dropping:
            evidence = f"Dropping the iterator{at(where)} waits {duration(cost_s)} for the batches that are being made."
            symptom = replace(symptom, evidence=evidence)
        symptom = replace(symptom, phase=context.phase_of(seconds))
        yield from (symptom.severity is None and context.offers(symptom)) or [
            context.finding(
                "input-restarts",
                "input",
                cost_s,
                where,
                symptom.evidence,
                symptom.otherwise,
                phase=symptom.phase,
                severity="info",
            )
        ]


def _to_see_more(work: Workload) -> str:
    """Say what would show the cause of a wait whose stage is unknown."""
    if work.framework == "TensorFlow":
        return "No trace window shows which stage it is. `tfscope run` takes them, unless given --no-trace."
    if work.trainings and work.trainings[-1].data not in (None, "dataset"):
        return "To see which lines make the batches, look at the stacks in `tfscope view`, or record a longer run."
    return "To see which stage of a tf.data pipeline it is, run the script with KERAS_BACKEND=tensorflow."


STALL = (
    "That is a race in TensorFlow: tf.data's autotuning thread can miss the signal to stop, and sleep until its next "
    "round, which comes later the longer the iterator has lived."
)
RARE = (
    "It strikes some passes and not others, for a minute at most, so it fades once a pass takes many minutes. "
    "A dataset with options.autotune.enabled = False never has it."
)


def competing_input(context: Context) -> Iterator[Finding]:
    work, cores, cpu_s = context.work, context.work.process.cores, context.work.change("cpu.process_s")
    stage = max(work.pipeline, key=lambda stage: stage.self_s, default=None)
    if stage is None or stage.bound == "io" or work.on_accelerator or not (cores and cpu_s):
        return
    if work.ledger["input"] >= PROBLEM_SHARE * work.wall_s or not (stage.file or not work.pipelines):
        return
    capacity_s = cores * work.wall_s
    hidden_s = min(work.scaled(stage.self_s), cpu_s) - work.ledger["input"] * cores
    if hidden_s >= COMPETING_SHARE * capacity_s and cpu_s >= CORES_FULL * capacity_s:
        where = Where(stage.file, stage.line, stage.function, stage=stage.name)
        evidence = (
            f"Training does not wait for {where}, but it takes {hidden_s / capacity_s:.0%} of the cores from the model."
        )
        seconds = {Blame("input", where): hidden_s / cores}
        yield from context.findings(
            Symptom(
                work=work,
                id="input-competes",
                category="input",
                seconds=seconds,
                where=where,
                evidence=evidence,
                otherwise="",
            )
        )


DIAGNOSES = (input_waits, restarts, competing_input)
