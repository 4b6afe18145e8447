"""The ledger by line of the user's code."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tfscope.analyzers.drilldown.flame import FlameNode
from tfscope.analyzers.drilldown.makers import Makers, Place
from tfscope.analyzers.timeline import Blame, Seconds, ledger_of
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Category


@dataclass(frozen=True)
class LineTime:
    file: str
    line: int
    function: str
    self_s: float
    """While it was the innermost line of the user's."""
    total_s: float
    """With the user's other lines that it called."""
    category: Category
    library: str | None


def placed(work: Workload) -> Seconds:
    """A tf.data stage's time goes to the line that built the stage, and an op's to the line that made the op."""
    makers = Makers(work)
    found: Seconds = defaultdict(float)
    for blame, value in work.seconds.items():
        found[Blame(blame.category, makers.placed(blame.where))] += value
    return found


def lines_of(seconds: Seconds, flame: FlameNode) -> list[LineTime]:
    """Largest own time first."""
    own: dict[Place, dict[Blame, float]] = defaultdict(dict)
    for blame, value in seconds.items():
        if blame.where.file and blame.where.line and value > 0:
            own[blame.where.file, blame.where.line][blame] = value
    total_s: dict[Place, float] = defaultdict(float)
    nodes: dict[Place, FlameNode] = {}
    pending = [(flame, frozenset[Place]())]
    while pending:
        node, above = pending.pop()
        if node.file and node.line and not node.library and (place := (node.file, node.line)) not in above:
            total_s[place] += node.seconds
            nodes.setdefault(place, node)
            above |= {place}  # recursion counts once
        pending += [(child, above) for child in node.children]
    found = [
        LineTime(*place, node.name, 0.0, total_s[place], node.category, None)
        for place, node in nodes.items()
        if place not in own
    ]
    for place, blames in own.items():
        ledger, where = ledger_of(blames), max(blames, key=blames.__getitem__).where
        self_s, category = sum(ledger.values()), max(ledger, key=ledger.__getitem__)
        found.append(
            LineTime(*place, where.function or "", self_s, max(self_s, total_s[place]), category, where.library)
        )
    return sorted(found, key=lambda each: (-each.self_s, -each.total_s, each.file, each.line))
