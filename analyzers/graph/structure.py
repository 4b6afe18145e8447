"""The structure of a rank's model: a typical step's graph, its layers, and the lines that made its ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfscope.analyzers.graph.build import build
from tfscope.analyzers.graph.dataflow import Dataflow, built_name
from tfscope.analyzers.graph.layers import layers_of
from tfscope.analyzers.graph.model import StepGraph
from tfscope.analyzers.trace import TraceSummary
from tfscope.analyzers.trace.ops import merge_ops
from tfscope.recording import Rank
from tfscope.recording.notes import Graph
from tfscope.recording.tables import StepKind
from tfscope.report.machine import Layer, Op, PathNode

SOURCED_OPS = 1000  # the costliest get their line, which is far more than a report lists
MAX_GRAPHS = 16  # the newest; a function that keeps being retraced leaves many that are alike


@dataclass(frozen=True, eq=False)
class Structure:
    graph: StepGraph | None
    """None if no trace holds a whole step in which the device's work can be seen."""
    critical_path: list[PathNode]
    layers: list[Layer]
    ops: list[Op]
    """Those of all the traces, with the user's line where it is known."""


def structure_of(rank: Rank, summaries: Sequence[TraceSummary]) -> Structure:
    dataflows = [Dataflow(graph) for graph in rank.notes(Graph)[-MAX_GRAPHS:]] if summaries else []
    steps = [step for summary in summaries if not summary.blind for step in _whole_steps(summary)]
    training = [step for step in steps if step[0] == StepKind.TRAIN] or steps
    graph = None
    if training:
        _, summary, start_ns, end_ns = sorted(training, key=lambda step: step[3] - step[2])[(len(training) - 1) // 2]
        graph = build(summary, start_ns, end_ns, dataflows)
    ops = merge_ops(op for summary in summaries for op in summary.ops)
    ops[:SOURCED_OPS] = [_with_source(op, dataflows) for op in ops[:SOURCED_OPS]]
    return Structure(graph, graph.critical_path() if graph else [], layers_of(ops), ops)


def _whole_steps(summary: TraceSummary) -> Iterator[tuple[int, TraceSummary, int, int]]:
    starts = summary.steps.start_ns.tolist()
    for kind, start_ns, end_ns in zip(
        summary.steps.kind.tolist(), starts, [*starts[1:], summary.span[1]], strict=False
    ):
        if end_ns > start_ns:
            yield kind, summary, start_ns, end_ns


def _with_source(op: Op, dataflows: Sequence[Dataflow]) -> Op:
    """An op that stands for several, or whose name several graphs use, has a line only if they all agree on it."""
    if op.category == "input" or not dataflows:  # its name is from a stage's function, which is another graph
        return op
    names = [built_name(member.partition(":")[0]) for member in op.members or (op.name,)]
    nodes = (dataflow.nodes.get(name) for dataflow in dataflows for name in names)
    places = {(node.file, node.line) for node in nodes if node and node.file}
    if len(places) != 1:
        return op
    file, line = places.pop()
    return replace(op, file=file, line=line)
