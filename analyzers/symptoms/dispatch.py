"""Time that is lost in getting work to the device."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.timeline import Seconds
from tfscope.recording.notes import Site


@dataclass(frozen=True, kw_only=True, eq=False)
class Dispatch(PythonWork):
    """The framework's own Python runs for a line of the user's."""

    site: Site | None = None
    """The call that the costliest line makes, if the probe times it."""
    calls: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class EagerStep(Dispatch):
    """The training step runs op by op."""

    id = "eager-step"
    in_loops: Seconds = field(default_factory=dict)
    """The dispatch in the other loops of its function, which may or may not be a part of the step."""


class EagerCalls(Dispatch):
    """Lines outside the training step run eager ops."""

    id = "eager-calls"


@dataclass(frozen=True, kw_only=True, eq=False)
class KerasInLoop(Dispatch):
    """`predict`, `evaluate` or `fit` is called again and again, for a few batches each time."""

    method: str

    @property
    def id(self) -> str:
        return f"{self.method}-in-loop"


class SmallSteps(Symptom):
    """Steps are so short that dispatch takes much of each."""

    id = "small-steps"
    title = "Very short steps"

    @property
    def gist(self) -> str | None:
        return "dispatch and tiny ops" if any(blame.category == "compute" for blame in self.seconds) else None


class DeviceSync(Symptom):
    """A line waits for the device in every step, and the device then idles."""

    id = "device-sync"
    title = "A wait for the device in every step"
