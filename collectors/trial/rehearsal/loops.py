"""Shorten a hand-written loop once it shows itself to be a pass over data.

`tfscope/tune/loops.py` chooses the loops that may be one, and has each of them call the built-in that is defined here.
"""

from __future__ import annotations

import builtins
import sys
from typing import Any, Iterator

from ...probe import arguments
from ...probe.call_places import users_frames
from ...probe.runtime import is_eager
from ..source_lines import is_in_loop
from .datasets import shortened
from .progress import BATCHES, Progress
from .stages import INFINITE, cardinality, is_dataset

BUILTIN = "__tfscope_pass__"
# A batch may train several networks, and a critic several times. A loop that takes more steps an item is an outer one.
_MOST_STEPS_A_BATCH = 8
# Gradients may be accumulated over this many batches before an update. A loop that goes on longer does not train.
_MOST_BATCHES_A_STEP = 64
# A hand-written step is often eager and slow. After this many epochs, only one in this many has more than one batch.
_FULL_EPOCHS = 8


class Loops:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

        def begin(items: Any, is_index: bool) -> Any:
            return self._begin(items, is_index)

        begin.autograph_info__ = None  # type: ignore[attr-defined]  # or AutoGraph would convert it
        setattr(builtins, BUILTIN, begin)

    def _begin(self, items: Any, is_index: bool) -> Any:
        """`is_index` says whether the loop's body selects data by its variable."""
        if "tensorflow" in sys.modules and not is_eager():
            return items
        # A loop that runs only once is the job's whole course, and not one of its passes.
        if not any(is_in_loop(frame.f_code.co_filename, frame.f_lineno) for frame in users_frames()):
            return items
        if not is_dataset(items):
            return self._over_items(items, is_index)
        if cardinality(items) == INFINITE:
            return items
        return self._over_dataset(items)

    def _over_dataset(self, dataset: Any) -> Iterator[Any]:
        progress = self._progress
        first_step = progress.step
        epochs = progress.epochs
        twin, kept = shortened(dataset)
        progress.note_cut(kind="loop", how=f"{kept} elements")
        yield from twin
        if progress.step > first_step and progress.epochs == epochs:
            progress.epoch_ends()

    def _over_items(self, items: Any, is_index: bool) -> Iterator[Any]:
        progress = self._progress
        first_step = progress.step
        epochs = progress.epochs
        iterator = iter(items)
        count = 0
        wanted = _batches_in(epochs)
        takes_last = wanted > 1 and _has_last(items)
        is_pass = False
        for item in iterator:
            yield item
            count += 1
            steps = progress.step - first_step
            if not steps and count < _MOST_BATCHES_A_STEP:
                continue
            is_pass = 0 < steps <= _MOST_STEPS_A_BATCH * count and progress.epochs == epochs
            is_pass = is_pass and (is_index or _holds_array(item))
            if not is_pass or count + takes_last >= wanted:
                break
        if not is_pass:
            yield from iterator
            return
        progress.note_cut(kind="loop", how=type(items).__name__, step=first_step)
        if takes_last and len(items) > count:  # the last batch may be smaller, or be treated otherwise
            yield items[-1]
        progress.epoch_ends()


def _batches_in(epoch: int) -> int:
    return BATCHES if epoch < _FULL_EPOCHS or epoch % _FULL_EPOCHS == 0 else 1


def _has_last(items: Any) -> bool:
    return type(items) in (range, list, tuple) or type(items).__name__ == "ndarray"


def _holds_array(item: Any) -> bool:
    return any(len(getattr(each, "shape", ())) for each in arguments.leaves(item))
