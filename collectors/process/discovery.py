"""Finds the TensorFlow and Keras jobs on this machine."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import dataclass, field
from functools import cached_property

import psutil

from tfscope.collectors.probe.cgroup import read_text
from tfscope.collectors.process.permission import owner_of
from tfscope.collectors.process.system import environment_of, start_ticks, started_ns, valid_text
from tfscope.recording.secrets import mask_command

SCOPE_VARIABLE = "TFSCOPE_SCOPE"
"""When it is set, only jobs that were started with the same value are found. It separates the users of one account."""
# `tune` and `bench --lockstep` set this for their copies of a job, which they stop and kill on purpose.
TRIAL_VARIABLE = "TFSCOPE_TRIAL"
# A process without TensorFlow is looked at again after this share of its age: imports come early, but in a notebook.
RECHECK_AGE_SHARE, LONGEST_RECHECK_S = 0.1, 20.0
_TENSORFLOW = re.compile(r"/(?:libtensorflow_framework|_pywrap_tensorflow_internal)[^/\n]*\.so")
# Keras is plain Python, so on JAX or PyTorch it shows only by what it imports beside them.
_KERAS_3 = [re.compile(each) for each in (r"/jaxlib/|/libtorch_python", r"/ml_dtypes/", r"/optree/|/tree/_tree")]
# Programs that load TensorFlow and train nothing.
_VIEWER = re.compile(r"(?:^|/)(?:tensorboard|xprof)(?:\.main)?$")


@dataclass(frozen=True)
class Job:
    pid: int
    start_ticks: int
    """Tells it from a later process with the same pid."""
    started_ns: int
    uid: int
    exact_command: tuple[str, ...] = field(repr=False)
    """Secrets included. It is only for matching against the user's rules."""
    parent: int

    @cached_property
    def command(self) -> tuple[str, ...]:
        return tuple(mask_command(self.exact_command))

    @property
    def running(self) -> bool:
        return start_ticks(self.pid) == self.start_ticks


def job_at(pid: int) -> Job | None:
    """The live process with this id, whatever it runs."""
    ticks, since_ns, owner = start_ticks(pid), started_ns(pid), owner_of(pid)
    if ticks is None or since_ns is None or owner is None:
        return None
    try:
        process = psutil.Process(pid)
        return Job(pid, ticks, since_ns, owner[0], tuple(map(valid_text, process.cmdline())), process.ppid())
    except psutil.Error:
        return None


def has_tensorflow(pid: int) -> bool:
    """Or Keras 3 on another backend."""
    maps = read_text(f"/proc/{pid}/maps")
    return bool(_TENSORFLOW.search(maps)) or all(each.search(maps) for each in _KERAS_3)


def own_users() -> set[int]:
    """This user and, under sudo, the one who asked."""
    invoker = os.environ.get("SUDO_UID", "") if os.geteuid() == 0 else ""
    return {os.geteuid(), *([int(invoker)] if invoker.isdecimal() else [])}


class Finder:
    """Lists jobs, and remembers enough that doing so every few seconds is cheap."""

    def __init__(self, *, all_users: bool = False) -> None:
        self._users = None if all_users else own_users()
        self._scope = os.environ.get(SCOPE_VARIABLE)
        self._jobs: dict[int, Job] = {}
        self._next_look: dict[int, float] = {}

    def jobs(self) -> list[Job]:
        """Return the jobs, oldest first, without their data-loading children or the copies that `tune` runs."""
        pids, now = set(psutil.pids()) - {os.getpid()}, time.monotonic()
        self._jobs = {pid: job for pid, job in self._jobs.items() if job.running}
        self._next_look = {pid: due for pid, due in self._next_look.items() if pid in pids and due > now}
        for pid in pids - self._jobs.keys() - self._next_look.keys():
            if job := self._examine(pid):
                self._jobs[pid] = job
            else:
                age_s = (time.time_ns() - (started_ns(pid) or 0)) / 1e9
                self._next_look[pid] = now + min(age_s * RECHECK_AGE_SHARE, LONGEST_RECHECK_S)
        jobs = [job for job in self._jobs.values() if not self._is_helper(job)]
        return sorted(jobs, key=lambda job: (job.start_ticks, job.pid))

    def _examine(self, pid: int) -> Job | None:
        owner = owner_of(pid)
        if owner is None or (self._users is not None and owner[0] not in self._users):
            return None
        if self._scope and environment_of(pid).get(SCOPE_VARIABLE) != self._scope:
            return None
        if not has_tensorflow(pid) or TRIAL_VARIABLE in environment_of(pid):
            return None
        job = job_at(pid)
        if job is None or any(map(_VIEWER.search, job.command[:3])):
            return None
        return job

    def _is_helper(self, job: Job) -> bool:
        """A forked or multiprocessing child of a job, unless it has started TensorFlow's runtime for itself."""
        parent = self._jobs.get(job.parent) or self._jobs.get(_parent_of(job.parent))  # a fork server lies between
        if parent is None:
            return False
        spawned = any("multiprocessing" in word or "loky" in word for word in job.command[1:])
        return (spawned or job.command == parent.command) and not _has_runtime(job.pid)


def _parent_of(pid: int) -> int:
    with contextlib.suppress(psutil.Error, ValueError):
        return psutil.Process(pid).ppid()
    return 0


def _has_runtime(pid: int) -> bool:
    with contextlib.suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return any(read_text(f"/proc/{pid}/task/{thread}/comm").startswith("tf_") for thread in threads)
    return False
