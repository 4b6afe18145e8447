"""What is known of a job's memory. A Workload gives it, and so does a recorder as it goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfscope.recording.health_notes import Census
from tfscope.recording.model_notes import Fit, GraphSize
from tfscope.recording.notes import Gpu, Pipeline, Process, Retrace, Site, SourceLine
from tfscope.recording.tables import Column
from tfscope.report.findings import Where

Series = tuple[Column, Column]
"""Times and values."""
FEWEST_READ_EPOCHS = 10


@dataclass(frozen=True)
class Evidence:
    counter: Callable[[str], Series]
    start_ns: int
    end_ns: int
    """With `start_ns`, the time in which it trained."""
    process: Process = field(default_factory=Process)
    epoch_starts: Sequence[tuple[int, int]] = ()
    """Times, and the numbers of the epochs."""
    censuses: Sequence[Census] = ()
    pipelines: Sequence[Pipeline] = ()
    fits: Sequence[Fit] = ()
    retraces: Sequence[Retrace] = ()
    graph_sizes: Sequence[GraphSize] = ()
    gpus: Sequence[Gpu] = ()
    sites: Mapping[int, Site] = field(default_factory=dict)
    lines: Mapping[tuple[str, int], SourceLine] = field(default_factory=dict)
    steps_per_s: float = 0.0
    exact_epochs: bool = True
    """False if their starts were seen only at the next reading."""
    batch_sizes: Sequence[tuple[int, int]] = ()
    """Times of training steps, and their batch sizes where those are known."""
    epoch_steps: Sequence[int] = ()
    """The steps of each epoch in `epoch_starts`, where they were counted."""
    took_steps: bool = True
    job_ended: bool = False

    def series(self, name: str) -> Series:
        times_ns, values = self.counter(name)
        inside = (times_ns >= self.start_ns) & (times_ns <= self.end_ns)
        return times_ns[inside], values[inside]

    @property
    def used(self) -> Series:
        """Older recordings have only the resident size, which counts mapped files too."""
        return self.series("memory.used_bytes" if len(self.counter("memory.used_bytes")[0]) else "memory.rss_bytes")

    def counted(self, field: str) -> Series:
        known = [each for each in self.censuses if getattr(each, field) is not None]
        return np.array([each.time_ns for each in known], np.int64), np.array(
            [getattr(each, field) for each in known], float
        )

    def epoch_s(self, since_ns: int) -> float | None:
        starts = [each for each in self.epoch_starts if each[0] >= since_ns]
        starts = starts if len(starts) > 1 else list(self.epoch_starts[-2:])
        epochs = starts[-1][1] - starts[0][1] if starts else 0
        return (
            (starts[-1][0] - starts[0][0]) / 1e9 / epochs
            if epochs >= (1 if self.exact_epochs else FEWEST_READ_EPOCHS)
            else None
        )

    def where(self, file: str | None, line: int | None, stage: str | None = None) -> Where:
        source = self.lines.get((file or "", line or 0))
        return Where(file, line, source.function if source else None, stage=stage)


def resident(counter: Callable[[str], Series]) -> Series:
    """As `top` shows it, but with the pages that workers share counted once, where the recording tells those apart."""
    (times_ns, used), (mapped_ns, mapped) = counter("memory.used_bytes"), counter("memory.mapped_bytes")
    if not len(used):
        return counter("memory.rss_bytes")
    return times_ns, used + (np.interp(times_ns, mapped_ns, mapped) if len(mapped) else 0)
