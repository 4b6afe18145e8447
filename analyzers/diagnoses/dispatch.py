"""Time lost in getting work to the device: eager ops, tiny steps, `predict` in a loop, and needless syncs."""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.diagnoses.grouping import FileLine, by_function, line_of, total
from tfscope.analyzers.facts.job import PROBLEM_SHARE, Job
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.dispatch import DeviceSync, EagerCalls, EagerStep, KerasInLoop, SmallSteps
from tfscope.analyzers.symptoms.python import item_loop
from tfscope.analyzers.timeline import Blame, Seconds
from tfscope.analyzers.workload import Workload
from tfscope.recording.notes import Site
from tfscope.recording.tables import StepKind
from tfscope.report.findings import Where
from tfscope.report.text import duration

# Steps are small when they are this short and dispatch takes this share. From the second share on it is a problem.
SMALL_STEP_S = 0.02
DISPATCH_SHARE = 0.3
DISPATCH_PROBLEM_SHARE = 0.4
# XLA ran ops this short five times as fast on a CPU when several steps were one call, so they count with dispatch.
TINY_OP_S = 3e-5
# Below this share, an eager step's large ops leave a graph little to gain.
EAGER_PROBLEM_SHARE = 0.2
# Dispatch that no sample has placed is named from this share of the step's.
UNPLACED_SHARE = 0.05
# Keras builds a dataset on every call of these. This many calls, of this few batches each, is a loop around one.
KERAS_LOOPS = ("predict", "evaluate", "fit")
LOOP_CALLS = 10
LOOP_BATCHES = 4
# A sync matters when it comes in this share of the steps.
SYNC_SHARE = 0.5


def _overhead(work: Workload, seconds: Seconds) -> Seconds:
    """An eager call that no window saw is unattributed, but nearly all of it is dispatch."""
    eager = {line_of(site) for site in work.sites.values() if site.eager}
    return {
        blame: value
        for blame, value in seconds.items()
        if blame.category == "framework" or (blame.category == "unattributed" and line_of(blame.where) in eager)
    }


def _in_eager_step(work: Workload) -> Seconds:
    """Return the dispatch under the function that trains, but for that in loops of its own which do not train."""
    return {blame: value for blame, value, trains in _under_eager_step(work) if trains}


def _under_eager_step(work: Workload) -> Iterator[tuple[Blame, float, bool]]:
    """Yield the dispatch under the function that trains, and whether the innermost loop round it trains too."""
    site = work.training_site
    if site is None or not site.eager:
        return
    training = [work.where(each) for each in work.sites.values() if each.kind == "train" and each.eager]
    functions = {(each.file, each.function) for each in training}
    for blame, value in _overhead(work, work.by_phase.get("train", {})).items():
        own = next((each for each in work.chain(blame.where) if (each.file, each.function) in functions), None)
        source = work.line_at(own) if own else None
        if source and source.loops:
            loop = source.loops[0]
            yield blame, value, any(loop.first_line <= (each.line or 0) <= loop.last_line for each in training)
        elif own or blame.where.file is None:
            yield blame, value, True


def eager_step(job: Job) -> Iterator[Symptom]:
    work = job.work
    site = work.training_site
    seconds = _in_eager_step(work)
    cost_s = total(seconds)
    if site is None or not job.matters(cost_s):
        return
    if site.api and work.validation_passes:  # the same setting makes validation eager
        seconds = {blame: work.seconds[blame] for blame in seconds}
    is_measured = total({b: s for b, s in seconds.items() if b.category == "framework"}) >= total(seconds) / 2
    took = duration(total(seconds))
    in_loops = {blame: value for blame, value, trains in _under_eager_step(work) if not trains}
    if not site.api and job.matters(total(in_loops)):
        unplaced_s = total({blame: value for blame, value in seconds.items() if blame.where.file is None})
        took = f"{duration(cost_s - unplaced_s)} on the lines that run once for each update"
        took += f", besides {duration(total(in_loops))} in other loops"
        took += f" and {duration(unplaced_s)} whose line is unknown" if unplaced_s >= UNPLACED_SHARE * cost_s else ""
    elif not site.api and len({line_of(blame.where) for blame in seconds}) > 1:
        took += " over all of the step's lines"
    cost = f"and that Python and dispatch take {took}"
    if not is_measured:
        cost = f"for {took}. No trace shows how much of that is dispatch, and how much the ops"
    yield EagerStep(
        job=job,
        category="framework",
        seconds=seconds,
        where=work.where(site),
        evidence=f"The training step runs eagerly, op by op from Python, {cost}.",
        explanation="A layer with dynamic=True, or tf.data's debug mode, makes Keras run eagerly.",
        severity=None if cost_s >= EAGER_PROBLEM_SHARE * work.wall_s else "info",
        site=site,
        calls=job.training_steps,
        in_loops=in_loops,
    )


def eager_calls(job: Job) -> Iterator[Symptom]:
    """Find dispatch that lines other than the step's own cause."""
    work = job.work
    if not work.step_count or work.graph_sizes:
        return
    in_step = _in_eager_step(work)
    busiest_site = {line_of(site): site for site in sorted(work.sites.values(), key=lambda s: work.calls.get(s.id, 0))}
    covered = {line_of(site) for site in work.sites.values() if _has_own_diagnosis(site)}
    rest = {
        blame: value
        for blame, value in _overhead(work, work.seconds).items()
        if blame.where.file and blame not in in_step and line_of(blame.where) not in covered
    }
    for where, seconds in by_function(work, rest):
        if total(seconds) < PROBLEM_SHARE * work.wall_s:
            break
        site = busiest_site.get(line_of(where))
        in_loop = ", in a loop" if site and item_loop(work, where) else ""
        took = duration(total(seconds))
        yield EagerCalls(
            job=job,
            category="framework",
            seconds=seconds,
            where=where,
            evidence=f"{took} in {where} is {work.framework}'s own Python and eager dispatch{in_loop}.",
            explanation="The flame graph in `tfscope view` shows which calls it is.",
            site=site,
            calls=work.calls.get(site.id, 0) if site else 0,
        )


def _has_own_diagnosis(site: Site) -> bool:
    return bool(site.api) or site.kind == "input" or (site.kind != "sync" and not site.eager)


def small_steps(job: Job) -> Iterator[Symptom]:
    work = job.work
    site = work.training_site
    step_s = job.median_step_s
    # On an accelerator, the GPU's own diagnosis of launch overhead knows more.
    if step_s is None or step_s > SMALL_STEP_S or work.on_accelerator:
        return
    if site and (site.eager or line_of(site) in looped_calls(work)):
        return
    train = work.by_phase.get("train", {})
    seconds = {
        blame: value
        for blame, value in train.items()
        if blame.category == "framework" and (site is None or line_of(blame.where) in (line_of(site), (None, None)))
    }
    tiny_ops = _in_tiny_ops(work, train)
    cost_s = total(seconds) + total(tiny_ops)
    train_s = total({blame: value for blame, value in train.items() if blame.category not in ("profiler", "compile")})
    if not job.matters(cost_s) or cost_s < DISPATCH_SHARE * train_s or _runs_several_steps_in_a_call(work):
        return
    evidence = f"A step takes {duration(step_s)}, and {total(seconds) / train_s:.0%} of that is dispatch, not ops."
    if tiny_ops:
        evidence += f" Another {total(tiny_ops) / train_s:.0%} is in ops that each take under {TINY_OP_S * 1e6:.0f} µs."
    yield SmallSteps(
        job=job,
        category="framework",
        seconds=seconds | tiny_ops,
        where=work.where(site) if site else Where(),
        evidence=evidence,
        severity=None if cost_s >= DISPATCH_PROBLEM_SHARE * train_s else "info",
    )


def _in_tiny_ops(work: Workload, train: Seconds) -> Seconds:
    """Return the time in XLA's tiny ops, if that is most of the compute."""
    tiny = {f"{op.name}:{op.type}" for op in work.ops if op.program and op.self_s < TINY_OP_S * op.count}
    compute = {blame: value for blame, value in train.items() if blame.category == "compute"}
    seconds = {blame: value for blame, value in compute.items() if blame.where.op in tiny}
    return seconds if total(seconds) > total(compute) / 2 else {}


def _runs_several_steps_in_a_call(work: Workload) -> bool:
    """What the framework then spends lies between the ops of one graph, and is no cost of calling it."""
    steady = work.durations[work.durations.times.steady()]
    return steady.quantile(steady.count / steady.rows) > 1


def looped_calls(work: Workload) -> dict[FileLine, tuple[Site, int]]:
    """Find the lines that call Keras's `predict`, `evaluate` or `fit` over and over, with their numbers of batches."""
    found = {}
    for api, line in dict.fromkeys((s.api, line_of(s)) for s in work.sites.values() if s.api in KERAS_LOOPS):
        here = [site for site in work.sites.values() if site.api == api and line_of(site) == line]
        calls = sum(work.calls.get(site.id, 0) for site in here if site.name == "iter")
        if api == "fit":  # one `fit` makes an iterator in every epoch
            calls = min(calls, work.fits)
        batches = sum(work.calls.get(site.id, 0) for site in here if site.runs_model)
        if min(calls, batches) >= LOOP_CALLS and batches <= LOOP_BATCHES * calls:
            found[line] = here[0], batches
    return found


def keras_in_loop(job: Job) -> Iterator[Symptom]:
    work = job.work
    overhead = job.seconds_in("framework", "input", "compile", "io", "blocked")
    for line, (site, batches) in looped_calls(work).items():
        seconds = {blame: value for blame, value in overhead.items() if line_of(blame.where) == line}
        steps = [each for each in work.sites.values() if line_of(each) == line and each.runs_model]
        if sum(work.tracing_calls.get(each.id, 0) for each in steps) > batches / 4:  # that is a symptom of its own
            seconds = {blame: value for blame, value in seconds.items() if blame.category != "compile"}
        if job.matters(total(seconds)):
            yield KerasInLoop(
                job=job,
                category="framework",
                seconds=seconds,
                where=work.where(site),
                evidence=(
                    f"{site.api} is called in a loop on {batches:,} batches, and builds "
                    f"a dataset and callbacks each time, for {duration(total(seconds))}."
                ),
                method=str(site.api),
                site=site,
                calls=batches,
            )


def idle_sync(job: Job) -> Iterator[Symptom]:
    """Waiting for a step's result keeps the next step's host work from overlapping it."""
    work = job.work
    steps = int(work.steps.of_kind(StepKind.TRAIN).rows.sum())
    syncs = [site for site in work.sites.values() if site.kind == "sync" and site.api is None and site.file]
    syncs = [site for site in syncs if steps and work.calls.get(site.id, 0) >= SYNC_SHARE * steps]
    if not syncs or not work.asynchronous or work.overlap_unknown:
        return
    site = max(syncs, key=lambda site: work.sync_s.get(site.id, 0.0))
    train = work.ledger_in("train")
    idle_s = train["host"] + train["input"] + train["blocked"] + train["io"] + train["framework"]
    cost_s = min(idle_s, work.sync_s.get(site.id, 0.0))
    if job.matters(cost_s):
        where = work.where(site)
        evidence = (
            f"{where.place} waits for the device's result in every step, and the device then idles for "
            f"{duration(idle_s)} while the next step is prepared."
        )
        seconds = {Blame("framework", where): cost_s}
        yield DeviceSync(job=job, category="framework", seconds=seconds, where=where, evidence=evidence)


DIAGNOSES = (eager_step, eager_calls, small_steps, keras_in_loop, idle_sync)
