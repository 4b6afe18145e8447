"""Find the size of each batch of a Keras loop, for when the step function is given an iterator and not the batch."""

from __future__ import annotations

from collections import deque
from types import FrameType
from typing import Any

from . import arguments, datasets
from .objects import fields, is_a, whole_number
from .variables import variables

# More batches than this are never made ahead of their steps, even by one long execution.
MAX_WAITING = 4096


class BatchSizes:
    """The batches of one `fit`, `evaluate` or `predict`, whose frame is `loop`. A size of 0 is unknown."""

    def __init__(self, loop: FrameType) -> None:
        iterator, handler, x = variables(loop, ("epoch_iterator", "data_handler", "x"))
        adapter = fields(iterator).get("data_adapter", fields(handler).get("_adapter"))
        self.adapter_id = id(adapter)
        self._batching = datasets.batching_of(x) if is_a(x, "DatasetV2") else _batching_of_arrays(adapter, loop)
        self._waiting: deque[int] = deque(maxlen=MAX_WAITING)
        self._taken = 0
        self._is_generator = not (is_a(x, "Sequence") or is_a(x, "PyDataset"))

    def made(self, batch: Any) -> None:
        """A Sequence or a generator has made a batch, on any thread. Each may have a size of its own."""
        self._waiting.append(arguments.batch_size(arguments.shapes(batch)))

    def epoch_begins(self) -> None:
        """A Sequence starts again, without the batches that were made ahead. A generator goes on with them."""
        if not self._is_generator:
            self._waiting.clear()

    def take(self, steps: int) -> int:
        """Return the mean size of the batches of the next steps."""
        size, batches, last_size = self._batching
        before = self._taken
        self._taken += steps
        if self._waiting:
            sizes = [self._waiting.popleft() for _ in range(min(steps, len(self._waiting)))]
            return round(sum(sizes) / len(sizes)) if all(sizes) else 0
        if not batches:
            return size
        last_batches = self._taken // batches - before // batches
        return round(size - (size - last_size) * last_batches / steps)


def _batching_of_arrays(adapter: Any, loop: FrameType) -> datasets.Batching:
    if adapter is None:  # the loops for graph mode have none
        return datasets.Batching(whole_number(variables(loop, ("batch_size",))[0]) or 0)
    known = fields(adapter)
    size, batches, rest = (
        whole_number(known.get(name)) or 0 for name in ("_batch_size", "_size", "_partial_batch_size")
    )
    return datasets.Batching(size, batches, rest or size)
