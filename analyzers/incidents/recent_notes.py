"""The newest notes of a live job, of each kind, in bounded memory."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfscope.recording import Rank
from tfscope.recording.model_notes import Layers
from tfscope.recording.notes import Graph, Site, SourceLine, Thread, Timed

N = TypeVar("N")
KEPT_NOTES = 64
# Other data refers to source lines, call sites and threads however old they are, so more of those are kept.
KEPT_NAMING_NOTES = 5000


class RecentNotes:
    def __init__(self) -> None:
        self._by_kind: dict[type, deque[Any]] = {}

    def add(self, note: Any) -> None:
        if isinstance(note, Graph | Layers | Timed):  # these are large, and say nothing about incidents
            return
        limit = KEPT_NAMING_NOTES if isinstance(note, SourceLine | Site | Thread) else KEPT_NOTES
        self._by_kind.setdefault(type(note), deque(maxlen=limit)).append(note)

    def of_kind(self, kind: type[N]) -> list[N]:
        """Return the kept notes of one kind, oldest first."""
        return list(self._by_kind.get(kind, ()))


@dataclass
class LiveRank(Rank):
    """A Rank whose notes are objects already, and need no decoding."""

    recent_notes: RecentNotes = field(default_factory=RecentNotes)

    def notes(self, kind: type[N]) -> list[N]:
        return self.recent_notes.of_kind(kind)
