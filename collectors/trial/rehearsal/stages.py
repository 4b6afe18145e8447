"""Remember the call that made each stage of a pipeline, so that it can be made again on a shorter source."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from ..wrapping import argument

INFINITE = -1
BATCHING = ("batch", "padded_batch", "ragged_batch")
# These give a known number of elements for each that they take. Any other stage counts as a source.
METHODS = (*BATCHING, "map", "cache", "shuffle", "repeat", "with_options", "enumerate")


class Stage(NamedTuple):
    method: str
    function: Any
    upstream: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def made_on(self, upstream: Any) -> Any:
        return self.function(upstream, *self.args, **self.kwargs)

    @property
    def batch_size(self) -> int:
        """How many elements it takes for each that it gives."""
        if self.method not in BATCHING:
            return 1
        return int(argument(self.args, self.kwargs, 0, "batch_size"))

    @property
    def drops_remainder(self) -> bool:
        position = 3 if self.method == "padded_batch" else 1
        return self.method in BATCHING and bool(argument(self.args, self.kwargs, position, "drop_remainder"))

    @property
    def repeats_for_ever(self) -> bool:
        return self.method == "repeat" and argument(self.args, self.kwargs, 0, "count") in (None, INFINITE)


def notes_on(dataset: Any) -> dict[Any, Any]:
    """Return a dictionary that lives as long as the dataset does."""
    return vars(dataset).setdefault("_tfscope_notes", {})


def stage_of(dataset: Any) -> Stage | None:
    return notes_on(dataset).get("stage")


def is_dataset(value: Any) -> bool:
    module = sys.modules.get("tensorflow.python.data.ops.dataset_ops")
    return module is not None and isinstance(value, module.DatasetV2)


def cardinality(dataset: Any) -> int:
    """It is negative if the dataset is infinite, or of unknown length."""
    notes = notes_on(dataset)
    if "cardinality" not in notes:
        notes["cardinality"] = int(dataset.cardinality())
    return notes["cardinality"]
