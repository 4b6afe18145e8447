"""Compare a job's recent speed with its usual speed."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from tfscope.analyzers.progress import thresholds

# The usual speed is the median of the last few ordinary spans, and needs at least this many.
MIN_USUAL_SPANS = 3
KEPT_SPANS = 30


class Unit(StrEnum):
    """What a job's speed is measured in. The values are the keys of a stored status's `usual_s`."""

    STEP = "step"
    EPOCH = "epoch"
    MODEL_SECOND = "model"
    """A second seen inside the model's call. It stands in for steps that cannot be counted."""


class TrainingSpan(NamedTuple):
    """A stretch of training. It holds no validation and no end of an epoch, unless its unit is the epoch."""

    start_ns: int
    end_ns: int
    units_done: float

    @property
    def unit_s(self) -> float:
        """The seconds that one unit took."""
        return (self.end_ns - self.start_ns) / 1e9 / self.units_done


class SpeedHistory:
    """The recent spans of one model's training, in one unit."""

    def __init__(self, usual_s: float | None = None) -> None:
        self._best_s = usual_s
        self._ordinary: deque[TrainingSpan] = deque(maxlen=KEPT_SPANS)
        self._recovering: deque[TrainingSpan] = deque(maxlen=KEPT_SPANS)
        self.slow: deque[TrainingSpan] = deque(maxlen=KEPT_SPANS)
        """The newest spans, for as long as all of them have been slow."""
        self.latest: deque[TrainingSpan] = deque(maxlen=thresholds.SLOWED_SPANS)

    def add(self, span: TrainingSpan) -> None:
        factor = span.unit_s / (self.usual_s or span.unit_s)
        self.latest.append(span)
        if factor < thresholds.RECOVERED_FACTOR:
            self._recovering.append(span)
        else:
            self._recovering.clear()

        if factor >= thresholds.SLOW_SPAN_FACTOR:
            self.slow.append(span)
            return
        self.slow.clear()
        self._ordinary.append(span)
        if len(self._ordinary) == KEPT_SPANS:
            self._best_s = self.usual_s

    def forget_slow_spans(self) -> None:
        """Start counting slow spans again, after a stretch that says nothing about the job's speed."""
        self.slow.clear()

    @property
    def usual_s(self) -> float | None:
        """The best time for a unit that the job has kept up, so that a gradual slowdown never becomes the usual."""
        if len(self._ordinary) < MIN_USUAL_SPANS:
            return self._best_s
        lately_s = _median_unit_s(self._ordinary)
        return min(lately_s, self._best_s or lately_s)

    @property
    def current_s(self) -> float | None:
        """The time that a unit takes now."""
        return _median_unit_s(self.latest) if self.latest else None

    @property
    def slowdown(self) -> float | None:
        """The current time for a unit over the usual one, if it is large enough and has lasted long enough."""
        recent = list(self.slow)
        while _lasted(recent[1:], thresholds.SLOWED_SPANS, thresholds.SLOWED_S):
            del recent[0]
        if not self.usual_s or not _lasted(recent, thresholds.SLOWED_SPANS, thresholds.SLOWED_S):
            return None
        factor = _median_unit_s(recent) / self.usual_s
        return factor if factor >= thresholds.SLOWED_FACTOR else None

    @property
    def may_be_recovering(self) -> bool:
        """Whether the newest span was at the usual speed."""
        return bool(self._recovering)

    @property
    def is_back_to_usual(self) -> bool:
        return _lasted(self._recovering, thresholds.RECOVERED_SPANS, thresholds.RECOVERED_S)


def _median_unit_s(spans: Sequence[TrainingSpan]) -> float:
    return median(span.unit_s for span in spans)


def _lasted(spans: Sequence[TrainingSpan], count: int, seconds: float) -> bool:
    return len(spans) >= count and spans[-1].end_ns - spans[0].start_ns >= seconds * 1e9
