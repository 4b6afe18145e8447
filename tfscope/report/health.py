"""A job's memory, its incidents and its end."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfscope.report.findings import Where

MemoryHolder = Literal[
    "collection",
    "bounded_collection",
    "figures",
    "tape",
    "workers",
    "live_models",
    "graphs_of_models",
    "cache",
    "growing_graph",
    "retracing",
    "allocator",
    "reserved_arrays",
    "unknown",
]


@dataclass(frozen=True)
class MemoryPart:
    name: str
    bytes: int


@dataclass(frozen=True)
class MemoryCause:
    where: Where
    evidence: str
    fix: str = ""
    """The advice of the rule for its `kind`. For an unknown one, it says what would show more."""
    kind: MemoryHolder = "unknown"


@dataclass(frozen=True)
class Memory:
    peak_bytes: int | None = None
    limit_bytes: int | None = None
    growing: bool | None = None
    """True only for growth that shows no sign of ending before memory does."""
    growth_bytes_per_epoch: float | None = None
    growth_bytes_per_s: float | None = None
    full_in_s: float | None = None
    parts: list[MemoryPart] = field(default_factory=list)
    """They add up to what was in use when training was last seen."""
    cause: MemoryCause | None = None
    shape: Literal["level", "sawtooth", "filled", "filling", "leak", "unknown"] = "unknown"
    limit: Literal["machine", "cgroup", "slurm", "gpu"] | None = None
    """With `gpu`, the figures of growth are of TensorFlow's allocator there."""
    runs_out: bool = False
    """Whether memory ends before the job's plan does, or before one pass over its data."""
    device_bytes: int | None = None
    """The most that TensorFlow's allocator was seen to have in use on one GPU."""
    summary: str = ""


@dataclass(frozen=True)
class Ending:
    kind: Literal["finished", "exception", "signal", "out_of_memory", "running", "unknown"] = "unknown"
    """An `exception` is any failing status that no signal gave."""
    status: int | None = None
    """As a shell gives it: 128 and the number, for a signal."""
    signal: str | None = None
    phase: str | None = None
    epoch: int | None = None
    step: int | None = None
    where: Where | None = None
    summary: str = ""
    last_minute: str = ""
    """Its memory and speed until then."""
    failed: bool = False
    """Whether it ended badly, or vanished in the middle of its work."""


@dataclass(frozen=True)
class Incident:
    time: float
    """Unix seconds."""
    kind: Literal["slowed", "stuck", "memory", "died", "recovered"]
    summary: str
    where: Where | None = None
