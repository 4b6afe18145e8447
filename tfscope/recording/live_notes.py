"""Notes that only `attach` and the daemon write."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Position:
    """The job's loop counters, read from its frames. All are None when no loop with counters was on a stack."""

    time_ns: int
    kind: int | None = None
    """A StepKind."""
    epoch: int | None = None
    """From 1."""
    step: int | None = None
    """The step in progress, from 0: also the number finished in this pass."""
    steps: int | None = None
    epochs: int | None = None
    stirred: bool = False
    """Whether any local variable of the user's code differs from the reading before."""


@dataclass(frozen=True)
class EpochSummary:
    """What the daemon keeps of an epoch when its detail is gone. A later note on the same stretch replaces it."""

    epoch: int
    start_ns: int
    end_ns: int
    steps: int | None = None
    mean_ms: float | None = None
    ledger: dict[str, float] = field(default_factory=dict)
    """Seconds by category."""
