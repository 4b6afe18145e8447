"""Live stacks from py-spy.

py-spy writes its samples only when it ends, so a thread here keeps starting a new one, and stops the old one once the
new one is sampling.
"""

from __future__ import annotations

import contextlib
import math
import os
import queue
import re
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from datetime import datetime
from importlib import metadata
from pathlib import Path

import numpy as np
import psutil

from tfscope.collectors.process.permission import may_read
from tfscope.collectors.process.pyspy_pace import Pace, SamplingPlan
from tfscope.collectors.process.pyspy_trace import parse_chrometrace
from tfscope.collectors.process.system import descendants, own_pid, start_ticks
from tfscope.recording.notes import Thread
from tfscope.recording.tables import Counters, FrameInterner, Samples

START_TIMEOUT_S = 20.0
# py-spy notices SIGINT at its next sample, and its intervals are exponentially distributed.
STOP_TIMEOUT_S, STOP_TIMEOUT_PERIODS = 3.0, 6
FIRST_RETRY_S, LAST_RETRY_S = 0.1, 30.0
# How soon the thread notices a boost, a close or a new child process.
TICK_S, CHILD_CHECK_S = 0.05, 0.5
OVERLAP_NS = 100_000_000  # left for the next py-spy's first sample
_LOG_TIME = re.compile(r"\[(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\.(\d{9})Z")
_ERRORS = re.compile(rb"Errors: (\d+)")
_DENIED = re.compile(r"permission denied|operation not permitted", re.IGNORECASE)


def find_py_spy() -> str | None:
    """The py-spy installed with tfscope, whether or not its environment is on PATH."""
    beside = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable)])
    if found := shutil.which("py-spy", path=beside):
        return found
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy" and os.access(file.locate(), os.X_OK):
                return os.path.abspath(file.locate())
    return shutil.which("py-spy")


@dataclass(frozen=True)
class _Chunk:
    data: bytes
    origin_ns: int
    rate_hz: int
    os_threads: frozenset[int] | None
    """Those alive when it ended; None if the job itself had ended."""
    relieved_ns: int = 2**62
    """When the next py-spy was sampling. A slow one takes seconds to stop, and stretches its last stack over them."""


class _Spy:
    """One py-spy process."""

    def __init__(self, binary: str, pid: int, scratch: Path, plan: SamplingPlan, children: bool) -> None:
        self.plan, self.children = plan, children
        self.start_cpu_s = self.cpu_s = 0.0
        self.sampling_since = time.monotonic()
        with contextlib.ExitStack() as files:
            # Unnamed files: nothing is left behind, however tfscope ends.
            self._trace = files.enter_context(tempfile.TemporaryFile(dir=scratch))
            self._log = files.enter_context(tempfile.TemporaryFile(dir=scratch))
            # The duration only ends an orphan. py-spy counts it in samples, so it is generous.
            duration_s = math.ceil(1.5 * plan.length_s + 2 + 10 / plan.rate_hz)
            command = [binary, "record", "--pid", str(pid), "--nonblocking", "--idle", "--threads", "--full-filenames"]
            command += ["--format", "chrometrace", "--output", f"/dev/fd/{self._trace.fileno()}"]
            command += ["--rate", str(plan.rate_hz), "--duration", str(duration_s)] + ["--subprocesses"] * children
            self._spawned_ns = time.time_ns()
            # py-spy is stopped with SIGINT, and would inherit the mask with which `run` has blocked that.
            mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    pass_fds=[self._trace.fileno()],
                    env={"RUST_LOG": "py_spy::config=info"},  # one timed line, just before its clock starts
                    start_new_session=True,
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            assert self._process.stdout
            self._stdout = files.enter_context(self._process.stdout)
            self._files = files.pop_all()
        self._said = b""
        self.ended = False

    def listen(self, timeout_s: float) -> None:
        """Wait until py-spy prints something or ends."""
        waiting = select.poll()
        waiting.register(self._stdout, select.POLLIN)
        if self.ended or not waiting.poll(max(timeout_s, 0) * 1000):
            return
        text, was_sampling = os.read(self._stdout.fileno(), 65536), self.sampling
        self._said, self.ended = self._said + text, not text
        if self.sampling and not was_sampling:
            self.sampling_since = time.monotonic()
            with contextlib.suppress(psutil.Error):
                self.start_cpu_s = sum(psutil.Process(self._process.pid).cpu_times()[:2])

    @property
    def sampling(self) -> bool:
        return b"Sampling process" in self._said

    @property
    def failed_reads(self) -> int:
        """It says how many once it has been stopped."""
        found = _ERRORS.search(self._said)
        return int(found[1]) if found else 0

    def stop(self) -> tuple[bytes, str]:
        """End it, and return its trace and its log."""
        pid = self._process.pid  # not reaped until below, so the id is still ours
        os.kill(pid, signal.SIGINT if self.sampling else signal.SIGKILL)
        deadline = time.monotonic() + STOP_TIMEOUT_S + STOP_TIMEOUT_PERIODS / self.plan.rate_hz
        while not self.ended and time.monotonic() < deadline:
            self.listen(deadline - time.monotonic())
        os.kill(pid, signal.SIGKILL)
        _, status, usage = os.wait4(pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self.cpu_s = usage.ru_utime + usage.ru_stime
        with self._files:
            self._trace.seek(0)
            self._log.seek(0)
            return self._trace.read(), self._log.read().decode(errors="replace")

    def origin_ns(self, log: str) -> int:
        """The Unix time from which its trace counts."""
        if found := _LOG_TIME.search(log):
            return int(datetime.fromisoformat(found[1] + "+00:00").timestamp()) * 10**9 + int(found[2])
        return self._spawned_ns


class PySpy:
    """Samples every Python thread of a process and of its children, within `budget` (a share of one core).

    The first `burst_s` seconds, and as long after each `boost`, are sampled at the top rate. If it `eases`, the rate
    goes on falling after each `boost`.
    """

    def __init__(
        self,
        pid: int,
        scratch: Path,
        interner: FrameInterner,
        *,
        budget: float,
        burst_s: float = 4.0,
        eases: bool = False,
    ) -> None:
        self.failure: str | None = None
        """Why no stacks are arriving."""
        self.denied = False
        """Whether the system refuses to let the job be read. That is final."""
        self.cpu_s = 0.0
        """What the py-spy processes that have ended cost."""
        self.lost = 0
        """How many of them left samples that could not be read."""
        self._failed_share: float | None = None
        self._pid, self._scratch, self._interner = pid, scratch, interner
        self._ticks = start_ticks(pid)
        self._pace = Pace(budget, burst_s, time.monotonic(), eases)
        self._chunks: queue.SimpleQueue[_Chunk] = queue.SimpleQueue()
        self._boosted, self._hurried, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._covered_ns: dict[tuple[int, int], int] = {}
        self._named: set[Thread] = set()
        self._had_children = False
        self._thread = threading.Thread(target=self._rotate, name=f"py-spy {pid}", daemon=True)
        self._thread.start()

    def poll(self) -> tuple[Samples, list[Thread]]:
        """The samples and threads that are new since the last call."""
        tables, threads = [], []
        while not self._chunks.empty():
            try:
                samples, seen = self._parse(self._chunks.get())
            except ValueError:  # cut short by a full disk or a kill
                self.lost += 1
                continue
            own = os.getpid() if os.getpid() != self._pid else None
            tables.append(self._without_overlap(samples[samples.pid != own]))
            threads += [thread for thread in seen if thread not in self._named and thread.pid != own]
            self._named = set(seen)
        return Samples.concat(tables), threads

    def counters(self) -> Counters:
        """Return the share of the last py-spy's reads that failed, because the stack changed while it was read."""
        if self._failed_share is None:
            return Counters.empty()
        return Counters.of(time_ns=[time.time_ns()], name=["stacks.failed_share"], value=[self._failed_share])

    def boost(self) -> None:
        """Return to the top rate for a few seconds, unless boosts have used up their part of the budget."""
        self._pace.renew(time.monotonic())
        self._boosted.set()

    def hurry(self) -> None:
        """Boost, and even if that cannot be afforded, end this py-spy so that its samples can be read."""
        self._hurried.set()
        self.boost()

    def close(self) -> tuple[Samples, list[Thread]]:
        """Stop py-spy, and return what `poll` has not."""
        self._closing.set()
        self._thread.join()
        return self.poll()

    def _job_lives(self) -> bool:
        return self._ticks is not None and start_ticks(self._pid) == self._ticks

    def _parse(self, chunk: _Chunk) -> tuple[Samples, list[Thread]]:
        def still_running(pid: int, os_thread: int) -> bool:
            return pid == self._pid if chunk.os_threads is None else os_thread in chunk.os_threads

        period_ns = 10**9 // chunk.rate_hz
        samples, threads = parse_chrometrace(
            chunk.data, self._interner, chunk.origin_ns, still_running=still_running, period_ns=period_ns
        )
        samples = samples[samples.start_ns < chunk.relieved_ns]
        return replace(samples, end_ns=np.minimum(samples.end_ns, chunk.relieved_ns)), threads

    def _without_overlap(self, samples: Samples) -> Samples:
        """Two py-spies run together for a moment; the earlier one's rows stand."""
        keys = list(zip(samples.pid.tolist(), samples.thread.tolist(), strict=True))
        covered_ns = np.array([self._covered_ns.get(key, 0) for key in keys], np.int64)
        ends = np.maximum(samples.end_ns, covered_ns).tolist()
        self._covered_ns = dict(zip(keys, ends, strict=True)) or self._covered_ns
        clipped = Samples.of(**{**samples.columns(), "start_ns": np.maximum(samples.start_ns, covered_ns)})
        return clipped[clipped.end_ns > clipped.start_ns]

    def _rotate(self) -> None:
        binary = find_py_spy()
        if binary is None:
            self.failure = "py-spy is not installed (pip install py-spy)"
            return
        running, retry_s = None, FIRST_RETRY_S
        while not self._closing.is_set() and not self.denied and self._job_lives():
            previous, running = running, self._start(binary)
            self._collect(previous, relieved=running is not None)
            if running is None:
                self._closing.wait(0 if self.denied else retry_s)
                retry_s = min(retry_s * 2, LAST_RETRY_S)
                continue
            retry_s = FIRST_RETRY_S
            hurried = self._let_run(running)
            if running.ended or (running.plan.rest_s and not hurried):
                self._collect(running)
                self._rest(FIRST_RETRY_S if running.ended else running.plan.rest_s)
                running = None
        self._collect(running)

    def _rest(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left_s := until - time.monotonic()) > 0 and not (self._hurried.is_set() or self._closing.is_set()):
            self._closing.wait(min(left_s, 1.0))

    def _start(self, binary: str) -> _Spy | None:
        """A py-spy that is sampling, or None with `failure` set."""
        # Following children makes py-spy scan every process ten times a second, so it is done only for jobs with some.
        self._had_children = self._had_children or self._has_children()
        if self._had_children and not may_read(self._pid):  # it would sample the children alone, and say nothing
            self._explain("")
            return None
        try:
            spy = _Spy(binary, self._pid, self._scratch, self._pace.next(time.monotonic()), self._had_children)
        except OSError as error:
            self.failure = f"py-spy could not be started: {error.strerror}"
            return None
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (spy.sampling or spy.ended or self._closing.is_set()) and time.monotonic() < deadline:
            spy.listen(TICK_S)
        if spy.sampling:
            self.failure = None
            return spy
        _, log = spy.stop()
        if self._job_lives() and not self._closing.is_set():
            self._explain(log)
        return None

    def _has_children(self) -> bool:
        """Under `tfscope.profile()` this process is one, and does not count."""
        found = set(descendants(self._pid))
        return bool(found - {os.getpid(), *descendants(os.getpid())} if os.getpid() in found else found)

    def _explain(self, log: str) -> None:
        # With --subprocesses, py-spy reports a refusal as there being no Python process.
        if _DENIED.search(log) or not may_read(self._pid):
            self.failure, self.denied = "the system does not let py-spy read the job's memory (ptrace is denied)", True
        else:
            errors = [line.removeprefix("Error: ") for line in log.splitlines() if line.startswith("Error")]
            self.failure = f"py-spy failed: {errors[0] if errors else 'it did not start sampling'}"

    def _let_run(self, spy: _Spy) -> bool:
        """Wait until it is time for the next py-spy. True if that is early."""
        next_check = time.monotonic() + CHILD_CHECK_S
        tick_s = TICK_S * (1 if spy.plan.length_s < 8 else 10)
        while not spy.ended and not self._closing.is_set():
            now = time.monotonic()
            left_s = spy.sampling_since + spy.plan.length_s - now
            if left_s <= 0:
                break
            if self._boosted.is_set():
                self._boosted.clear()
                if self._pace.boost(now):
                    return True
            if self._hurried.is_set():
                self._hurried.clear()
                if left_s > 2:
                    return True
            if now > next_check and not spy.children:
                next_check = now + max(CHILD_CHECK_S, spy.plan.length_s / 8)
                if self._has_children():
                    return True
            spy.listen(min(left_s, tick_s))
        return False

    def _collect(self, spy: _Spy | None, relieved: bool = False) -> None:
        if spy is None:
            return
        relieved_ns = time.time_ns() + OVERLAP_NS if relieved else 2**62
        os_threads = _os_threads(self._pid) if self._job_lives() else None
        data, log = spy.stop()
        self.cpu_s += spy.cpu_s
        samples = (time.monotonic() - spy.sampling_since) * spy.plan.rate_hz
        self._failed_share = min(spy.failed_reads / max(samples, 1), 1.0)
        self._pace.measured(spy.start_cpu_s, spy.cpu_s - spy.start_cpu_s, samples)
        self._chunks.put(_Chunk(data, spy.origin_ns(log), spy.plan.rate_hz, os_threads, relieved_ns))


def _os_threads(pid: int) -> frozenset[int]:
    """The live threads of the job and its children, by the ids that we and that the job know them by."""
    found: set[int] = set()
    for process in [pid, *descendants(pid)]:
        with contextlib.suppress(OSError):
            threads = [int(thread) for thread in os.listdir(f"/proc/{process}/task")]
            found.update(threads, map(own_pid, threads) if own_pid(process) != process else ())
    return frozenset(found)
