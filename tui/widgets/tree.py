"""A tree as the rows of a table, so that it can have columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Branch(Generic[T]):
    guide: str
    item: T


def flattened(roots: Sequence[T], children: Callable[[T], Sequence[T]]) -> list[Branch[T]]:
    rows, pending = [], [(root, "", "") for root in reversed(roots)]
    while pending:
        item, guide, indent = pending.pop()
        rows.append(Branch(guide, item))
        for number, child in enumerate(reversed(children(item))):
            pending.append((child, indent + ("├ " if number else "└ "), indent + ("│ " if number else "  ")))
    return rows
