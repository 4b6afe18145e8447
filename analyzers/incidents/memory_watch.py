"""Follow a live job's memory over its whole run, in bounded space, and say when its growth is an incident."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from tfscope.analyzers.incidents.recent_notes import RecentNotes
from tfscope.analyzers.memory import memory_of, with_time_left
from tfscope.analyzers.memory.evidence import Evidence, Series
from tfscope.recording.health_notes import Census
from tfscope.recording.model_notes import Fit, GraphSize
from tfscope.recording.notes import Gpu, Pipeline, Process, Retrace, Site, SourceLine
from tfscope.recording.tables import Counters, StepKind, Steps
from tfscope.report.health import Memory

ASSESS_EVERY_S = 10.0
# Growth is an incident once it has been followed for this long. With under URGENT_S to go, less will do.
GROWING_S = 45.0
URGENT_GROWING_S = 15.0
URGENT_S = 600.0
KEPT_READINGS = 256
KEPT_EPOCHS = 64
_COUNTERS = {f"memory.{name}_bytes" for name in ("used", "rss", "available", "workers", "reserved", "mapped")}


class MemoryWatch:
    def __init__(self, notes: RecentNotes) -> None:
        self.memory = Memory()
        """The newest assessment."""
        self._notes = notes
        self._training_since_ns = 0
        self._assessed_ns = 0
        self._readings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._epoch_starts: deque[tuple[int, int]] = deque(maxlen=KEPT_EPOCHS)
        self._batch_sizes: list[tuple[int, int]] = []

    @property
    def is_training(self) -> bool:
        return self._training_since_ns > 0

    def saw_training(self, now_ns: int, epoch: int | None) -> None:
        self._training_since_ns = self._training_since_ns or now_ns
        if epoch and not (self._epoch_starts and self._epoch_starts[-1][1] == epoch):
            self._epoch_starts.append((now_ns, epoch))

    def add_steps(self, steps: Steps) -> None:
        """Keep the batch size now and then, evenly over the run."""
        training = steps[steps.kind == StepKind.TRAIN]
        if not len(training):
            return
        time_ns = int(training.start_ns[0])
        kept = self._batch_sizes
        if kept and time_ns - kept[-1][0] < (time_ns - kept[0][0]) / KEPT_READINGS:
            return
        kept.append((time_ns, int(np.median(training.batch_size))))
        if len(kept) > 2 * KEPT_READINGS:
            del kept[1:KEPT_READINGS:2]

    def add(self, counters: Counters) -> None:
        """Keep the memory readings from the first step on, thinning the older ones."""
        if not self.is_training:
            return
        for time_ns, name, _, value in counters.as_rows():
            if name not in _COUNTERS:
                continue
            kept = self._readings[name]
            # The newest reading is always kept, and the one before it only if it is far enough from the rest.
            if len(kept) > 2 and kept[-1][0] - kept[-2][0] < (time_ns - kept[0][0]) / KEPT_READINGS:
                kept.pop()
            kept.append((time_ns, value))
            if len(kept) > 2 * KEPT_READINGS:
                del kept[1:KEPT_READINGS:2]

    def is_due(self, now_ns: int) -> bool:
        return self.is_training and now_ns - self._assessed_ns >= ASSESS_EVERY_S * 1e9

    def assess(self, now_ns: int, steps_per_s: float, exact_epochs: bool, time_left_s: float | None) -> None:
        notes = self._notes.of_kind
        evidence = Evidence(
            counter=self._series,
            start_ns=self._training_since_ns,
            end_ns=now_ns,
            process=(notes(Process) or [Process()])[-1],
            epoch_starts=list(self._epoch_starts),
            censuses=notes(Census),
            pipelines=notes(Pipeline),
            fits=notes(Fit),
            retraces=notes(Retrace),
            graph_sizes=notes(GraphSize),
            gpus=notes(Gpu),
            sites={site.id: site for site in notes(Site)},
            lines={(line.file, line.line): line for line in notes(SourceLine)},
            steps_per_s=steps_per_s,
            exact_epochs=exact_epochs,
            batch_sizes=self._batch_sizes,
        )
        self.memory = with_time_left(memory_of(evidence), time_left_s)
        self._assessed_ns = now_ns

    def is_incident(self, epoch: int | None) -> bool:
        """Return whether the newest assessment is sure enough that memory will run out."""
        memory = self.memory
        if not memory.runs_out or memory.cause is None:
            return False
        followed_s = (self._assessed_ns - self._training_since_ns) / 1e9
        if (memory.full_in_s or np.inf) < URGENT_S:
            return followed_s >= URGENT_GROWING_S
        may_be_cache_filling = epoch == 1 and not memory.cause.where.line
        return followed_s >= GROWING_S and not may_be_cache_filling

    def _series(self, name: str) -> Series:
        readings = self._readings.get(name, [])
        return np.array([time_ns for time_ns, _ in readings], np.int64), np.array([value for _, value in readings])
