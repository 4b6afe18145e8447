"""What traces and GPU counters show: devices, ops, layers, tf.data stages and the critical path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfscope.report.findings import Category


@dataclass(frozen=True)
class Device:
    name: str
    kind: Literal["cpu", "gpu", "tpu"]
    busy_s: float | None
    busy_share: float | None


@dataclass(frozen=True)
class Op:
    name: str
    type: str
    device: str
    count: int
    self_s: float


@dataclass(frozen=True)
class Layer:
    name: str
    forward_s: float
    backward_s: float
    optimizer_s: float


@dataclass(frozen=True)
class Stage:
    name: str
    parent: str | None
    self_s: float
    bottleneck: bool


@dataclass(frozen=True)
class PathNode:
    name: str
    category: Category
    seconds: float
