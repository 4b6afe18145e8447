"""Record one live process: poll its collectors and append what they yield to the store."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from tfscope.collectors.mailbox import Mailbox
from tfscope.collectors.mailbox.deliveries import AutoGraphMap, Cell, Delivery
from tfscope.collectors.process import system
from tfscope.collectors.process.exits import Exit
from tfscope.collectors.process.gil import GilSampler
from tfscope.collectors.process.nvml import Gpus
from tfscope.collectors.process.pyspy import PySpy
from tfscope.collectors.process.tasks import rank_of
from tfscope.collectors.source.lines import Sources
from tfscope.live import cpu_peak
from tfscope.live.health_monitor import HealthMonitor
from tfscope.live.held_samples import HeldSamples
from tfscope.live.job_start import JobStart
from tfscope.live.rate_limit import RateLimiter
from tfscope.live.step_pace import StepPace
from tfscope.recording import InputError
from tfscope.recording.health_notes import Census, Crash
from tfscope.recording.losses import Gap, Trouble, gap_warnings
from tfscope.recording.notes import Ended, Graph, Mark, Notice, Pipeline, Process, Runtime, Thread, Window
from tfscope.recording.secrets import mask_text
from tfscope.recording.tables import FrameInterner, Samples, Steps
from tfscope.storage import cache, store

POLL_S = 0.5
STACK_BUDGET = 0.02
# A job's start is looked at closely. After this long, `run` polls it and reads the system's counters less often.
SETTLED_S, SETTLED_POLL_S, SETTLED_COUNTERS_S = 30.0, 1.0, 2.5
# How long the probe gets to take its hooks out; it looks for orders every 0.4 s.
DETACH_S = 2.0
# While an incident is suspected, py-spy is made to hand over its samples this often, this many times.
FRESH_STACKS_EVERY_S = 9.0
FRESH_STACKS_BURST = 6
CRASHES = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)


class RecordingDeleted(InputError):
    pass


def _completed(process: Process, job: JobStart) -> Process:
    """Fill in the description of a process that ended before it could be read. A child inherits only the rank."""
    if process.rank is None:
        process = replace(process, rank=rank_of(job.environment))
    if process.pid != job.pid:
        return process
    allowed = sorted(system.ALLOWED_VARIABLES & job.environment.keys())
    return replace(
        process,
        command=tuple(map(system.valid_text, job.command)),
        environment={name: system.valid_text(job.environment[name]) for name in allowed},
        start_ns=job.start_ns,
    )


class Watch:
    def __init__(
        self,
        recording: Path,
        pid: int,
        mode: Literal["run", "attach", "passive"],
        mailbox: Mailbox | None = None,
        *,
        stack_budget: float = STACK_BUDGET,
        burst_s: float = 4.0,
        counters_every_s: float = 1.0,
        writer: store.Writer | None = None,
        job_start: JobStart | None = None,
    ) -> None:
        """`recording` must exist (`manifest.create`). A `mailbox` may also be assigned later, once a probe is in."""
        self.pid, self.mailbox = pid, mailbox
        self.process = system.describe(pid, mode)
        if job_start and not system.is_running(pid):
            self.process = _completed(self.process, job_start)
        self.writer = writer or store.Writer(recording, f"{self.process.host}-{pid}")
        self.last_steps = Steps.empty()
        """The rows that the last poll brought. The newest may come again, longer."""
        self.has_steps = False
        self._has_calls = False
        self.alarms: list[str] = []
        """What went wrong so badly that the user should hear of it without asking for a report."""
        self._heard_ns = self.process.start_ns or time.time_ns()
        self._rejected: set[str] = set()
        self._own_pid, self._started = system.own_pid(pid), system.start_ticks(pid)
        self._interner, self._sources = FrameInterner(), Sources(pid)
        self._held = HeldSamples()
        self._counters, self._gpus = system.SystemCounters(pid), Gpus(pid, system.environment_of(pid))
        self._counters_every_s, self._counted_at = counters_every_s, -counters_every_s
        self._began = self._system_counted_at = time.monotonic()
        scratch, self._pace = Path(tempfile.gettempdir()), StepPace()
        self.pyspy = PySpy(pid, scratch, self._interner, budget=stack_budget, burst_s=burst_s, eases=mode == "run")
        self._sampling_inside = self._has_samples = False
        self._kinds_seen: set[int] = set()
        self._gil: GilSampler | None = None
        self._python_input = self._gil_sampled = self._on_cpu = self._traced = False
        self._updater: subprocess.Popen[bytes] | None = None
        self._update_due = time.monotonic() + cache.EVERY_S
        self._exit = Exit(pid)
        self._fresh_stacks = RateLimiter(FRESH_STACKS_EVERY_S, FRESH_STACKS_BURST)
        job_age_s = (time.time_ns() - (system.started_ns(pid) or time.time_ns())) / 1e9
        self.health = HealthMonitor(self.writer, job_age_s)
        self.writer.note(self.process, *self._gpus.notes(), *filter(None, [cpu_peak.known(self.process)]))

    @property
    def is_settled(self) -> bool:
        """Whether the process is past its start, which is watched more closely."""
        return time.monotonic() - self._began > SETTLED_S

    def poll(self) -> None:
        """Raises RecordingDeleted if there is nowhere left to write. It is not made again behind the user's back."""
        if not self.writer.directory.is_dir():
            raise RecordingDeleted(f"{self.writer.recording} was deleted while the job ran")
        self._poll_probe()
        self._write_samples(*self.pyspy.poll())
        if self.pyspy.failure and self.mailbox and not self._sampling_inside and self._py_spy_is_out():
            self._sample_inside(self.mailbox)
        if time.monotonic() - self._counted_at >= self._counters_every_s:
            self._poll_counters(eased=True)
        self._sample_gil()
        self._keep_workloads()
        self.health.poll()
        if self.health.detector.needs_fresh_samples and self._fresh_stacks.allow():
            self.pyspy.hurry()

    def stop_stacks(self) -> None:
        """For a launcher, whose children are watched in their own right."""
        self._write_samples(*self.pyspy.close(), is_last=True)

    def close(self, exit_status: int | None = None, job_ended: bool = False) -> None:
        """Write what is left. A probe in a process that lives on is told to leave."""
        running = self._started is not None and system.start_ticks(self.pid) == self._started
        if running:
            self._poll_counters()
        if running and self.mailbox and self._own_pid in self.mailbox.pids():
            self.mailbox.request_detach(self._own_pid)
            deadline = time.monotonic() + DETACH_S
            while not self.mailbox.has_left(self._own_pid) and time.monotonic() < deadline:
                time.sleep(0.02)
        if exit_status is None and not running:
            exit_status = self._exit.status()
        oom_kill = not running and exit_status in (None, -signal.SIGKILL) and self._exit.was_oom_kill()
        epoch = self.mailbox.last_epoch_of(self._own_pid) if self.mailbox else None
        ended = Ended(time.time_ns(), job_ended or not running, exit_status, oom_kill, epoch)
        self._exit.close()
        if self.writer.directory.is_dir():
            self._poll_probe()
        may_have_crashed = (exit_status is None or -exit_status in CRASHES) and not running
        if self.mailbox and may_have_crashed and (crash := self.mailbox.crash_of(self._own_pid)):
            self.writer.note(*self._take_note(crash), *self._sources.take_listings())
        if self.mailbox and self.mailbox.is_behind(self._own_pid):
            self._lose_probe("mailbox_full")
        elif self.mailbox and self.has_steps and not running and not self.mailbox.has_left(self._own_pid):
            self.writer.note(Gap(ended.time_ns, ended.time_ns, "abrupt_end"))
        self.stop_stacks()
        if self._gil:
            self._gil.close()
        if self.pyspy.lost:
            self.writer.note(Trouble("stacks_lost"))
        if self.pyspy.failure and not self._has_samples:
            self.writer.note(Notice(f"There are no Python stacks: {self.pyspy.failure}. `tfscope doctor` says more."))
        if self._updater:
            self._updater.kill()
            self._updater.wait()
        if self._on_cpu and self._traced and not running and self.process.mode == "run":
            self.writer.note(*filter(None, [cpu_peak.measured(self.process, ended.time_ns)]))
        self.health.end(ended)
        self.writer.end(ended)
        if self.writer.error and self.writer.directory.is_dir():
            self.alarms.append(
                f"The recording may be incomplete: some of it could not be written ({self.writer.error})."
            )
        self._gpus.close()

    def store_source_edits(self) -> None:
        """After `close`, add the diffs of the recording's advice to it. A fault here costs only the diffs."""
        if not self._has_calls or not self.writer.directory.is_dir():
            return
        try:
            from tfscope.live.source_edits import advice_notes_of  # it brings the analyzers

            self.writer.note(*advice_notes_of(self.writer.recording, self.writer.directory, self._sources))
        except Exception as error:
            self.writer.note(Notice(f"The advice has no diffs, because making them failed ({type(error).__name__})."))
        self.writer.close()

    def _sample_gil(self) -> None:
        """Once, and only where Python makes the batches."""
        if self._gil and self._gil.done:
            sampler, self._gil = self._gil, None
            self.writer.note(*filter(None, [sampler.close()]))
        elif self._python_input and len(self.last_steps) > 1 and not (self._gil_sampled or self.pyspy.failure):
            self._gil_sampled = True
            with contextlib.suppress(OSError):
                self._gil = GilSampler(self.pid)

    def _keep_workloads(self) -> None:
        if self._updater and self._updater.poll() is None:
            return
        if time.monotonic() >= self._update_due and (self.has_steps or self._has_samples):
            self._update_due = time.monotonic() + cache.EVERY_S
            with contextlib.suppress(OSError):  # whoever reads the recording will do it instead
                self._updater = cache.start_update(self.writer.directory)

    def _py_spy_is_out(self) -> bool:
        """Refused, or still failing when the job is already training."""
        return self.pyspy.denied or (self.has_steps and not self._has_samples)

    def _sample_inside(self, mailbox: Mailbox) -> None:
        if self._own_pid in mailbox.pids():
            self._sampling_inside = True
            self.stop_stacks()
            mailbox.request_samples(self._own_pid)
            self.writer.note(Notice(f"Stacks come from a sampler inside the job, because {self.pyspy.failure}."))

    def _poll_counters(self, eased: bool = False) -> None:
        now = self._counted_at = time.monotonic()
        is_quiet = self.is_settled and not self.health.detector.needs_fresh_samples
        eased = eased and self.process.mode == "run" and is_quiet
        if not eased or now - self._system_counted_at >= SETTLED_COUNTERS_S:
            self._system_counted_at = now
            self._exit.poll()
            self.health.append(self._counters.poll())
            self.health.append(self.pyspy.counters())
        if choices := self._gpus.check_numbering():
            self.writer.note(*choices)
        self.health.append(self._gpus.poll())

    def _poll_probe(self) -> None:
        delivery = self.mailbox.read(self._own_pid) if self.mailbox else Delivery()
        self._heard_ns = int(max([self._heard_ns, *delivery.calls.end_ns[-1:], *delivery.steps.end_ns[-1:]]))
        if self.mailbox and self.mailbox.is_deleted:
            self._lose_probe("mailbox_deleted")
        if fresh_kinds := delivery.rejected - self._rejected:
            self._rejected |= fresh_kinds
            self.writer.note(Trouble("bad_records", ", ".join(sorted(fresh_kinds))))
        for cell in (note for note in delivery.notes if isinstance(note, Cell)):  # first, since other notes name them
            self._sources.add_cell(cell.file, cell.text, cell.number)
        self.writer.note(*(stored for note in delivery.notes for stored in self._take_note(note)))
        self.health.append(delivery.calls)
        self.health.append(delivery.steps)
        self.last_steps = delivery.steps
        self._has_calls = self._has_calls or len(delivery.calls) > 0
        if fresh := set(delivery.steps.kind.tolist()) - self._kinds_seen:
            self._kinds_seen |= fresh
            self.has_steps = True
            self.pyspy.boost()
        elif self.process.mode == "run" and self._pace.has_changed(delivery.steps):
            self.pyspy.boost()
        rows = [
            (start_ns, end_ns, self.pid, thread, self._interner.intern(stack))
            for start_ns, end_ns, thread, stack in delivery.stacks
        ]
        self._write_samples(Samples.from_rows(rows), [])

    def _lose_probe(self, cause: str) -> None:
        """Under `run` nothing will stand in for it. An attach goes on from outside."""
        self.mailbox = None
        self.writer.note(Gap(self._heard_ns, None if self.process.mode == "run" else time.time_ns(), cause))
        self.alarms += gap_warnings([Gap(0, 0, cause)], 0)

    def _take_note(self, note: Any) -> list[Any]:
        """Act on one of the probe's records, and return what is to be stored of it."""
        match note := self._sources.cells.within(note):
            case Cell():
                return []
            case AutoGraphMap():
                self._sources.add_autograph_map(note.lines)
                return []
            case Window():
                return self._keep_window(note)
            case Runtime():
                self._on_cpu = not note.gpus
                return [note, *self._gpus.follow(note)]
            case Mark(kind="exit") if system.is_running(self.pid):
                self._poll_counters()  # the last chance to read its peak of memory
            case Thread():
                return [replace(note, pid=self.pid)]
            case Gap(end_ns=None) if self.process.mode != "run":
                return [replace(note, end_ns=time.time_ns())]
            case Trouble(code="fault"):
                self.alarms.append(mask_text(str(note)))
            case Pipeline():
                self._python_input |= any(stage.python for stage in note.stages)
            case Census(kept=[_, *_]):
                kept = tuple(map(self._sources.placed, note.kept or ()))
                return [*self._sources.cite((each.file, each.line) for each in kept), replace(note, kept=kept)]
            case Crash():
                return [*self._sources.cite(frame[:2] for frame in note.stack), note]
            case Graph():
                return [*self._sources.cite(frame[:2] for stack in note.stacks for frame in stack.frames), note]
        cited = [note, *getattr(note, "stages", ()), *getattr(note, "layers", ())]
        cited += [choice.place for choice in getattr(note, "choices", ())]
        return [*self._sources.cite((getattr(each, "file", None), getattr(each, "line", None)) for each in cited), note]

    def _keep_window(self, window: Window) -> list[Any]:
        """Move a window to where TensorBoard looks for it."""
        if window.path is None:
            return [window]
        when = time.strftime("%Y_%m_%d_%H_%M_%S", time.localtime(window.open_ns / 1e9))
        run = f"{when}_{window.open_ns // 10**6 % 1000:03}_{self.pid}"
        path = Path("plugins", "profile", run, f"{self.process.host or 'host'}.xplane.pb")
        with contextlib.suppress(OSError):
            if self.mailbox and self.mailbox.take_window(self._own_pid, window.path, self.writer.recording / path):
                self._traced = True
                checksum = zlib.crc32((self.writer.recording / path).read_bytes())
                return [replace(window, path=path.as_posix(), crc32=checksum)]
        return [replace(window, path=None), Notice("A trace window was lost: it could not be written.")]

    def _write_samples(self, samples: Samples, threads: list[Thread], is_last: bool = False) -> None:
        self._has_samples = self._has_samples or len(samples) > 0
        self._held.add(self._interner.take(), samples)
        awaited = bool(self.mailbox and not is_last and self._sources.cells.unnamed(self._held.frames.file))
        frames, samples = self._held.take(awaited, time.monotonic())
        frames = self._sources.original(frames)
        self.writer.note(*threads, *self._sources.cite_frames(frames), *self._sources.take_listings())
        self.health.append(frames)
        self.health.append(samples)
