"""Save the original's variables after its updates, and give them to a patched copy after the same updates.

The patched copy first measures how far its own update is from the original's. Each step then starts from the same
variables in both copies, so a rounding error cannot grow into another trajectory.
"""

from __future__ import annotations

import sys
from typing import Any

from .reference import VARIABLES, ReferenceReader, ReferenceWriter
from .variables import SLOT, WEIGHT, Name, Variables, element_count, value_of

# A model of which fewer snapshots fit on the disk gets none.
_LEAST_SNAPSHOTS = 4
# At first every step gets a snapshot. That may use this share of the disk, and so may the snapshots that are asked for.
_DENSE_SHARE = 1 / 4
# Afterwards the interval doubles each time that this share of the disk, or of the first stretch's count, is used.
_SHARE_AN_INTERVAL = 1 / 16
# Two variables of one name are taken to be the same once their values are this close, relative to their size.
_SAME_VARIABLE = 0.5
# A copy has the original's variables if it was given this share of the weights' elements.
_GIVEN_SHARE = 0.9
# Storing an update in a weight rounds it by this much of the weight.
_STORAGE_ROUNDING = {"float16": 1e-3, "bfloat16": 8e-3}
_FLOAT32_ROUNDING = 1.2e-7


class Schedule:
    """Chooses the steps that get a snapshot, within a limit on the disk. The time that they take is bounded with it."""

    def __init__(self, most_bytes: int, dense_steps: int) -> None:
        self._most_bytes = most_bytes
        self._dense_steps = dense_steps
        self._interval = 1
        self._last_step = 0
        self._share_until_doubling = _DENSE_SHARE
        self._share_for_requests = _DENSE_SHARE

    def fits(self, size_bytes: int, written_bytes: int) -> bool:
        return size_bytes * _LEAST_SNAPSHOTS <= self._most_bytes and written_bytes + size_bytes <= self._most_bytes

    def is_due(self, step: int, size_bytes: int, is_requested: bool) -> bool:
        """Intervals are powers of two, so that a copy which takes several steps in one call meets some of them."""
        share = max(size_bytes / self._most_bytes, _DENSE_SHARE / self._dense_steps)
        if step // self._interval > self._last_step // self._interval:
            self._last_step = step
            self._share_until_doubling -= share
            if self._share_until_doubling <= 0:
                self._interval *= 2
                self._share_until_doubling = _SHARE_AN_INTERVAL
            return True
        if is_requested and self._share_for_requests >= share:
            self._share_for_requests -= share
            return True
        return False


class Saver:
    """The original's side."""

    def __init__(self, variables: Variables, writer: ReferenceWriter, schedule: Schedule) -> None:
        self._variables = variables
        self._writer = writer
        self._schedule = schedule
        self._unwritten: tuple[int, dict[Name, list[Any]]] | None = None

    def training_begins(self) -> None:
        pass

    def step_ends(self, step: int, is_requested: bool) -> dict[str, Any] | None:
        """Return what the snapshot adds to the report, or None if this step gets none."""
        self.flush()
        size_bytes = self._variables.size_bytes()
        if not self._schedule.is_due(step, size_bytes, is_requested):
            return None
        values = {}
        if self._schedule.fits(size_bytes, self._writer.written_bytes):
            values = _values_of(self._variables.living())
        self._unwritten = step, {name: [value] for name, value in values.items()}
        return {}

    def step_begins(self) -> None:
        """Also save what has changed since the update, such as clipped weights. A patch may move that into its step."""
        if self._unwritten is None:
            return
        saved = self._unwritten[1]
        living = {name: each for name, each in self._variables.living().items() if name in saved and name.role != SLOT}
        for name, value in _values_of(living).items():
            if value.tobytes() != saved[name][0].tobytes():
                saved[name].append(value)
        self.flush()

    def flush(self) -> None:
        if self._unwritten is not None:
            step, saved = self._unwritten
            self._unwritten = None
            self._writer.write(step, VARIABLES, {tuple(name): values for name, values in saved.items()})


class Restorer:
    """The patched copy's side."""

    def __init__(self, variables: Variables, reader: ReferenceReader, most_bytes: int) -> None:
        self._variables = variables
        self._reader = reader
        self._most_bytes = most_bytes
        self._starts: dict[Name, Any] = {}
        """The value from which each variable's next update starts."""
        self._matched: set[Name] = set()

    def training_begins(self) -> None:
        if self._variables.size_bytes() * _LEAST_SNAPSHOTS <= self._most_bytes:
            self._starts = _values_of(self._variables.living())

    def step_ends(self, step: int, is_requested: bool) -> dict[str, Any] | None:
        """Return how this copy's updates differ from the original's, or None if the step has no snapshot."""
        record = self._reader.read(step, VARIABLES)
        if record is None:
            return None
        saved = {Name(*name): values for name, values in record.items()}
        living = {name: variable for name, variable in self._variables.living().items() if name in saved}
        moves = []
        given = 0
        for name, own in _values_of(living).items():
            original = min(saved[name], key=lambda value: _distance(value, own))
            apart = _distance(original, own)
            size = _distance(original, 0)
            if name not in self._matched and not apart <= _SAME_VARIABLE * size:
                continue
            self._matched.add(name)
            if name.role != SLOT:
                moves.append(self._move(name, own, original, apart, size))
                self._starts[name] = original
            if apart:
                living[name].assign(original.astype(own.dtype))
            given += element_count(name) * (name.role == WEIGHT)
        weights = sum(element_count(name) for name in saved if name.role == WEIGHT)
        return {"given": given > _GIVEN_SHARE * weights, "moves": moves}

    def _move(self, name: Name, own: Any, original: Any, apart: float, size: float) -> list[Any]:
        """Return the fields of a Move, in `analyzers/compare/observed.py`."""
        start = self._starts.get(name, 0)
        rounding = _STORAGE_ROUNDING.get(own.dtype.name, _FLOAT32_ROUNDING) * size
        distances = [_distance(original, start), _distance(own, start), apart, rounding]
        label = f"{name.label} {list(name.shape)}"
        return [label, name.number, name.role == WEIGHT, element_count(name), *distances]

    def step_begins(self) -> None:
        pass

    def flush(self) -> None:
        pass


def _values_of(variables: dict[Name, Any]) -> dict[Name, Any]:
    values = {}
    for name, variable in variables.items():
        try:
            values[name] = value_of(variable)
        except Exception:  # it has no value yet, or belongs to a graph
            continue
    return values


def _distance(a: Any, b: Any) -> float:
    """Return the Euclidean distance. Elements that are not finite in both count as equal."""
    np = sys.modules["numpy"]
    a = np.asarray(a, "float64")
    b = np.asarray(b, "float64")
    with np.errstate(all="ignore"):
        difference = (a - b).ravel()
        square = float(difference @ difference)
        if not np.isfinite(square):
            difference = np.where(np.isfinite(a) | np.isfinite(b), a - b, 0).ravel()
            square = float(difference @ difference)
    return square**0.5 if np.isfinite(square) else float("inf")
