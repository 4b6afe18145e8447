"""What the user has chosen to look at, and the messages by which views ask for something else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from textual.message import Message

from tfscope.report.findings import Where


@dataclass(frozen=True)
class Span:
    start_ns: int
    end_ns: int
    name: str
    epoch: int | None = None


@dataclass(frozen=True)
class Choices:
    span: Span | None = None
    rank: int | None = None
    """A position among the ranks. None merges their reports, and drills into the first."""
    fold: bool = True
    all_threads: bool = False
    epochs: tuple[int, int] | None = None
    """To compare."""


class Choose(Message):
    """Change some fields of the Choices."""

    def __init__(self, **changes: Any) -> None:
        super().__init__()
        self.changes = changes


@dataclass
class Reveal(Message):
    """Go to a view, and to this place in it."""

    view: str
    where: Where = Where()
