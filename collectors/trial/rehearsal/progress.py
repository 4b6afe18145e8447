"""Note how a rehearsal's passes were cut, where its epochs end, and how many rows it predicts."""

from __future__ import annotations

from typing import Any

from ...probe import arguments
from ..results import Results
from ..steps import CALLBACKS
from ..wrapping import TRAINERS, Imports, after, before

BATCHES = 2
"""The length of a shortened pass. The second batch shows what the first has left behind."""


class Progress:
    def __init__(self, imports: Imports, results: Results) -> None:
        self._results = results
        self._series: dict[str, list[Any]] = {}
        self._predicting = 0
        self.epochs = 0
        self.stopped_early = False
        """Whether a callback has ended a fit."""
        imports.wrap(CALLBACKS, "CallbackList.on_epoch_end", after(self.epoch_ends))
        imports.wrap(CALLBACKS, "CallbackList.on_train_end", before(self._fit_ends))
        for method in ("predict", "predict_on_batch"):
            imports.wrap(TRAINERS, f"*.{method}", self._prediction)

    @property
    def step(self) -> int:
        return self._results.step

    def take(self) -> dict[str, list[Any]]:
        """Return what has been noted since the last call."""
        series = self._series
        self._series = {}
        return series

    def note_cut(self, **fields: Any) -> None:
        """The fields are those of a Cut, in `analyzers/compare/rehearsal.py`."""
        self._series.setdefault("cuts", []).append({"step": self.step, **fields})

    def epoch_ends(self, *_: Any, **__: Any) -> None:
        self.epochs += 1
        self._series.setdefault("epoch_ends", []).append(self.step)

    def _fit_ends(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self.stopped_early |= bool(getattr(callbacks.model, "stop_training", False))

    def _prediction(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._predicting += 1
        try:
            result = original(*args, **kwargs)
        finally:
            self._predicting -= 1
        shapes = [each.shape for each in arguments.leaves(result) if len(getattr(each, "shape", ()))]
        if shapes and not self._predicting:
            self._series.setdefault("predicted_rows", []).append((self.step, int(shapes[0][0] or 0)))
        return result
