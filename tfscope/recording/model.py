"""A job's ranks, each with its tables, traces and notes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from tfscope.recording import InputError, unique
from tfscope.recording.json_text import to_json
from tfscope.recording.kinds import name_of
from tfscope.recording.losses import Trouble
from tfscope.recording.notes import Notice, Process, Window
from tfscope.recording.secrets import masked_note
from tfscope.recording.tables import Calls, Counters, Frames, Samples, Steps
from tfscope.recording.trace import Trace

N = TypeVar("N")


@dataclass
class Rank:
    """One training process and its helpers. Any table may be empty: every subset of the sources is valid."""

    steps: Steps = field(default_factory=Steps.empty)
    calls: Calls = field(default_factory=Calls.empty)
    samples: Samples = field(default_factory=Samples.empty)
    frames: Frames = field(default_factory=Frames.empty)
    counters: Counters = field(default_factory=Counters.empty)
    traces: list[Trace] = field(default_factory=list)
    raw_notes: dict[str, list[bytes]] = field(default_factory=dict)
    """JSON documents by the name of their kind, decoded on demand so that kinds from later releases do no harm."""

    def notes(self, kind: type[N]) -> list[N]:
        """Every note of one kind, oldest first."""
        decoder = msgspec.json.Decoder(kind)
        try:
            return [decoder.decode(raw) for raw in self.raw_notes.get(name_of(kind), ())]
        except msgspec.DecodeError as error:
            raise InputError(f"the recording holds a damaged {name_of(kind)} note: {error}") from error

    def latest(self, kind: type[N]) -> N | None:
        """The newest note of one kind."""
        found = self.notes(kind)
        return found[-1] if found else None

    def add(self, *notes: Any) -> None:
        """Attach notes, which are dataclass instances. Secrets in them are masked."""
        for note in notes:
            kind = name_of(type(note))
            self.raw_notes.setdefault(kind, []).append(masked_note(kind, to_json(note).decode()).encode())

    @property
    def process(self) -> Process:
        return self.latest(Process) or Process()

    @property
    def warnings(self) -> list[str]:
        troubles = [trouble for trouble in self.notes(Trouble) if not self._was_made_good(trouble)]
        return unique([*(note.text for note in self.notes(Notice)), *map(str, troubles)])

    def _was_made_good(self, trouble: Trouble) -> bool:
        """Return whether a window that was given up was tried again with success. Its detail is the window's reason."""
        if trouble.code != "window_dropped":
            return False
        return any(window.path and window.reason == trouble.detail for window in self.notes(Window))


@dataclass
class Recording:
    """Everything known about one job."""

    ranks: list[Rank] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    path: str | None = None
    live: bool = False
    """Whether a recorder was still writing when this was read."""
