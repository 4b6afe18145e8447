"""A Watch on each process of a launched job that trains."""

from __future__ import annotations

import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tfscope.collectors.mailbox import Mailbox
from tfscope.collectors.process import system
from tfscope.live.job_start import JobStart
from tfscope.live.unprobed import Unprobed
from tfscope.live.watch import POLL_S, SETTLED_POLL_S, RecordingDeleted, Watch
from tfscope.recording import InputError
from tfscope.recording.losses import Gap
from tfscope.recording.notes import Notice
from tfscope.storage import layout


class Recorders:
    def __init__(
        self,
        recording: Path,
        job: subprocess.Popen[bytes],
        mailbox: Mailbox,
        watches: dict[int, Watch],
        start: JobStart,
    ) -> None:
        self.recording = recording
        self.job = job
        self.mailbox = mailbox
        self.watches = watches
        self._start = start
        self._unprobed = Unprobed(mailbox)
        self._closed: set[int] = set()
        self._outer_pids: dict[int, int] = {}

    @property
    def rest_s(self) -> float:
        """Until the first step, look often, so that stacks cover the start of training."""
        if not any(watch.has_steps for watch in self.watches.values()):
            return POLL_S / 3
        if any(watch.is_settled for watch in self.watches.values()):
            return SETTLED_POLL_S
        return POLL_S

    def poll(self) -> None:
        if not (self.recording / layout.MANIFEST).exists():
            raise RecordingDeleted(f"{self.recording} was deleted while the job ran")
        if self.mailbox.is_deleted and not self.watches:
            raise InputError(f"{self.mailbox.path} was deleted; TMPDIR chooses another place for it")
        self._unprobed.look(self.job.pid, eagerly=not any(watch.has_steps for watch in self.watches.values()))
        for pid in self._probed_pids():
            if pid not in self.watches:
                self.watches[pid] = Watch(self.recording, pid, "run", self.mailbox, job_start=self._start)
        while self._unprobed.declined:
            pid, why = self._unprobed.declined.popitem()
            if pid not in self.watches:
                self.watches[pid] = Watch(self.recording, pid, "passive")
                self.watches[pid].writer.note(Notice(why))
        for pid, watch in self.watches.items():
            if pid in self._closed:
                continue
            if system.is_running(pid):
                watch.poll()
            elif pid != self.job.pid:
                self._close(pid)
        training = {pid for pid, watch in self.watches.items() if watch.has_steps}
        for pid, watch in self.watches.items() if training else ():
            if pid not in training | self._closed and training & set(system.descendants(pid)):
                watch.stop_stacks()

    def _probed_pids(self) -> list[int]:
        """A probe in a pid namespace, as in a sandbox, knows its process by another id than the recorder does."""
        if new := set(self.mailbox.pids()) - self._outer_pids.keys():
            family = {system.own_pid(pid): pid for pid in (self.job.pid, *system.descendants(self.job.pid))}
            for own in new:
                if own in family:
                    self._outer_pids[own] = family[own]
                elif not system.is_running(own) or self.mailbox.is_loaded_by(system.environment_of(own)):
                    self._outer_pids[own] = own
        return sorted(self._outer_pids.values())

    def _close(self, pid: int) -> None:
        self._closed.add(pid)
        self.watches[pid].close(self.job.returncode if pid == self.job.pid else None)

    def give_up(self) -> None:
        for pid in self.watches.keys() - self._closed:
            with suppress(Exception):
                self.watches[pid].mailbox = None
                self.watches[pid].writer.note(Gap(time.time_ns(), None, "recorder_fault"))
                self.watches[pid].stop_stacks()

    def close(self) -> None:
        for pid in self.watches.keys() - self._closed:
            self._close(pid)
