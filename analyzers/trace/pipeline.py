"""Each tf.data stage's own time, rate, parallelism and buffer, and the stage that limits the rest."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tfscope.analyzers.trace.activity import Activity
from tfscope.analyzers.trace.op_types import Work, work_of
from tfscope.analyzers.trace.stages import StageTree, numbered
from tfscope.recording.tables import Column
from tfscope.recording.trace import Label
from tfscope.report.machine import Stage

EMPTY_NS = 200_000  # handing over a buffered element takes tens of microseconds; longer means that none was ready
WAIT_SHARE = 0.02  # of traced time: with less waiting than this, waits are noise and own time picks the bottleneck
_RELAYS = frozenset({"Root", "Model", "MaxIntraOpParallelism", "PrivateThreadPool", "Prefetch"})
_READER = re.compile(r"TFRecord|TextLine|FixedLengthRecord|CSV|Sql|LMDB|File|Load|Snapshot|DataService|IO>")
_READING_OP = re.compile(r"ReadFile|MatchingFiles|IO>")


def stages_of(activity: Activity, tree: StageTree, waited_s: Column) -> list[Stage]:
    """Every stage, consumers first. `waited_s` is the input wait that each one was blamed for."""
    trace, count = activity.trace, len(tree.nodes)
    own_s = np.bincount(tree.node, activity.self_ns(tree.rows), count) / 1e9
    ops = _op_seconds(activity, tree)
    stages = []
    for index, node in enumerate(tree.nodes):
        rows = tree.rows[tree.node == index]
        labels = [trace.labels[label] for label in np.unique(activity.events.label[rows])]
        levels = activity.events.value[rows]
        waited = node.asynchronous and len(rows) > 0
        stage = Stage(
            name=node.name,
            parent=tree.nodes[node.parent].name if node.parent >= 0 else None,
            self_s=sum(ops[index].values()) if node.asynchronous or not len(rows) else float(own_s[index]),
            bottleneck=False,
            kind=node.kind,
            path=node.path,
            wait_s=float(waited_s[index]),
            elements=len(rows),
            traced_s=(trace.end_ns - trace.start_ns) / 1e9,
            asynchronous=node.asynchronous,
            parallelism=_largest(labels, "parallelism"),
            batch_size=_largest(labels, "batch_size"),
            buffer_size=_largest(labels, "buffer_size"),
            buffered=float(np.maximum(levels, 0).mean()) if (levels >= 0).any() else None,
            empty_share=float((activity.durations_ns(rows) > EMPTY_NS).mean()) if waited else None,
            ops=_ranked(ops[index]),
        )
        stages.append(stage)
    return _judged(stages)


def merge_stages(stages: Iterable[Stage]) -> list[Stage]:
    """The stages of several traces, with those of one path summed."""
    by_path: dict[str, list[Stage]] = defaultdict(list)
    for stage in stages:
        by_path[stage.path].append(stage)
    names = _distinct_names(by_path)
    merged = []
    for path, parts in by_path.items():
        merged.append(replace(_summed(parts), name=names[path], parent=names.get(parts[0].consumer_path)))
    return _judged(merged)


def _distinct_names(by_path: dict[str, list[Stage]]) -> dict[str, str]:
    """The traces blame a stage by its name, so each keeps its own. Of two with one name, the costlier does."""
    costliest_first = sorted(by_path, key=lambda path: -sum(stage.wait_s for stage in by_path[path]))
    owners: dict[str, str] = {}
    for path in costliest_first:
        owners.setdefault(by_path[path][0].name, path)
    names = {path: name for name, path in owners.items()}
    seen: Counter[str] = Counter()
    for path in costliest_first:
        while path not in names:
            name = numbered(by_path[path][0].kind, seen)
            if name not in owners:
                names[path] = name
    return names


def _summed(parts: Sequence[Stage]) -> Stage:
    ops: dict[str, float] = defaultdict(float)
    for op_type, seconds in (op for part in parts for op in part.ops):
        ops[op_type] += seconds
    return replace(
        max(parts, key=lambda part: part.elements),
        self_s=sum(part.self_s for part in parts),
        wait_s=sum(part.wait_s for part in parts),
        elements=sum(part.elements for part in parts),
        traced_s=sum(part.traced_s for part in parts),
        buffered=_mean([(part.buffered, part.elements) for part in parts]),
        empty_share=_mean([(part.empty_share, part.elements) for part in parts]),
        ops=_ranked(ops),
    )


def _judged(stages: list[Stage]) -> list[Stage]:
    """With the rates, the bounds and the bottleneck filled in."""
    if not stages:
        return []
    workers = [stage for stage in stages if stage.kind not in _RELAYS] or stages
    if sum(stage.wait_s for stage in workers) > WAIT_SHARE * max(stage.traced_s for stage in stages):
        slowest = max(workers, key=lambda stage: stage.wait_s)
    else:
        slowest = max(workers, key=lambda stage: stage.self_s / (stage.parallelism or 1))
    return [
        replace(
            stage,
            bottleneck=stage is slowest,
            elements_per_s=stage.elements / stage.traced_s if stage.elements and stage.traced_s else None,
            bound=_bound(stage),
        )
        for stage in stages
    ]


def _bound(stage: Stage) -> Literal["cpu", "io", "gil"] | None:
    if not stage.self_s:
        return None
    if sum(seconds for op, seconds in stage.ops if work_of(op) is Work.PYTHON) > stage.self_s / 2:
        return "gil"
    reading_s = sum(seconds for op, seconds in stage.ops if _READING_OP.match(op))
    return "io" if _READER.match(stage.kind) or reading_s > stage.self_s / 2 else "cpu"


def _op_seconds(activity: Activity, tree: StageTree) -> list[dict[str, float]]:
    """For each stage, the seconds of each op type in its function."""
    labels, owned = activity.trace.labels, tree.op_node >= 0
    keys = tree.op_node[owned].astype(np.int64) * len(labels) + activity.events.label[tree.ops[owned]]
    distinct, which = np.unique(keys, return_inverse=True)
    seconds: list[dict[str, float]] = [defaultdict(float) for _ in tree.nodes]
    for key, total_ns in zip(distinct.tolist(), np.bincount(which, activity.self_ns(tree.ops)[owned]), strict=True):
        seconds[key // len(labels)][labels[key % len(labels)].type] += float(total_ns) / 1e9
    return seconds


def _ranked(seconds: dict[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple(sorted(seconds.items(), key=lambda item: -item[1]))


def _largest(labels: list[Label], detail: str) -> int | None:
    values = (label.details.get(detail) for label in labels)
    return max((value for value in values if isinstance(value, int) and value > 0), default=None)


def _mean(weighted: list[tuple[float | None, int]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None and weight]
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
