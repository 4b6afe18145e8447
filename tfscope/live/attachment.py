"""Record a job that is already running: with the probe if it can be loaded, and from outside if not."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tfscope.collectors.mailbox import Mailbox
from tfscope.collectors.process import system
from tfscope.collectors.process.discovery import Job
from tfscope.collectors.process.loop_counters import LoopCounters, StepCounter
from tfscope.collectors.process.permission import may_read, owner_of, why_denied
from tfscope.live.continuation import ContinuingWriter
from tfscope.live.rate_limit import RateLimiter
from tfscope.live.watch import Watch
from tfscope.recording.health_notes import Status
from tfscope.recording.live_notes import Position, Probed
from tfscope.recording.notes import Notice, StepSource
from tfscope.recording.tables import Steps

# A probe that has not answered after this long is waiting for the main thread to leave C code.
ANSWER_S = 2.0
# The loader expires then. Until it does, a job that wakes up still gets the probe.
LOADER_LIFE_S = 600.0
# With the probe in, frames are read only to look for signs of life, once it has been this long without a step.
PROBE_SILENCE_S = 1.5
# When a reading gave no rate, or an incident is suspected, the next comes this soon.
EARLY_READING_S = 1.5
UNDERCOUNT = "Steps were counted between readings of the job's frames, so those at each end of a pass are missing."
NO_ANSWER = (
    "the job did not load the probe: its main thread ran no Python meanwhile, or another tfscope is attached to it"
)


@dataclass(frozen=True)
class Settings:
    """The defaults suit a person who is watching for a short while."""

    passive: bool = False
    trace: bool = True
    device_trace: bool | None = None
    stack_budget: float = 0.05
    burst_s: float = 10.0
    counters_every_s: float = 0.5
    position_every_s: float = 0.7
    trace_budget: float = 0.02
    trace_spacing_s: float = 0.5
    loader_life_s: float = LOADER_LIFE_S


class Attachment:
    """Call `poll` about twice a second while it returns True, then `close`. It shows nothing; read the recording."""

    def __init__(self, job: Job, recording: Path, settings: Settings) -> None:
        """`recording` must exist. If it already holds this process, that part is continued."""
        self.job, self.recording = job, recording
        self.fallback: str | None = None
        """Why the probe is not in, though it was wanted."""
        self.steps = Steps.empty()
        self.positions: list[Position] = []
        """With `steps`, what the last poll brought."""
        self._mailbox: Mailbox | None = None
        self._probed: Probed | None = None
        self._readable, self._own_pid = may_read(job.pid), system.own_pid(job.pid)
        self._early_readings = RateLimiter(EARLY_READING_S)
        self._readings_for_length = RateLimiter(burst=3)
        self._counter, self._inferring = StepCounter(), False
        self._resources = contextlib.ExitStack()
        self._watch = Watch(
            recording,
            job.pid,
            "passive",
            stack_budget=settings.stack_budget,
            burst_s=settings.burst_s,
            counters_every_s=settings.counters_every_s,
            writer=ContinuingWriter(recording, f"{socket.gethostname()}-{job.pid}"),
        )
        self.writer = self._watch.writer
        self._loop_counters = LoopCounters(job.pid, settings.position_every_s)
        if not self._readable:
            self.fallback = why_denied(job.pid)
            self.writer.note(Notice(f"Only OS and GPU counters were recorded: {self.fallback}."))
        elif not settings.passive:
            self._inject(settings)
        self._began = self._stepped = time.monotonic()

    @property
    def probed(self) -> bool:
        return self._probed is not None and self._probed.end_ns is None

    @property
    def status(self) -> Status:
        return self._watch.health.detector.status

    def request_window(self) -> bool:
        """Trace from the next step. False if the probe is not in the job. Any thread may call it."""
        if self._mailbox is None or not self.probed:
            return False
        self._mailbox.request_window(self._own_pid)
        return True

    def store_source_edits(self) -> None:
        """As in Watch. The daemon leaves this out, so that it stays small."""
        self._watch.store_source_edits()

    def _inject(self, settings: Settings) -> None:
        from tfscope.collectors.inject import Declined, inject  # a passive daemon never needs the ELF reader

        try:
            mailbox = self._open_mailbox(settings)
            inject(self.job.pid, mailbox.loader_source(time.time_ns() + int(settings.loader_life_s * 1e9)))
        except (Declined, OSError) as reason:
            self._resources.close()
            self.fallback = str(reason)
            self.writer.note(Notice(f"Attached passively, with no exact steps or traces: {reason}."))
        else:
            self._mailbox = self._watch.mailbox = mailbox

    def _open_mailbox(self, settings: Settings) -> Mailbox:
        """In a directory that the job can reach from inside its mount namespace."""
        pid, owner = self.job.pid, owner_of(self.job.pid)
        places = [system.environment_of(pid).get("TMPDIR", ""), "/tmp", "/dev/shm", "/var/tmp", tempfile.gettempdir()]
        for place in filter(os.path.isabs, places):
            with contextlib.suppress(OSError):
                # A descriptor keeps the way there open after the job, and so its /proc entry, is gone.
                directory = os.open(f"/proc/{pid}/root{place}", os.O_RDONLY | os.O_DIRECTORY)
                self._resources.callback(os.close, directory)
                mailbox = Mailbox(
                    Path(f"/proc/self/fd/{directory}"),
                    seen_as=Path(place),
                    owner=owner if owner and owner[0] != os.geteuid() else None,
                    trace=settings.trace,
                    device_trace=settings.device_trace,
                    budget=settings.trace_budget,
                    spacing_s=settings.trace_spacing_s,
                )
                self._resources.callback(mailbox.close)
                return mailbox
        raise OSError("the job has no writable temporary directory through which to talk to the probe")

    def poll(self) -> bool:
        """Record what is new. False once the job has ended."""
        if not self.job.running:
            return False
        self._follow_probe()
        self._watch.poll()
        self.steps = self._watch.last_steps
        if len(self.steps):
            self._stepped = time.monotonic()
        silent = not self.probed or time.monotonic() - self._stepped > PROBE_SILENCE_S
        detector = self._watch.health.detector
        # The probe knows no length for a loop of the job's own, so its counters are read now and then all the same.
        wanted = silent or (not detector.has_plan and self._readings_for_length.allow())
        hurry = not self.probed and detector.needs_loop_counters and self._early_readings.allow()
        self._record(self._loop_counters.poll(wanted=self._readable and wanted, now=hurry))
        return True

    def _follow_probe(self) -> None:
        if self._mailbox is None:
            return
        if self._probed is None and self._own_pid in self._mailbox.pids():
            self._probed, self.fallback, self._inferring = Probed(time.time_ns()), None, False
            self.writer.note(self._probed, replace(self._watch.process, mode="attach"), StepSource("probe"))
        elif self._probed is None and time.monotonic() - self._began > ANSWER_S:
            self.fallback = NO_ANSWER
        elif self.probed and (self._mailbox.has_left(self._own_pid) or self._mailbox.is_deleted):
            self._probe_left()

    def _probe_left(self) -> None:
        if self._probed and self.probed:
            self._probed = replace(self._probed, end_ns=time.time_ns())
            self.writer.note(self._probed)

    def _record(self, positions: list[Position]) -> None:
        self.positions = positions
        self.writer.note(*positions)
        if self.probed or (self._mailbox and self._probed is None and not self.fallback):
            return  # the probe counts steps, or is about to
        for position in positions:
            if len(steps := self._counter.advance(position)):
                self.steps = steps
                self._watch.health.append(steps)
                if not self._inferring:
                    self._inferring = True
                    self.writer.note(StepSource("inferred"), Notice(UNDERCOUNT))

    def close(self) -> None:
        """Take the probe out, and finish the recording."""
        with self._resources:
            try:
                self._follow_probe()
                self._record(self._loop_counters.close())
                if self._mailbox and self._probed is None and self.job.running:
                    self.writer.note(Notice(f"Attached passively, with no exact steps or traces: {NO_ANSWER}."))
                self._probe_left()
            finally:
                self._watch.close()
            self.steps = self._watch.last_steps
