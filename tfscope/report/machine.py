"""What traces and GPU counters show: devices, ops, layers, tf.data stages and the critical path."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from tfscope.report.findings import Category, Ledger

IdleCause = Literal[
    "input", "host", "launch", "sync", "copy", "collective", "cpu_ops", "compile", "io", "unknown", "edges"
]
TransferKind = Literal["H2D", "D2H", "P2P", "Other", "collective"]

# In a stage's path, this marks which of its consumer's inputs it is.
_BRANCH = re.compile(r"\[\d*\]$")


@dataclass(frozen=True)
class Idle:
    """The gaps between an accelerator's kernels that share a cause."""

    cause: IdleCause
    """`edges` is the traced time before the first whole step and after the last."""
    gaps: int
    """This and `longest_s` are 0 where the gaps were not counted one by one."""
    seconds: float
    longest_s: float


@dataclass(frozen=True)
class Kernel:
    name: str
    op: str
    """The op for which it ran longest."""
    count: int
    total_s: float
    min_s: float
    max_s: float
    tensor_cores: bool | None
    """Judged from its name. None for a kernel that is not known, or a device that is not NVIDIA's."""


@dataclass(frozen=True)
class Transfer:
    """Copies in one direction, or collectives."""

    kind: TransferKind
    count: int
    seconds: float
    overlapped_s: float
    """The part that ran under compute, and so cost nothing."""
    bytes: int | None = None


@dataclass(frozen=True)
class Peak:
    """The most that a device can do. Each is None where it is not known."""

    source: Literal["trace", "table", "measured"]
    flops_32_per_s: float | None = None
    """On 32-bit numbers, with TF32 where NVIDIA has it."""
    flops_16_per_s: float | None = None
    bytes_per_s: float | None = None


@dataclass(frozen=True)
class Arithmetic:
    """How well the devices that train are used while they compute."""

    flops_per_step: float
    """Over all of them."""
    flops_per_s: float
    """On one, while it computes."""
    peak_flops_per_s: float | None = None
    """For the precision that most of the arithmetic has."""
    share_of_peak: float | None = None
    peak_source: Literal["trace", "table", "measured"] | None = None
    memory_bound_share: float | None = None
    """Of the compute time whose limit is known."""


@dataclass(frozen=True)
class Device:
    """Seconds are of traced time. The fields from `ledger` on are for accelerators."""

    name: str
    kind: Literal["cpu", "gpu", "tpu"]
    busy_s: float | None
    busy_share: float | None
    traced_s: float = 0.0
    in_use: bool | None = None
    """Whether it ran any of the model."""
    ledger: Ledger | None = None
    """This device's own ledger, over the whole steps in the traces."""
    idle: tuple[Idle, ...] = ()
    """In a report, their shares of `traced_s` and `busy_share` add up to 1."""
    kernels: tuple[Kernel, ...] = ()
    """Costliest first."""
    transfers: tuple[Transfer, ...] = ()
    tensor_core_s: float | None = None
    """Kernel time on Tensor Cores; None if the device has none."""
    tensor_core_eligible_s: float | None = None
    """Kernel time of the ops that could use them: matrix products, convolutions and recurrent layers."""
    peak_memory_bytes: int | None = None
    """The most that TensorFlow's allocator had in use since the job began."""
    memory_bytes: int | None = None
    tensor_core_unknown_s: float | None = None
    """The part of the eligible time whose kernels are not known."""
    peak: Peak | None = None


@dataclass(frozen=True)
class Op:
    name: str
    type: str
    device: str
    count: int
    self_s: float
    category: Category = "compute"
    members: tuple[str, ...] = ()
    """The ops that XLA fused into it."""
    file: str | None = None
    line: int | None = None
    program: str | None = None
    """The XLA program that it is part of."""
    runs: int | None = None
    """On an accelerator, where `count` is of its kernels."""
    flops: float | None = None
    bytes: float | None = None
    """With flops, over all its runs. Each operand is counted once, however often it is read."""
    bits: int | None = None
    """The width of the numbers that it multiplies."""
    flops_per_s: float | None = None
    bound: Literal["arithmetic", "memory"] | None = None
    """Which of the device's two peaks allows it less."""
    share_of_peak: float | None = None
    """Of that peak."""


@dataclass(frozen=True)
class Layer:
    name: str
    forward_s: float
    backward_s: float
    optimizer_s: float


@dataclass(frozen=True)
class Stage:
    """A tf.data stage, as TensorFlow ran it after its rewrites. Seconds are of traced time."""

    name: str
    parent: str | None
    """The stage that consumes it."""
    self_s: float
    """Its own work and its function's, summed over threads. Waiting for other stages is left out."""
    bottleneck: bool
    kind: str = ""
    """The name without the number that tells stages of one kind apart."""
    path: str = ""
    wait_s: float = 0.0
    """How long training waited while this stage was the one at work."""
    elements: int = 0
    traced_s: float = 0.0
    elements_per_s: float | None = None
    """What it delivered, which is as much as was asked of it."""
    asynchronous: bool = False
    """Whether it works ahead, on threads of its own."""
    parallelism: int | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    buffered: float | None = None
    """The mean number of elements in its buffer when it was asked for one."""
    empty_share: float | None = None
    """How often an asynchronous stage had nothing ready."""
    ops: tuple[tuple[str, float], ...] = ()
    """The op types in its function and their seconds, costliest first."""
    bound: Literal["cpu", "io", "gil"] | None = None
    file: str | None = None
    line: int | None = None
    """With file, where the user built it."""
    function: str | None = None
    """The function that it maps or generates from."""
    built_as: tuple[int, ...] = ()
    """Indices of the DatasetStage notes that it runs, consumer first. Fusion makes several into one."""
    built_in: int | None = None
    """Index of their Pipeline note."""

    @property
    def consumer_path(self) -> str:
        return _BRANCH.sub("", self.path.rpartition("::")[0])

    @property
    def is_on_branch(self) -> bool:
        """Tell whether its consumer has several inputs, or opens datasets of its own."""
        return self.consumer_path != self.path.rpartition("::")[0]


@dataclass(frozen=True)
class PathNode:
    name: str
    category: Category
    seconds: float
