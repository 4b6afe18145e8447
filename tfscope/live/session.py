"""One `attach`, apart from how it is shown: picks the job, and records it or follows whoever already does."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import psutil

from tfscope.collectors.process import system
from tfscope.collectors.process.discovery import Finder, Job, has_tensorflow, job_at
from tfscope.collectors.process.permission import owner_of
from tfscope.live import daemon_socket, growing
from tfscope.live.attachment import Attachment, Settings
from tfscope.live.continuation import try_write_lock
from tfscope.live.naming import RUNS, claim, release
from tfscope.recording import InputError, Rank
from tfscope.storage import manifest, store
from tfscope.storage.layout import CLAIM

if TYPE_CHECKING:
    from tfscope.storage.rereading import Rereader

# The daemon has to wait for py-spy's next sample, and for its probe to leave.
HANDOVER_S = 15.0


def find_job(pid: int) -> Job:
    """The process itself or, if it is a wrapper such as a shell script, the one job under it."""
    job = job_at(pid) if 0 < pid < 2**31 else None
    if job is None:
        raise InputError(f"{pid}: no such process; `tfscope ps` lists the jobs")
    if pid == os.getpid():
        raise InputError(f"{pid}: that is tfscope itself")
    if has_tensorflow(pid):
        return job
    family = set(system.descendants(pid))
    under = [found for found in Finder(all_users=True).jobs() if found.pid in family] if family else []
    if len(under) > 1:
        raise InputError(f"{pid}: it started several jobs; choose one of {', '.join(str(j.pid) for j in under)}")
    return under[0] if under else job


def was_launched(job: Job) -> bool:
    """Whether `tfscope run` started the job."""
    return "/probe/boot" in system.environment_of(job.pid).get("PYTHONPATH", "")


def launchers_recording(job: Job) -> Path | None:
    """Where a `tfscope run` above the job is recording it, going by the files that it has open."""
    if not was_launched(job):
        return None
    with contextlib.suppress(psutil.Error):
        for ancestor in psutil.Process(job.pid).parents():
            for file in ancestor.open_files():
                path = Path(file.path)
                if path.suffix == ".arrows" and path.parent.name.endswith(f"-{job.pid}"):
                    return path.parents[2]
    return None


def claim_empty(wanted: Path | None, command: Sequence[str]) -> Path:
    """A private directory that no other rank shares."""
    directory = claim(wanted, command)
    if any(not entry.name.startswith(CLAIM) for entry in directory.iterdir()):
        release(directory)
        raise InputError(f"{directory}: it already holds a recording; choose another place with -o")
    return directory


class Session:
    """Call `poll` about twice a second while it returns True, then `close`. One thread may drive it."""

    def __init__(self, job: Job, output: Path | None, settings: Settings) -> None:
        self.job = job
        self._made = [path for path in (output or RUNS / "job").absolute().parents if not path.exists()]
        self._owner = owner_of(job.pid)
        self.output = claim_empty(output, job.command)
        """Where the finished recording will be."""
        self.source = self.output
        """Where it can be read until then."""
        self.history: str | None = None
        """Who recorded the job before: `tfscope run` or `the daemon`."""
        self._attachment: Attachment | None = None
        self._write_lock: IO[bytes] | None = None
        self._saved: list[Path] = []
        self._closed = False
        self._reader: Rereader | None = None
        manifest.create(self.output, list(job.command))
        if launched := launchers_recording(job):
            self.source, self.history = launched, "tfscope run"
            return
        if borrowed := self._borrow():
            self.source, self.history = borrowed, "the daemon"
        self._attachment = Attachment(job, self.source, settings)

    def _borrow(self) -> Path | None:
        """Take over the daemon's recording of this job. It carries on when we let go, however we end."""
        answer = daemon_socket.ask({"command": "lend", "pid": self.job.pid})
        if not answer or not answer.get("recording"):
            return None
        recording, deadline = Path(answer["recording"]), time.monotonic() + HANDOVER_S
        with contextlib.suppress(OSError):
            while (lock := try_write_lock(recording)) is None and time.monotonic() < deadline:
                time.sleep(0.05)
            self._write_lock = lock
        return recording if self._write_lock else None

    @property
    def fallback(self) -> str | None:
        """Why the probe is not in, though it was wanted."""
        return self._attachment.fallback if self._attachment else None

    def poll(self) -> bool:
        """Record what is new. False once the job has ended."""
        return self._attachment.poll() if self._attachment else self.job.running

    def read(self) -> Rank:
        """What has been recorded of the job so far."""
        own = [path for path in store.process_directories(self.source) if path.name.endswith(f"-{self.job.pid}")]
        from tfscope.storage.rereading import Rereader  # the daemon imports this module, and stays small

        self._reader = self._reader or Rereader(self.source)
        return self._reader.read_rank(own[0], []) if own else Rank()

    def request_window(self) -> bool:
        """Trace from the next step. False if no probe of ours is in the job. Any thread may call it."""
        return self._attachment is not None and self._attachment.request_window()

    def save(self) -> Path:
        """Copy what has been recorded so far. Any thread may call it."""
        self._saved.append(growing.save_beside(self.source, self.output))
        return self._saved[-1]

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._attachment:
                self._attachment.close()
                self._attachment.store_source_edits()
            if self.source != self.output:
                growing.copy(self.source, self.output)
            if not self._attachment:
                growing.end_copy(self.output, not self.job.running)  # `run` goes on writing the original
        finally:
            if self._write_lock:
                self._write_lock.close()
            self._hand_to_owner()

    def _hand_to_owner(self) -> None:
        """Under sudo. Not before the end, so that root never writes in a directory that another user can rearrange."""
        if os.geteuid() == 0 and self._owner and self._owner[0] != 0:
            trees = ([*sorted(top.rglob("*"), reverse=True), top] for top in (self.output, *self._saved))
            for path in [*(path for tree in trees for path in tree), *self._made]:
                with contextlib.suppress(OSError):
                    os.chown(path, *self._owner, follow_symlinks=False)
