"""The model's own time, with where each op came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import TypeVar

from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.python import is_training_loop
from tfscope.analyzers.timeline import Blame, Seconds
from tfscope.analyzers.workload import Origin, Unrolled, Workload
from tfscope.recording.tables import StepKind
from tfscope.report.findings import Where

K = TypeVar("K", bound=Hashable)
# A part of the step is singled out from this share of the ledger.
PART_SHARE = 0.2


class CostliestOps(Symptom):
    """The model's own arithmetic takes most of the run."""

    id = "compute-ops"


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelWork(Symptom):
    """The model's ops take enough of the run to be looked into."""

    id = "compute-ops"
    costliest: CostliestOps | None = None
    """What is reported unless a rule finds a problem among the ops."""

    def origin(self, op: str | None) -> Origin:
        return self.work.origins.get(op or "") or Origin()

    def of_ops(self, is_chosen: Callable[[Origin], object]) -> Seconds:
        """Return the time of the chosen ops."""
        return {blame: s for blame, s in self.seconds.items() if is_chosen(self.origin(blame.where.op))}

    def with_dispatch(self, is_chosen: Callable[[Origin], object]) -> Seconds:
        """Return the time of the chosen ops with their share of the step's dispatch, which is most of a small op's."""
        found = self.of_ops(is_chosen)
        site = self.work.training_site
        if site is None or not found:
            return found
        ops = [op for op in self.work.ops if op.category != "input"]
        chosen = sum(op.count for op in ops if is_chosen(self.origin(f"{op.name}:{op.type}")))
        share = chosen / max(sum(op.count for op in ops), 1)
        for blame, seconds in self.work.by_phase.get("train", {}).items():
            if blame.category == "framework" and (blame.where.file, blame.where.line) == (site.file, site.line):
                found[blame] = seconds * share
        return found

    def share_of(self, seconds: Seconds) -> float:
        """Return what share of the ledger this time is."""
        return sum(seconds.values()) / self.work.wall_s

    def commonest(self, seconds: Seconds, key: Callable[[Origin], K]) -> K:
        """Return the key whose ops took longest."""
        totals: dict[K, float] = defaultdict(float)
        for blame, value in seconds.items():
            totals[key(self.origin(blame.where.op))] += value if blame.category == "compute" else 0.0
        return max(totals, key=totals.__getitem__)

    def place_of(self, seconds: Seconds, key: Callable[[Origin], Where] = lambda origin: origin.where) -> Where:
        """Return the line that made most of these ops, with its costliest op."""
        where = self.commonest(seconds, key)
        own = {b.where.op: s for b, s in seconds.items() if b.where.op and key(self.origin(b.where.op)) == where}
        return Where(where.file, where.line, where.function, op=max(own, key=own.__getitem__, default=None))

    @property
    def batch_size(self) -> int:
        steps = self.work.steps.of_kind(StepKind.TRAIN)
        return int(steps.quantile(steps.batch_size)) if len(steps) else 0

    @property
    def dtype(self) -> str | None:
        """Return the type in which most of the time passes, going by the ops if they are known, or else the policy."""
        known = self.of_ops(lambda origin: (origin.dtype or "").endswith(("float16", "float32", "float64")))
        if sum(known.values()) >= self.cost_s / 4:
            return self.commonest(known, lambda origin: origin.dtype)
        return (self.fit.dtype_policy or "").removeprefix("mixed_") or None


def op_type(blame: Blame) -> str:
    return (blame.where.op or "").rpartition(":")[2]


def unrolled_loop(work: Workload, unrolled: Unrolled) -> Where | None:
    """Return the user's loop that tracing unrolled, unless it is a loop over the model's layers."""
    for frame in unrolled.frames:
        source = work.line_at(frame)
        for loop in source.loops if source else ():
            if is_training_loop(work, frame.file, loop):
                continue
            if "layer" in (loop.over or "").lower():
                return None
            return replace(frame, line=loop.first_line)
    return None
