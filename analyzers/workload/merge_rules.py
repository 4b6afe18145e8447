"""The ways in which one field of several Workloads, oldest first, becomes one value. Each works in any grouping."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from tfscope.recording.tables import Table

T = TypeVar("T")
Rule = Callable[[Sequence[Any]], Any]


def merged_by(rule: Rule, default: Callable[[], T]) -> T:
    """Declare a field of the Workload."""
    return field(default_factory=default, metadata={"rule": rule})


def nothing() -> Any:
    return None


def latest(values: Sequence[Any]) -> Any:
    return next((value for value in reversed(values) if value), values[-1])


def least(values: Sequence[Any]) -> Any:
    return min((value for value in values if value is not None), default=None)


def united(values: Sequence[Any]) -> Any:
    """Of sets, or of dicts."""
    if isinstance(values[0], dict):
        return {key: item for value in values for key, item in value.items()}
    return frozenset().union(*values)


def chained(then: Callable[[Iterable[Any]], Any] = list) -> Rule:
    return lambda values: then(chain.from_iterable(values))


def in_order(tables: Sequence[Table]) -> Any:
    """All the rows, by their first column."""
    table = type(tables[0]).concat(tables)
    times_ns = next(iter(table.columns().values()))
    return table if (np.diff(times_ns) >= 0).all() else table[np.argsort(times_ns, kind="stable")]


def each_series(values: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    """Neighbouring stretches share the readings at their edge."""
    merged = {}
    for key in dict.fromkeys(chain.from_iterable(values)):
        readings = in_order([value[key] for value in values if key in value])
        merged[key] = readings[np.diff(readings.time_ns, prepend=-1) != 0]
    return merged
