"""Count the steps in each execution: one call of Keras's step function, which `steps_per_execution` makes several.

The callbacks' indices do not give the count. Before Keras 3.11 an execution ends with the index that it began with, and
since then with the index that it would reach if the data never ran out.
"""

from __future__ import annotations

from types import FrameType
from typing import Any

from . import settings
from .objects import fields, whole_number
from .variables import variables


class Executions:
    """The executions of one `fit`, `evaluate` or `predict`, whose frame is `loop`."""

    def __init__(self, callbacks: Any, loop: FrameType) -> None:
        self.full_steps = settings.steps_per_execution(settings.model_of(callbacks))
        self.stops_at = _stops_at(loop)
        """The number of steps at which an epoch's last execution is cut short, if that is known."""
        self._updates: int | None = None
        """The optimizer's count as the epoch began, plus the steps that have been counted since."""

    def epoch_begins(self, callbacks: Any) -> None:
        if self.full_steps > 1:
            self._updates = _updates(callbacks)

    def ended(self, first: int, last: int) -> int:
        """Return the steps of an execution that the callbacks heard begin and end with these indices."""
        steps = last - first + 1 if last > first else self.full_steps
        if self.stops_at is not None:
            steps = max(min(steps, self.stops_at - first), 1)
        if self._updates is not None:
            self._updates += steps
        return steps

    def correction(self, callbacks: Any, unfinished: bool = False) -> int:
        """Return how many more steps the optimizer has taken than were counted, and go on from its count.

        Only the optimizer knows how far an execution got before the data ran out. A difference of a whole execution or
        more means that it does not count steps, as in a model that updates twice in each, and gives 0.

        `unfinished` says that the last execution never ended. Older Keras 3 lets it fail part of the way through, by
        which time the optimizer has also counted the step that found no data.
        """
        if self._updates is None:
            return 0
        counted = self._updates
        self._updates = _updates(callbacks)
        difference = (self._updates or 0) - counted
        if unfinished and difference > 0:
            difference -= 1
        return difference if abs(difference) < self.full_steps else 0


def _stops_at(loop: FrameType) -> int | None:
    """Keras 2 stops at `steps_per_epoch`. Keras 3 runs past it, and stops only where the data ends."""
    iterator, handler = map(fields, variables(loop, ("epoch_iterator", "data_handler")))
    if whole_number(iterator.get("steps_per_epoch")):
        return None
    return whole_number(iterator.get("_num_batches")) or whole_number(handler.get("_inferred_steps")) or None


def _updates(callbacks: Any) -> int | None:
    optimizer = fields(settings.optimizer_of(settings.model_of(callbacks)))
    return settings.number(optimizer.get("_iterations", optimizer.get("iterations")))
