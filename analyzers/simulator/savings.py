"""The one source of savings: how long the run would have taken with a rule's effect.

Work competes for the training thread, the input pipeline's slowest stage, the cores and the GIL. The run lasts as long
as the busiest of them needs. Device time that the training thread does not wait for is already outside the ledger.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfscope.analyzers.timeline import DROP, Blame
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import StepKind
from tfscope.report.findings import Saving

# Threads never keep every core busy all the time.
CORE_EFFICIENCY = 0.95
# A step that takes this many times its own work is waiting for a pipeline which never rests.
WAITING_STEP = 1.5
# What calling a small tf.function from Python costs, whatever is in it.
CALL_S = 4e-4
# An eager op that is shorter than this is largely the cost of starting it. A graph saves about this share of those.
SMALL_OP_S, FUSED = 5e-4, 0.5
# The range, which benchmarks/advice.py checks: this share of the saving, and this share of the run, to either side.
SPREAD, NOISE = 0.25, 0.05
# What is left of the run may gain this share too, from caches that stay warm and cores that are freed.
KNOCK_ON = 0.3
# Beside work that takes nearly all the run, a CPU's steps run on cold caches and sleeping threads. A bound allows for
# the rest to gain this share, and less in proportion where less is at stake.
MOST_KNOCK_ON = 0.75
# A bound is ranked as if this share of it were gained, or the second share where the change may as well do nothing.
LIKELY, DOUBTFUL = 0.75, 0.05


@dataclass(frozen=True)
class Effect:
    """What a rule's change does to the Workload. Seconds are of the ledger."""

    removed: Mapping[Blame, float] = field(default_factory=dict)
    calls: int = 0
    """Calls of a tf.function that take the place of what is removed."""
    moved: Mapping[Blame, float] = field(default_factory=dict)
    """What leaves the training thread, for `workers` others."""
    workers: float = 1
    work_s: float = 0.0
    """All that those workers have to do, where that is more than the training thread waited for."""
    idle: bool = False
    """Whether they sleep or wait through it, and so need no core."""
    gil_s: float = 0.0
    """For how long the GIL will be held, by any thread."""
    whole_steps: bool = False
    """Whether what is removed is steps that no longer run, and not some of each step's ops."""
    perhaps_s: float = 0.0
    """Other time of which some unknown part may go too. It raises the upper end, and not the estimate."""
    out_of_s: float | None = None
    """Where the change touches only some passes, all the time that they take."""


@dataclass(frozen=True)
class AtStake:
    """For a change that the user has to write, or whose gain only a trial can tell."""

    seconds: float
    doubtful: bool = False
    idle: bool = False
    """Whether the job only sleeps through it, so that nothing else can go with it."""
    perhaps_s: float = 0.0
    """Other time of which some unknown part may go too. It raises the bound, and not the finding's rank."""


def saving_of(work: Workload, effect: Effect | AtStake, run_s: float | None = None) -> Saving:
    """`run_s` is for time outside the ledger."""
    is_outside_ledger = run_s is not None
    run_s = work.wall_s if run_s is None else run_s
    if isinstance(effect, AtStake):
        stake_s = min(effect.seconds, run_s)
        most_s = stake_s
        if not (is_outside_ledger or effect.idle):
            most_s = _most_saved_s(work, min(stake_s + effect.perhaps_s, run_s))
        return Saving(stake_s * (DOUBTFUL if effect.doubtful else LIKELY), 0.0, most_s, "bound")
    saved_s = max(run_s - length_s(work, effect), 0.0)
    spread_s = SPREAD * saved_s + NOISE * run_s
    on_device_s = work.ledger["compute"] * work.asynchronous
    more_s = min(spread_s, KNOCK_ON * max(run_s - saved_s - on_device_s, 0.0) + NOISE * run_s)
    most_s = 0.0 if is_outside_ledger else _most_saved_s(work, min(saved_s + effect.perhaps_s, run_s))
    high_s = min(max(saved_s + more_s, most_s), run_s)
    if effect.out_of_s is not None:
        high_s = min(high_s, max(effect.out_of_s, saved_s))
    return Saving(saved_s, max(saved_s - spread_s, 0.0), high_s, "simulated")


def _most_saved_s(work: Workload, stake_s: float) -> float:
    """Count everything that could go with the time at stake: what is unexplained, stalls, and what it slows down."""
    if stake_s <= 0:
        return 0.0
    share = stake_s / work.wall_s
    rest_s = work.wall_s - stake_s
    vague_s = work.ledger["unattributed"] * (work.probed or work.sampled)
    vague_s += (work.ledger["profiler"] + work.dropping_s) * share
    rest_s -= min(vague_s, rest_s)
    if work.probed and not work.on_accelerator:
        rest_s *= 1 - MOST_KNOCK_ON * share
    return work.wall_s - rest_s


def of_compiling(work: Workload, dispatch: Mapping[Blame, float], calls: int) -> Effect:
    """Return the effect of making an eager step a graph, which also fuses small ops and runs them side by side."""
    small = {f"{op.name}:{op.type}" for op in work.ops if op.self_s < SMALL_OP_S * op.count and not work.on_accelerator}
    training = work.by_phase.get("train", {})
    ops = {blame: s for blame, s in training.items() if blame.category == "compute" and blame.where.op in small}
    gone = {blame: seconds * FUSED for blame, seconds in ops.items()}
    return Effect({**dispatch, **gone}, calls, perhaps_s=sum(ops.values()) * (1 - FUSED))


def length_s(work: Workload, effect: Effect) -> float:
    """Of the ledger, with the effect."""
    in_graph = {b: s for b, s in effect.removed.items() if b.category == "compute" and not effect.whole_steps}
    removed_s = sum(effect.removed.values()) - sum(in_graph.values()) + _saved_in_step_s(work, in_graph)
    removed_s += _freed_cores_s(work, effect)
    moved_s = sum(effect.moved.values())
    needs_s = [work.wall_s - removed_s - moved_s + effect.calls * CALL_S, effect.gil_s]
    if not effect.whole_steps and not any(blame.category == "input" for blame in (*effect.removed, *effect.moved)):
        needs_s.append((work.producer_step_s or 0.0) * work.step_count)
    if moved_s:
        cores, cpu_s = work.process.cores, work.change("cpu.process_s")
        workers = min(effect.workers, cores) if cores and not effect.idle else effect.workers
        # Nothing is made ahead for the next epoch, or while the probe holds the job up.
        between = work.by_phase.get("between_epochs", {})
        apart_s = sum(s for blame, s in between.items() if blame not in effect.moved and blame.category != "profiler")
        needs_s.append(max(effect.work_s, moved_s) / workers + apart_s + work.ledger["profiler"])
        if cores and cpu_s is not None and not effect.idle:
            needs_s.append(cpu_s / (cores * CORE_EFFICIENCY))
    return min(_with_shorter_stalls(work, effect, max(needs_s)), work.wall_s)


def _freed_cores_s(work: Workload, effect: Effect) -> float:
    """A pipeline that works ahead and never rests takes a core from a model on the CPU, and gives it back."""
    cores = work.process.cores
    removed_s = sum(seconds for blame, seconds in effect.removed.items() if blame.category == "input")
    works_ahead = any(stage.asynchronous for stage in work.pipeline)
    if not (removed_s and cores and works_ahead) or cores < 2 or work.on_accelerator or effect.whole_steps:
        return 0.0
    if not _waits_in_most_steps(work):
        return 0.0
    waits_s = max(work.ledger["input"] - work.dropping_s, removed_s)
    kept = {blame: seconds - effect.removed.get(blame, 0.0) for blame, seconds in work.seconds.items()}
    model_s = sum(seconds for blame, seconds in kept.items() if blame.category in ("compute", "framework"))
    return model_s / cores * removed_s / waits_s


def _waits_in_most_steps(work: Workload) -> bool:
    """Tell whether the median step is well over what a step takes without its wait for input."""
    steps = work.durations[work.durations.times.steady()]
    train = work.ledger_in("train")
    own_s = sum(train.values()) - train["input"] - train["profiler"]
    count = int(work.steps.of_kind(StepKind.TRAIN).count.sum())
    return bool(len(steps)) and steps.quantile(steps.times.seconds) * count > WAITING_STEP * own_s


def _with_shorter_stalls(work: Workload, effect: Effect, left_s: float) -> float:
    """Dropping an iterator waits for the autotuner, or for batches under way. Both shrink as the passes get shorter."""
    stalls_s = work.dropping_s
    if not 0 < stalls_s < min(left_s, work.wall_s) or any(blame.where.op == DROP for blame in effect.removed):
        return left_s
    gone = {**effect.removed, **effect.moved}
    between = work.by_phase.get("between_epochs", {})
    if gone and all(between.get(blame, 0.0) >= work.seconds.get(blame, 0.0) > 0 for blame in gone):
        return left_s  # no pass gets shorter
    return (left_s - stalls_s) * work.wall_s / (work.wall_s - stalls_s)


def _saved_in_step_s(work: Workload, removed: Mapping[Blame, float]) -> float:
    """Ops run side by side, so the step's graph is replayed without them. One that it lacks counts in full."""
    graph, cores = work.step_graph, work.process.cores or float("inf")
    shares = {
        blame.where.op: min(s / work.seconds[blame], 1.0) for blame, s in removed.items() if work.seconds.get(blame)
    }
    names = {node.name for node in graph.nodes} & shares.keys() if graph else set()
    direct_s = sum(seconds for blame, seconds in removed.items() if blame.where.op not in names)
    if graph is None or not names or (before_s := graph.replay(cores=cores)) <= 0:
        return sum(removed.values())
    after_s = graph.replay(
        lambda node: node.seconds - shares.get(node.name, 0) * (node.seconds + node.dispatch_s), cores
    )
    ledger = work.ledger_in("train")
    return direct_s + (sum(ledger.values()) - ledger["profiler"]) * (before_s - after_s) / max(before_s, graph.step_s)
