"""The line that a notebook shows while a cell is recorded: the step rate, and the verdict so far."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from pathlib import Path

from tfscope.recording import Recording
from tfscope.recording.health_notes import Status
from tfscope.recording.tables import StepKind, Steps
from tfscope.report.text import duration

# Working out the verdict may take this share of one core.
VERDICT_CPU_SHARE = 0.02
# The first verdict comes after this much training, and later ones are at least this far apart.
MIN_VERDICT_INTERVAL_S = 3.0
# The rate is that of the steps in this much time.
RATE_SPAN_NS = 3 * 10**9


class StatusLine:
    def __init__(self, recording: Path) -> None:
        self._recording = recording
        self._read_recording: Callable[[], Recording] | None = None
        self._recent_steps = Steps.empty()
        self._verdict = ""
        self._verdict_due = math.inf

    def update(self, new_steps: Steps, status: Status) -> str:
        """Take the steps since the last call, and return the line's text."""
        self._add_training_steps(new_steps[new_steps.kind == StepKind.TRAIN])
        if time.monotonic() >= self._verdict_due:
            self._update_verdict()
        if len(self._recent_steps) < 2:
            return "waiting for training steps"

        parts = []
        if epoch := self._recent_steps.epoch[-1]:
            parts.append(f"epoch {epoch}")
        if status.state == "stuck":
            parts.append(f"stuck in {status.stalled_in}" if status.stalled_in else "stuck")
        else:
            parts.append(self._rate())
        if status.eta_s:
            parts.append(f"{duration(status.eta_s)} left")
        if self._verdict:
            parts.append(self._verdict)
        return " · ".join(parts)

    def _add_training_steps(self, new_steps: Steps) -> None:
        if not len(new_steps):
            return
        if not len(self._recent_steps):
            self._verdict_due = time.monotonic() + MIN_VERDICT_INTERVAL_S
        earlier = self._recent_steps[self._recent_steps.start_ns < new_steps.start_ns[0]]
        steps = Steps.concat([earlier, new_steps])
        first_in_span = int(steps.start_ns.searchsorted(steps.start_ns[-1] - RATE_SPAN_NS))
        self._recent_steps = steps[max(first_in_span - 1, 0) :]

    def _rate(self) -> str:
        steps = self._recent_steps
        rate = steps.count[:-1].sum() * 1e9 / max(steps.start_ns[-1] - steps.start_ns[0], 1)
        return f"{rate:,.0f} steps/s" if rate >= 100 else f"{rate:.1f} steps/s"

    def _update_verdict(self) -> None:
        from tfscope.analyzers.job.analysis import analyze
        from tfscope.storage.rereading import Rereader

        began_s = time.process_time()
        if self._read_recording is None:
            self._read_recording = Rereader(self._recording)
        verdict = analyze(self._read_recording()).verdict
        self._verdict = "" if verdict.category in (None, "unattributed", "profiler") else verdict.summary
        wait_s = (time.process_time() - began_s) / VERDICT_CPU_SHARE
        self._verdict_due = time.monotonic() + max(wait_s, MIN_VERDICT_INTERVAL_S)
