"""Start a job with the probe in it, and record each of its processes that trains."""

from __future__ import annotations

import os
import select
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import IO, Any

from tfscope import store
from tfscope.collectors import system
from tfscope.collectors.mailbox import Mailbox
from tfscope.live.signals import passing_signals_to
from tfscope.live.strays import Strays
from tfscope.live.watch import POLL_S, Watch
from tfscope.recording import InputError
from tfscope.recording.notes import Notice


class Launch:
    """One job. Call `poll` every POLL_S until it returns a status, then `close`."""

    def __init__(
        self,
        command: list[str],
        recording: Path,
        *,
        trace: bool = True,
        device_trace: bool | None = None,
        environment: dict[str, str] | None = None,
        output: IO[Any] | None = None,
        directory: Path | None = None,
    ) -> None:
        """`output` takes the job's stdout and stderr in place of ours."""
        self.recording = recording
        self.watches: dict[int, Watch] = {}
        self.fault: str | None = None
        """Why recording stopped early. The job runs on regardless."""
        self.signals: set[int] = set()
        """Those that arrived during `wait`."""
        self.seconds = 0.0
        """From the job's start to its end."""
        self._closed: set[int] = set()
        fresh = not store.is_recording(recording)
        store.create(recording, command)
        self.mailbox = Mailbox(trace=trace, device_trace=device_trace)
        self._strays = Strays(self.mailbox)
        self._began = time.monotonic()
        try:
            self.job = subprocess.Popen(
                command,
                env=self.mailbox.environment(os.environ if environment is None else environment),
                stdin=output and subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=directory,
                close_fds=False,  # launchers such as mpirun hand descriptors down; our own are not inheritable
            )
        except OSError as error:
            self.mailbox.close()
            if fresh:
                shutil.rmtree(recording, ignore_errors=True)
            raise InputError(f"{command[0]}: cannot run it: {error.strerror}") from error
        self._exited = threading.Event()
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        # Not waitpid until it has ended: that would also take the ptrace stops that an injection waits for.
        try:
            with open(os.pidfd_open(self.job.pid), "rb", buffering=0) as ended:
                select.select([ended], [], [])
        except (OSError, AttributeError, ValueError):  # before Linux 5.3
            while system.is_running(self.job.pid):
                time.sleep(0.1)
        self.seconds = time.monotonic() - self._began
        self.job.wait()
        self._exited.set()

    def wait(self) -> int:
        """Record until the job ends. Its status is negative if a signal ended it."""
        with passing_signals_to(self.job) as self.signals:
            while (status := self.poll()) is None:
                # Until the first step, look often, so that stacks cover the start of training.
                self._exited.wait(POLL_S if any(w.has_steps for w in self.watches.values()) else POLL_S / 3)
            self.close()
        return status

    def poll(self) -> int | None:
        """Record what is new, and return the job's status once it has one."""
        status = self.job.returncode
        if self.fault is None:
            try:
                self._record()
            except Exception as error:  # whatever went wrong here, the job must not notice
                self.fault = f"{type(error).__name__}: {error}"
                self.mailbox.close()
        return status

    def _record(self) -> None:
        self._strays.look(self.job.pid, eagerly=not any(watch.has_steps for watch in self.watches.values()))
        for pid in self.mailbox.pids():
            if pid not in self.watches:
                self.watches[pid] = Watch(self.recording, pid, "run", self.mailbox)
        while self._strays.declined:
            pid, why = self._strays.declined.popitem()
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

    def _close(self, pid: int) -> None:
        self._closed.add(pid)
        self.watches[pid].close(self.job.returncode if pid == self.job.pid else None)

    def close(self) -> None:
        try:
            for pid in self.watches.keys() - self._closed:
                self._close(pid)
        except Exception as error:
            self.fault = self.fault or f"{type(error).__name__}: {error}"
        finally:
            self.mailbox.close()
