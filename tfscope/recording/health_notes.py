"""What holds a job's memory, what went wrong while it ran, and how it died."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfscope.recording.kinds import note

IncidentKind = Literal["slowed", "stuck", "memory", "died", "recovered"]
KeptKind = Literal["collection", "tape", "figures"]


@dataclass(frozen=True)
class Kept:
    """A collection that the user's code can reach."""

    name: str
    """The way to it, such as `history` or `agent.memory`."""
    items: int
    bytes: int
    """Estimated from some of its items."""
    opaque: bool = False
    """Whether they hold memory that cannot be measured from Python."""
    most_items: int | None = None
    aliases: tuple[tuple[str, str], ...] = ()
    """The files in which it was found, each with the name that it has there."""
    file: str | None = None
    line: int | None = None
    """With file, the statement that adds to it."""
    kind: KeptKind = "collection"
    """A `tape` is a persistent GradientTape, and `figures` are those that pyplot has open."""
    generators: tuple[tuple[str, str], ...] = ()
    """The file and name of each generator that holds it. A generator's variables have no known names."""

    def __post_init__(self) -> None:
        """Older recordings have no `kind`, and say it in the name."""
        name, is_tape, _ = self.name.partition(" (a persistent GradientTape)")
        if is_tape:
            object.__setattr__(self, "name", name)
            object.__setattr__(self, "kind", "tape")
        elif name == "pyplot's open figures":
            object.__setattr__(self, "kind", "figures")


@note("Census")
class Census:
    """What held the job's memory, between two steps. What is None was not counted."""

    time_ns: int
    weights_bytes: int | None = None
    """Of the variables that traced functions use, the optimizer's included."""
    models: int | None = None
    """How many of those trained so far are still alive."""
    freed_bytes: int | None = None
    """What malloc holds for reuse. Some of it may not be resident."""
    allocated_bytes: int | None = None
    device_bytes: int | None = None
    """In use by TensorFlow's allocator on the fullest GPU."""
    kept: tuple[Kept, ...] | None = None


@note("Crash")
class Crash:
    """An exception that nothing caught, or a fatal signal, with the stack that met it."""

    time_ns: int
    exception: str | None = None
    message: str = ""
    stack: tuple[tuple[str, int, str], ...] = ()
    """Files, lines and functions, outermost first."""


@note("Incident")
class Incident:
    time_ns: int
    kind: IncidentKind
    summary: str
    file: str | None = None
    line: int | None = None
    function: str | None = None


@note("Abandoned")
class Abandoned:
    """Added on reading: the recorder wrote no `Ended`, and is gone."""

    time_ns: int


@dataclass(frozen=True)
class Status:
    """A live job's current state. A later recorder carries on from it."""

    time_ns: int = 0
    state: Literal["progressing", "slowed", "busy", "stuck", "unknown"] = "unknown"
    epoch: int | None = None
    step: int | None = None
    steps_per_s: float | None = None
    trend: float | None = None
    """Its rate now over its usual rate."""
    eta_s: float | None = None
    memory_bytes: int | None = None
    memory_full_in_s: float | None = None
    gpu_use: float | None = None
    rank: int | None = None
    stalled_in: str | None = None
    ended: bool = False
    incidents: tuple[Incident, ...] = ()
    """The newest."""
    usual_s: dict[str, float] = field(default_factory=dict)
    """By unit."""
