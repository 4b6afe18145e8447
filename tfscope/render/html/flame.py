"""A flame graph as a flat list of placed frames, which a page draws with no script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfscope.analyzers.drilldown.flame import FlameNode, flame_of
from tfscope.analyzers.drilldown.sharing import Weighted
from tfscope.report.findings import CATEGORIES, Category, Where
from tfscope.report.text import duration

# A frame with a smaller share of the whole is about a pixel wide, and is left out.
LEAST_SHARE = 0.001


@dataclass(frozen=True)
class Frame:
    name: str
    facts: str
    left: float
    width: float
    """With `left`, a share of the whole."""
    depth: int
    category: Category
    is_library: bool


@dataclass(frozen=True)
class FlameView:
    """Each list has a parent before its children."""

    folded: list[Frame]
    unfolded: list[Frame]
    """Empty if there are no library frames to unfold."""
    categories: list[Category]


def flame_view(stacks: Sequence[Weighted]) -> FlameView:
    folded = _frames_of(flame_of(stacks, fold=True))
    unfolded = _frames_of(flame_of(stacks, fold=False))
    used = {frame.category for frame in (*folded, *unfolded)}
    if not any(frame.is_library for frame in (*folded, *unfolded)):
        unfolded = []
    return FlameView(folded, unfolded, [category for category in CATEGORIES if category in used])


def _frames_of(root: FlameNode) -> list[Frame]:
    frames = []
    pending = [(root, 0.0, 0)]
    while pending:
        node, left, depth = pending.pop()
        width = node.seconds / root.seconds
        facts = f"{duration(node.seconds)} ({width:.1%}), mostly {node.category}"
        frames.append(Frame(_name_of(node), facts, left, width, depth, node.category, node.library is not None))
        children = []
        for child in node.children:
            if child.seconds >= LEAST_SHARE * root.seconds:
                children.append((child, left, depth + 1))
            left += child.seconds / root.seconds
        pending += reversed(children)
    return frames


def _name_of(node: FlameNode) -> str:
    place = Where(node.file, node.line).place
    if node.name and place:
        return f"{node.name} ({place})"
    return node.name or place or ""
