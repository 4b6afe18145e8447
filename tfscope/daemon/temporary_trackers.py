"""For `top`: watch the jobs that nothing else records, passively, into a directory that is thrown away."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfscope.collectors.process.discovery import Finder, Job
from tfscope.daemon.config import Config
from tfscope.daemon.tracker import Tracker, recording_name, settings_for
from tfscope.live.job_listing import describe_jobs
from tfscope.storage.status import listing_fields

# Someone is looking, so counters are read more often than the daemon reads them.
COUNTERS_EVERY_S, POSITION_EVERY_S = 1.0, 4.0


class TemporaryTrackers:
    def __init__(self, all_users: bool = False) -> None:
        self._finder = Finder(all_users=all_users)
        self._trackers: dict[Job, Tracker] = {}
        self._directory = tempfile.TemporaryDirectory(prefix="tfscope-top-", ignore_cleanup_errors=True)
        usual = settings_for(Config(), inject=False)
        self._settings = replace(usual, counters_every_s=COUNTERS_EVERY_S, position_every_s=POSITION_EVERY_S)

    def jobs(self) -> list[dict[str, Any]]:
        jobs = self._finder.jobs()
        rows = describe_jobs(jobs)
        for job, row in zip(jobs, rows, strict=True):
            if not row["recording"]:
                if job not in self._trackers:
                    self._trackers[job] = Tracker(job, Path(self._directory.name, recording_name(job)), self._settings)
                    self._trackers[job].start()
                row |= listing_fields(self._trackers[job].health)
        return rows

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.stop()
        for tracker in self._trackers.values():
            tracker.join()
        self._directory.cleanup()
