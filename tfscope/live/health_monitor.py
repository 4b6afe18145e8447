"""Pass what is recorded to an incident detector, and store its incidents and the job's status."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tfscope.analyzers.incidents.detector import IncidentDetector
from tfscope.recording.health_notes import Incident
from tfscope.recording.notes import Ended, Notice
from tfscope.recording.tables import Table
from tfscope.storage import status, store

UPDATE_EVERY_S = 2.5


class HealthMonitor:
    def __init__(self, writer: store.Writer, job_age_s: float) -> None:
        self.detector = IncidentDetector(status.read(writer.directory), job_age_s)
        self._writer = writer
        self._update_due = 0.0
        self._has_failed = False
        writer.on_note = partial(self._guarded, self.detector.add)

    def append(self, table: Table) -> None:
        """Write a table to the recording, and show it to the detector."""
        self._writer.append(table)
        if len(table):
            self._guarded(self.detector.add, table)

    def poll(self) -> None:
        if time.monotonic() >= self._update_due:
            self._update_due = time.monotonic() + UPDATE_EVERY_S
            self._store(self._guarded(self.detector.update, time.time_ns()))

    def end(self, ended: Ended) -> None:
        self._guarded(self.detector.add, ended)
        self._store(self._guarded(self.detector.end, ended.time_ns))

    def _store(self, incidents: list[Incident] | None) -> None:
        self._writer.note(*incidents or ())
        self._guarded(partial(status.write, self._writer.directory), self.detector.status)

    def _guarded(self, action: Callable[[Any], Any], argument: Any) -> Any:
        """Call `action`. A fault switches the detector off for good, so that it cannot cost the recording."""
        if self._has_failed:
            return None
        try:
            return action(argument)
        except Exception as error:
            self._has_failed = True
            self._writer.note(Notice(f"Incidents were no longer looked for, after a fault: {error!r}."))
            return None
