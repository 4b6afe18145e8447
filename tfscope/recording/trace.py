"""One profiler trace, whatever format it came in: a table of events, and the labels and lanes that they refer to."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np

from tfscope.recording.nesting import nesting_order
from tfscope.recording.secrets import mask_name, mask_text
from tfscope.recording.tables import Column, Table, column


class Role(IntEnum):
    """What an event stands for, and what its `value` is."""

    OTHER = 0
    """Anything not below, such as a user's own annotation."""
    STEP = 1
    """A step marker. The value is its number."""
    FUNCTION = 2
    """A call of a tf.function, or of a function that JAX has compiled, from Python."""
    SESSION_RUN = 3
    """A Session.run. The value identifies the run."""
    EAGER = 4
    """The dispatch and execution of one eager op, or of a function's graph if the label's type is `function`."""
    EXECUTE = 5
    """The part of an EAGER event after the graph is ready to run."""
    API = 6
    """Other time that Python spends inside TensorFlow."""
    SYNC = 7
    """A wait for the device's results."""
    COMPILE = 8
    """Tracing, graph optimisation or XLA compilation."""
    OP = 9
    """An op on a host thread. The value identifies the graph run that it is part of, or is 0."""
    ASYNC_OP = 10
    """An op from its start to its completion, on no thread. These may overlap on their lane."""
    GET_NEXT = 11
    """A consumer asking an iterator for an element."""
    STAGE = 12
    """A tf.data stage producing one element. The name is its path; the value is its buffer's level, or -1."""
    PRODUCE = 13
    """The background thread of an asynchronous stage working on one element."""
    STAGE_FUNCTION = 14
    """A stage running, or starting, its function. The value identifies the run."""
    LAUNCH = 15
    """A host thread queueing a KERNEL or COPY, which has the same value."""
    KERNEL = 16
    """Work on an accelerator."""
    COPY = 17
    """A copy that an accelerator makes or waits for. The type is `H2D`, `D2H`, `P2P`, or `Other` if not stated."""
    MEMORY = 18
    """A reading of the allocator that the label names. The value is its peak so far, in bytes."""
    PROGRAM = 19
    """One run of an XLA program on an accelerator, around its KERNELs."""


@dataclass(frozen=True, slots=True)
class Cost:
    """What one run of an op does."""

    flops: int | None
    bytes: int
    """Read and written, at the least."""
    bits: int | None = None
    """The width of the numbers that it multiplies."""


@dataclass(frozen=True, slots=True)
class Label:
    """What many events have in common."""

    role: Role
    name: str
    """For an op, and for the kernels that it launched, the op's `scope/name`."""
    type: str = ""
    kernel: str = ""
    members: tuple[str, ...] = ()
    """The `scope/name:Type` of each op that XLA fused into this one."""
    details: Mapping[str, int | str] = field(default_factory=dict)
    """Any of `traced`, `jax`, `xla`, `once`, `eval`, `bytes`, `dataset`, `parallelism`, `buffer_size`, `batch_size`."""
    program: str = ""
    """The XLA program that it is an instruction of, as `name(id)`."""
    cost: Cost | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", mask_name(self.name))  # a user's own annotation can be any text

    @property
    def op(self) -> str:
        """`scope/name:Type`."""
        return f"{self.name}:{self.type}" if self.type else self.name


@dataclass(frozen=True)
class Processor:
    name: str
    """`CPU:0`, `GPU:1`..."""
    kind: Literal["cpu", "gpu", "tpu"]
    memory_bytes: int | None = None
    compute_capability: float | None = None
    vendor: str = ""
    """As the trace states it. Older traces are NVIDIA's, and do not say."""
    cycles_per_s: float | None = None
    """Its clock, times its multiprocessors."""
    flops_per_s: float | None = None
    bytes_per_s: float | None = None
    """With flops_per_s, the peak that the trace states."""


HOST = Processor("CPU:0", "cpu")
GPU_THREAD = re.compile(r"tf_(GPU_Event_Manager|gpu_private)")  # has events only while a GPU works


@dataclass(frozen=True)
class Lane:
    """A host thread or a device's stream. On a thread, events nest."""

    name: str
    processor: int = 0
    """Index into Trace.processors."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", mask_name(self.name))


@dataclass(frozen=True, eq=False)
class Events(Table):
    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    label: Column = column(np.int32)
    lane: Column = column(np.int32)
    value: Column = column(np.int64)
    """See Role."""

    def in_order(self) -> Events:
        """Sorted as a Trace needs them: by lane, then by start, each event before those inside it."""
        by_time = nesting_order(self.start_ns, self.end_ns)
        return self[by_time[np.argsort(self.lane[by_time], kind="stable")]]


@dataclass(frozen=True, eq=False)
class Trace:
    path: str
    start_ns: int
    end_ns: int
    """With start_ns, bounds on every event."""
    events: Events = field(default_factory=Events.empty)
    """As `Events.in_order` sorts them."""
    labels: Sequence[Label] = ()
    lanes: Sequence[Lane] = ()
    processors: Sequence[Processor] = (HOST,)
    """The host first, then every accelerator that the profiler saw, used or not."""
    host: str = ""
    errors: tuple[str, ...] = ()
    """What the profiler said went wrong."""
    used_gpu: bool = False
    """Whether the file itself says that ops were placed on a GPU."""
    errors_known: bool = True
    """False for a format that has no place for them."""
    next_step_ns: int | None = None
    """For a slice of a longer trace: when the next slice's first step begins."""
    is_later_slice: bool = False
    """Whether it is a slice of a longer trace, and not the first."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "errors", tuple(map(mask_text, self.errors)))

    @cached_property
    def model(self) -> frozenset[int]:
        """Checksums of its ops' names, for `same_model`."""
        names = {label.name for label in self.labels if label.role in (Role.OP, Role.KERNEL)}
        return frozenset(zlib.crc32(name.encode(errors="replace")) for name in names)

    def shifted(self, offset_ns: int) -> Trace:
        """The same trace on a clock that reads `offset_ns` more."""
        events = replace(self.events, start_ns=self.events.start_ns + offset_ns, end_ns=self.events.end_ns + offset_ns)
        moved = replace(self, start_ns=self.start_ns + offset_ns, end_ns=self.end_ns + offset_ns, events=events)
        return replace(moved, next_step_ns=self.next_step_ns and self.next_step_ns + offset_ns)

    def rows(self, *roles: Role) -> Column:
        """Indices of the events that have one of these roles, in order."""
        found = self._roles == roles[0].value
        for role in roles[1:]:
            found |= self._roles == role.value
        return np.flatnonzero(found)

    def labelled(self, rows: Column, test: Callable[[Label], object]) -> Column:
        """For each of these events, whether its label passes the test."""
        labels = self.events.label[rows]
        passes = np.bincount(labels, minlength=len(self.labels)) > 0
        used = np.flatnonzero(passes)
        passes[used] = [bool(test(self.labels[label])) for label in used.tolist()]
        return passes[labels]

    def label_of(self, row: int) -> Label:
        return self.labels[self.events.label[row]]

    @cached_property
    def _roles(self) -> Column:
        return np.array([label.role for label in self.labels], np.uint8)[self.events.label]


def same_model(one: frozenset[int], other: frozenset[int]) -> bool:
    """Whether most of the smaller trace's ops are in the other, as evaluation's are in training's."""
    return 2 * len(one & other) >= min(len(one), len(other))
