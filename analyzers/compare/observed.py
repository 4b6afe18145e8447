"""What a checked copy was seen to do. `collectors/trial/checking.py` reports it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple


class RowKind(IntEnum):
    """As `collectors/trial/results.py` numbers them."""

    BATCH = 0
    LOSS = 1
    PREDICTION = 2
    EVALUATION = 3


class Row(NamedTuple):
    kind: int
    value: float | None
    """None if it is not finite."""
    norm: float | None
    """The norm of what the value sums up."""
    step: int
    """How many steps had ended before it. A step is one update by an optimizer."""


class Update(NamedTuple):
    step: int
    learning_rate: float | None
    settings: Mapping[str, float]
    """The optimizer's, with the number of `variables` that it trains."""


class Move(NamedTuple):
    """How one variable changed in both copies since the last snapshot. Each figure is a Euclidean distance."""

    label: str
    number: int
    is_weight: bool
    elements: int
    original: float
    patched: float
    apart: float
    rounding: float
    """How far apart they may be from the precision in which the variable is stored."""


@dataclass(frozen=True)
class Snapshot:
    """A moment between two steps at which the original saved its variables."""

    step: int
    draws: Mapping[str, int] = field(default_factory=dict)
    """How many numbers each site has drawn from TensorFlow."""
    generators: Mapping[str, int] = field(default_factory=dict)
    """A hash of the state of each of Python's and numpy's generators."""
    frozen_draws: int = 0
    """How many traces have drawn from those generators."""
    given: bool = False
    """Whether this copy went on from the original's variables."""
    moves: Sequence[Move] = ()


@dataclass(frozen=True)
class Observed:
    rows: Sequence[Row] = ()
    updates: Sequence[Update] = ()
    snapshots: Sequence[Snapshot] = ()
    dropout_rates: Mapping[str, float] = field(default_factory=dict)
    cached_draws: int = 0
    """How many caches come after a random op."""
    has_half_precision: bool = False
    """Whether a layer computes in a 16-bit type."""

    @staticmethod
    def from_report(series: Mapping[str, Sequence[Any]], facts: Mapping[str, Any]) -> Observed:
        snapshots = [
            Snapshot(**{**each, "moves": [Move(*move) for move in each.get("moves", ())]})
            for each in series.get("snapshots", ())
        ]
        return Observed(
            rows=[Row(*each) for each in series.get("rows", ())],
            updates=[Update(*each) for each in series.get("updates", ())],
            snapshots=snapshots,
            dropout_rates=facts.get("dropout_rates", {}),
            cached_draws=facts.get("cached_draws", 0),
            has_half_precision=facts.get("has_half_precision", False),
        )

    @property
    def steps(self) -> int:
        return self.updates[-1].step + 1 if self.updates else 0


@dataclass(frozen=True)
class Difference:
    step: int
    """How many steps had ended before it showed."""
    clause: str
    """Such as "it trains 2 variables, not 4"."""
    may_be_drawn: bool = False
    """Whether other random numbers could explain it."""


@dataclass(frozen=True)
class Tolerance:
    """The relative differences that one step's arithmetic explains."""

    loss: float
    typical_update: float
    """Of the median variable."""
    whole_update: float
    """Of all the weights together. An adaptive optimizer makes a full update of a gradient that is only noise."""
    update_length: float
    """Of an update that points the same way in both copies."""
    hides_batches: bool = False
    """Whether it is so wide that another batch could pass for rounding."""


SINGLE = Tolerance(loss=1e-4, typical_update=2e-3, whole_update=0.5, update_length=0.01)
TENSOR_FLOAT = Tolerance(loss=2e-3, typical_update=0.1, whole_update=1.0, update_length=0.03)
"""A GPU multiplies float32 matrices with 10 bits of precision."""
HALF = Tolerance(loss=3e-2, typical_update=0.4, whole_update=1.5, update_length=0.15, hides_batches=True)
# Training amplifies a rounding error by up to this much a step, until the copies are given the same variables again.
GROWTH = 1.5
_MOST_GROWING_STEPS = 100


def growth_over(steps: int) -> float:
    return GROWTH ** min(max(steps, 0), _MOST_GROWING_STEPS)
