"""The Recording's bulk data: each table is a frozen set of equally long numpy columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum, IntFlag
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfscope.recording.secrets import mask_name

Column = NDArray[Any]


def column(dtype: Any, default: Any = 0) -> Any:
    """Declare a column. `default` fills it when a source, or an older recording, lacks it."""
    return field(metadata={"dtype": np.dtype(dtype), "default": default})


@dataclass(frozen=True, eq=False)
class Table:
    """Operations shared by all tables."""

    @classmethod
    def of(cls, **columns: Any) -> Self:
        """Build from sequences or arrays. A scalar is repeated, and a missing column takes its default."""
        if unknown := columns.keys() - {spec.name for spec in fields(cls)}:
            raise TypeError(f"{cls.__name__} has no column {sorted(unknown)}")
        length = max((len(v) for v in columns.values() if not isinstance(v, str) and hasattr(v, "__len__")), default=0)
        arrays = {}
        for spec in fields(cls):
            array = np.asarray(columns.get(spec.name, spec.metadata["default"]), dtype=spec.metadata["dtype"])
            arrays[spec.name] = np.full(length, array, dtype=array.dtype) if array.ndim == 0 else array
        return cls(**arrays)

    @classmethod
    def empty(cls) -> Self:
        return cls.of()

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[Any]]) -> Self:
        """Build from tuples in column order; trailing columns may be left out."""
        return cls.of(**dict(zip((spec.name for spec in fields(cls)), zip(*rows, strict=True), strict=False)))

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        if len(tables) <= 1:
            return tables[0] if tables else cls.empty()
        return cls(**{spec.name: np.concatenate([getattr(t, spec.name) for t in tables]) for spec in fields(cls)})

    def columns(self) -> dict[str, Column]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    def as_rows(self) -> Iterator[tuple[Any, ...]]:
        """Tuples of plain values, as `from_rows` takes them."""
        return zip(*(values.tolist() for values in self.columns().values()), strict=True)

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Column | slice) -> Self:
        """The rows chosen by a mask, an index array or a slice."""
        return type(self)(**{name: values[rows] for name, values in self.columns().items()})


class StepKind(IntEnum):
    TRAIN = 0
    EVAL = 1


@dataclass(frozen=True, eq=False)
class Steps(Table):
    """Steps in time order. A row is `count` steps that cannot be told apart (steps_per_execution, a log line)."""

    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    """When the step's own work ended. The step itself lasts until the next one of its pass starts."""
    kind: Column = column(np.uint8, StepKind.TRAIN)
    epoch: Column = column(np.int32)
    """From 1; 0 is unknown."""
    index: Column = column(np.int64)
    """Position in its pass over the data. A row continues the one before if index == previous index + count."""
    count: Column = column(np.int32, 1)
    batch_size: Column = column(np.int32)
    """Examples in one step; 0 is unknown."""

    def settled(self) -> Steps:
        """Apply corrections: a row that does not start after earlier rows replaces them."""
        if len(self) < 2:
            return self
        earliest_later = np.minimum.accumulate(self.start_ns[::-1])[::-1]
        keep = np.append(self.start_ns[:-1] < earliest_later[1:], True)
        return self if keep.all() else self[keep]


class CallFlag(IntFlag):
    TRACED = 1  # Python tracing ran inside the call
    FIRST_RUN = 2  # first execution of this graph, which includes Grappler
    NEW_SHAPE = 4  # an XLA function met argument shapes that it had not seen


@dataclass(frozen=True, eq=False)
class Calls(Table):
    """The training thread's outermost calls into TensorFlow. They never overlap."""

    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    site: Column = column(np.int32)
    """The `id` of a Site note."""
    flags: Column = column(np.uint8)


@dataclass(frozen=True, eq=False)
class Frames(Table):
    """All stacks as one prefix tree. A frame's id is its row; parents come before their children."""

    parent: Column = column(np.int32, -1)
    file: Column = column(object, "")
    line: Column = column(np.int32)
    function: Column = column(object, "")

    def stack(self, frame: int) -> list[int]:
        """Frame ids from the outermost down to `frame`."""
        path = []
        while frame >= 0:
            path.append(frame)
            frame = int(self.parent[frame])
        return path[::-1]


class FrameInterner:
    """Builds a Frames table from stacks, a part at a time. Secrets in their names are masked."""

    def __init__(self) -> None:
        self._ids: dict[tuple[int, str, int, str], int] = {}
        self._fresh: list[tuple[int, str, int, str]] = []

    def intern(self, stack: Iterable[tuple[str, int, str]], parent: int = -1) -> int:
        """The id of the innermost of these (file, line, function) frames, given outermost first."""
        for file, line, function in stack:
            key = (parent, file, line, function)
            if key not in self._ids:
                self._ids[key] = len(self._ids)
                self._fresh.append((parent, mask_name(file), line, mask_name(function)))
            parent = self._ids[key]
        return parent

    def take(self) -> Frames:
        """The rows added since the last call."""
        fresh, self._fresh = self._fresh, []
        return Frames.from_rows(fresh)


@dataclass(frozen=True, eq=False)
class Samples(Table):
    """Stretches during which a thread was seen in one stack. One thread's rows never overlap."""

    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    pid: Column = column(np.int32)
    thread: Column = column(np.uint64)
    """Python's `threading.get_ident()`."""
    frame: Column = column(np.int32)


@dataclass(frozen=True, eq=False)
class Counters(Table):
    """Readings of GPU and OS counters. docs/recordings.md lists the names."""

    time_ns: Column = column(np.int64)
    name: Column = column(object, "")
    device: Column = column(np.int16, -1)
    """The GPU's index, or -1."""
    value: Column = column(np.float64)

    def series(self, name: str, device: int = -1) -> tuple[Column, Column]:
        """One counter's times and values."""
        rows = np.flatnonzero(self.device == device)
        rows = rows[self.name[rows] == name]
        return self.time_ns[rows], self.value[rows]
