"""The daemon's thread for one job. Whatever goes wrong with it, other jobs are not held up."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfscope.collectors.probe.cgroup import read_text
from tfscope.collectors.process.discovery import Job
from tfscope.daemon.config import Config
from tfscope.daemon.epochs import EpochLog
from tfscope.daemon.retention import Cut
from tfscope.live.attachment import Attachment, Settings
from tfscope.live.continuation import try_write_lock
from tfscope.live.naming import job_name
from tfscope.live.session import launchers_recording
from tfscope.live.watch import RecordingDeleted
from tfscope.recording.health_notes import Incident, Status
from tfscope.recording.losses import Gap
from tfscope.storage import manifest, status
from tfscope.storage.status import listing_fields

log = logging.getLogger(__name__)
POLL_S, COUNTERS_EVERY_S = 1.0, 5.0
# How the CPU budget is split between stacks and reading loop counters, and what one such reading costs.
STACK_SHARE, READING_CPU_S = 0.6, 0.055
TRACE_BUDGET, TRACE_SPACING_S = 0.002, 30.0
# How long `attach` has to pick up a recording that was lent to it.
LEND_S = 3.0
# How long another recorder has to say how the job ended.
ENDING_WAIT_S = 8.0
# How long after starting a job `tfscope run` may take to open its recording.
LAUNCHER_START_S = 120.0
FIRST_RETRY_S, LAST_RETRY_S = 2.0, 60.0


def recording_name(job: Job) -> str:
    """The same for one process across restarts of the daemon, and never the same for another with its pid."""
    boot = read_text("/proc/sys/kernel/random/boot_id")[:8]
    return f"{job_name(job.command)}-{job.pid}-{boot}{job.start_ticks:x}"


def is_recording_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+-\d+-[0-9a-f]+", name))


def settings_for(config: Config, inject: bool) -> Settings:
    return Settings(
        passive=not inject,
        trace=config.trace,
        device_trace=config.trace_devices,
        stack_budget=STACK_SHARE * config.cpu_budget,
        burst_s=0.5,
        counters_every_s=COUNTERS_EVERY_S,
        position_every_s=max(READING_CPU_S / ((1 - STACK_SHARE) * config.cpu_budget), POLL_S),
        trace_budget=TRACE_BUDGET,
        trace_spacing_s=TRACE_SPACING_S,
    )


class Tracker(threading.Thread):
    def __init__(
        self,
        job: Job,
        recording: Path,
        settings: Settings,
        on_event: Callable[[Tracker, Incident], None] = lambda *_: None,
    ) -> None:
        """`on_event` is called for every incident in the job's status, whoever records it, and maybe more than once."""
        super().__init__(name=f"job {job.pid}", daemon=True)
        self.job, self.recording = job, recording
        self.epochs = EpochLog()
        self.mode = "starting"
        self.problem: str | None = None
        self.health = Status()
        self._settings, self._on_event = settings, on_event
        self._launchers: Path | None = None
        self._cuts: list[Cut] = []
        self._lent_until = 0.0
        self._stopping = self._deleted = False
        self._began_ns = time.time_ns()
        self._interrupt = threading.Event()

    @property
    def source(self) -> Path:
        return self._launchers or self.recording

    def status(self) -> dict[str, Any]:
        return {
            "pid": self.job.pid,
            "recording": str(self.source),
            "command": list(self.job.command),
            "mode": self.mode,
            **listing_fields(self.health),
            "problem": self.problem,
        }

    def lend(self) -> Path | None:
        """Release the write lock so that `attach` can take over the recording, and return the recording.

        Returns None if there is no recording to continue, or if it is lent already.
        """
        if self.mode not in ("passive", "probe"):
            return None
        self._lent_until = float("inf")
        self._interrupt.set()
        return self.recording

    def cut(self, cuts: list[Cut]) -> None:
        """Thin the recording as soon as possible. These replace any cuts not yet made."""
        self._cuts = cuts
        self._interrupt.set()

    def stop(self) -> None:
        self._stopping = True
        self._interrupt.set()

    def run(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._stopping and self.job.running:
            try:
                wait_s, retry_s = self._record_if_free(), FIRST_RETRY_S
            except Exception as error:  # a full disk, most likely
                log.warning("job %d: %r", self.job.pid, error, exc_info=not isinstance(error, OSError))
                self.mode, self.problem = "failing", str(error)
                wait_s, retry_s = retry_s, min(retry_s * 2, LAST_RETRY_S)
            self._update_health(status.of_process(self.source, self.job.pid))
            self._interrupt.wait(wait_s)
        deadline = time.monotonic() + ENDING_WAIT_S
        while not (self._stopping or self.health.ended) and time.monotonic() < deadline:
            self._update_health(status.of_process(self.source, self.job.pid))
            time.sleep(0.2)

    def _update_health(self, health: Status | None) -> None:
        known = self.health.incidents
        self.health = health or self.health
        for incident in self.health.incidents:
            if incident not in known:
                self._on_event(self, incident)

    def _record_if_free(self) -> float:
        """Record until interrupted, unless someone else is doing it. Returns how long to wait before the next."""
        self._interrupt.clear()
        if self._stopping:
            return 0.0
        launchers = launchers_recording(self.job)
        if not self.job.running:
            return 0.0
        self._launchers = launchers
        if launchers:
            self.mode, self.problem = "run", None
            return COUNTERS_EVERY_S
        self._lent_until = min(self._lent_until, time.monotonic() + LEND_S)
        manifest.create(self.recording, list(self.job.command))
        lock = try_write_lock(self.recording) if time.monotonic() >= self._lent_until else None
        if lock is None:
            self.mode = "attached"
            return POLL_S / 2
        with lock:
            cuts, self._cuts = self._cuts, []
            for cut in cuts:
                cut.apply()
            self._record(Attachment(self.job, self.recording, self._settings))
        return 0.0

    def _record(self, attachment: Attachment) -> None:
        try:
            if self._deleted:
                attachment.writer.note(Gap(self._began_ns, time.time_ns(), "recording_deleted"))
                self._deleted, self._began_ns = False, time.time_ns()
            while attachment.poll():
                self._summarise_epochs(attachment)
                self._update_health(attachment.status)
                self.mode = "probe" if attachment.probed else "passive"
                self.problem = attachment.writer.error or attachment.fallback
                attachment.writer.error = None  # so that the status clears once there is room again
                if self._interrupt.wait(POLL_S) or self._launcher_has_begun_recording():
                    break
        except RecordingDeleted:
            self._deleted = True  # the next attempt creates a new recording
        finally:
            try:
                attachment.writer.note(*self.epochs.close(time.time_ns()))
            finally:
                attachment.close()
                self._update_health(attachment.status)

    def _launcher_has_begun_recording(self) -> bool:
        """`tfscope run` starts its job before it opens the recording, so the daemon can find the job first."""
        is_young = time.time_ns() - self.job.started_ns < LAUNCHER_START_S * 1e9
        return is_young and launchers_recording(self.job) is not None

    def _summarise_epochs(self, attachment: Attachment) -> None:
        if attachment.probed:
            attachment.writer.note(*self.epochs.add_steps(attachment.steps))
        else:
            attachment.writer.note(*self.epochs.add_positions(attachment.positions))
