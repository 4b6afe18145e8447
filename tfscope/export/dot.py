"""The op graph of a typical step, for Graphviz. The critical path is drawn thick."""

from __future__ import annotations

import heapq
import itertools
from pathlib import Path

from tfscope.export import Subject
from tfscope.recording import InputError
from tfscope.render.palette import COLOURS
from tfscope.report.text import duration, printable, scoped

# Graphviz takes minutes over more. The cheapest are left out, and edges lead past them.
MAX_NODES, MAX_EDGES_IN = 300, 6


def write(subject: Subject, path: Path) -> None:
    rank = subject.ranks[0]
    step = rank.recent.structure.graph
    if step is None and rank.past.stretches:  # the last trace window is in a long recording's past
        step = rank.whole.step_graph or rank.around_trace(rank.whole.last_trace_ns).structure.graph
    if step is None:
        raise InputError(f"{subject.name}: it has no traced step to draw; record one with `tfscope run`")
    critical, nodes = set(step.critical), step.nodes
    kept = set(heapq.nlargest(MAX_NODES, range(len(nodes)), key=lambda i: nodes[i].seconds * (1 + 9 * (i in critical))))
    thick = set(itertools.pairwise(index for index in step.critical if index in kept))
    title = f"a step of {duration(step.step_s)}: {len(kept)} of its {len(nodes)} nodes"
    lines = ["digraph step {", f"  label={_quoted(title)}; labelloc=t;", '  node [shape=box, fontname="sans-serif"];']
    sources: list[list[int]] = []
    for index, node in enumerate(nodes):
        before = {k for i in step.graph.predecessors(index) for k in ([i] if i in kept else sources[i])}
        sources.append(heapq.nlargest(MAX_EDGES_IN, before, key=lambda i: (i in critical, i)))
        if index in kept:
            label = _quoted(scoped(node.name), duration(node.seconds))
            look = f'color="{COLOURS[node.category]}", penwidth={3 if index in critical else 1}'
            lines.append(f'  n{index} [label={label}, {look}, seconds="{node.seconds:.9f}"];')
            lines += [f"  n{i} -> n{index} [penwidth={3 if (i, index) in thick else 1}];" for i in sources[index]]
    path.write_text("\n".join([*lines, "}\n"]), encoding="utf-8")


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
