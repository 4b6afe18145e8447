"""The one source of savings: how long the run would have taken with a rule's effect.

Work competes for the training thread, the input pipeline's slowest stage, the cores and the GIL. The run lasts as long
as the busiest of them needs. Device time that the training thread does not wait for is already outside the ledger.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfscope.analyzers.timeline import Blame
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Saving

# Threads never keep every core busy all the time.
CORE_EFFICIENCY = 0.95
# What calling a small tf.function from Python costs, whatever is in it.
CALL_S = 4e-4
# The range, which benchmarks/advice.py checks: this share of the saving, and this share of the run, to either side.
SPREAD, NOISE = 0.25, 0.05
# What is left of the run may gain this share too, from caches that stay warm and cores that are freed.
KNOCK_ON = 0.3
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


@dataclass(frozen=True)
class AtStake:
    """For a change that the user has to write, or whose gain only a trial can tell."""

    seconds: float
    doubtful: bool = False


def saving_of(work: Workload, effect: Effect | AtStake, run_s: float | None = None) -> Saving:
    """`run_s` is for time outside the ledger."""
    run_s = work.wall_s if run_s is None else run_s
    if isinstance(effect, AtStake):
        most_s = min(effect.seconds, run_s)
        return Saving(most_s * (DOUBTFUL if effect.doubtful else LIKELY), 0.0, most_s, "bound")
    saved_s = max(run_s - length_s(work, effect), 0.0)
    spread_s = SPREAD * saved_s + NOISE * run_s
    on_device_s = work.ledger["compute"] * work.asynchronous
    more_s = min(spread_s, KNOCK_ON * max(run_s - saved_s - on_device_s, 0.0) + NOISE * run_s)
    return Saving(saved_s, max(saved_s - spread_s, 0.0), min(saved_s + more_s, run_s), "simulated")


def length_s(work: Workload, effect: Effect) -> float:
    """Of the ledger, with the effect."""
    in_graph = {b: s for b, s in effect.removed.items() if b.category == "compute" and not effect.whole_steps}
    removed_s = sum(effect.removed.values()) - sum(in_graph.values()) + _saved_in_step_s(work, in_graph)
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
    return min(max(needs_s), work.wall_s)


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
