"""Record one live process: poll its collectors and append what they yield to the store."""

from __future__ import annotations

import contextlib
import json
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

from tfscope import store
from tfscope.collectors import system
from tfscope.collectors.mailbox import Delivery, Mailbox
from tfscope.collectors.nvml import Gpus
from tfscope.collectors.pyspy import PySpy
from tfscope.collectors.sources import Sources
from tfscope.recording.notes import Ended, Notice, Thread
from tfscope.recording.tables import FrameInterner, Samples, Steps

POLL_S = 0.5
STACK_BUDGET = 0.02
# How long the probe gets to take its hooks out; it looks for orders every 0.4 s.
DETACH_S = 2.0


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
    ) -> None:
        """`recording` must exist (`store.create`). A `mailbox` may also be assigned later, once a probe is in."""
        self.pid, self.mailbox = pid, mailbox
        self.process = system.describe(pid, mode)
        self.writer = writer or store.Writer(recording, f"{self.process.host}-{pid}")
        self.last_steps = Steps.empty()
        """The rows that the last poll brought. The newest may come again, longer."""
        self.has_steps = False
        self._own_pid, self._started = system.own_pid(pid), system.start_ticks(pid)
        self._interner, self._sources = FrameInterner(), Sources(pid)
        self._counters, self._gpus = system.SystemCounters(pid), Gpus(pid, system.environment_of(pid))
        self._counters_every_s, self._counted_at = counters_every_s, -counters_every_s
        self.pyspy = PySpy(pid, Path(tempfile.gettempdir()), self._interner, budget=stack_budget, burst_s=burst_s)
        self._sampling_inside = self._has_samples = False
        self._kinds_seen: set[int] = set()
        self.writer.note(self.process, *self._gpus.notes())

    def poll(self) -> None:
        self._poll_probe()
        self._write_samples(*self.pyspy.poll())
        if self.pyspy.failure and self.mailbox and not self._sampling_inside and self._py_spy_is_out():
            self._sample_inside(self.mailbox)
        if time.monotonic() - self._counted_at >= self._counters_every_s:
            self._poll_counters()

    def stop_stacks(self) -> None:
        """For a launcher, whose children are watched in their own right."""
        self._write_samples(*self.pyspy.close())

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
        ended = Ended(time.time_ns(), job_ended or not running, exit_status)
        self._poll_probe()
        self.stop_stacks()
        if self.pyspy.failure and not self._has_samples:
            self.writer.note(Notice(f"There are no Python stacks: {self.pyspy.failure}. `tfscope doctor` says more."))
        if self.writer.error:
            self.writer.note(Notice(f"Some data could not be written ({self.writer.error})."))
        self.writer.note(ended)
        self.writer.close()
        self._gpus.close()

    def _py_spy_is_out(self) -> bool:
        """Refused, or still failing when the job is already training."""
        return self.pyspy.denied or (self.has_steps and not self._has_samples)

    def _sample_inside(self, mailbox: Mailbox) -> None:
        if self._own_pid in mailbox.pids():
            self._sampling_inside = True
            self.stop_stacks()
            mailbox.request_samples(self._own_pid)
            self.writer.note(Notice(f"Stacks come from a sampler inside the job, because {self.pyspy.failure}."))

    def _poll_counters(self) -> None:
        self._counted_at = time.monotonic()
        self.writer.append(self._counters.poll())
        self.writer.append(self._gpus.poll())

    def _poll_probe(self) -> None:
        delivery = self.mailbox.read(self._own_pid) if self.mailbox else Delivery()
        notes = [(kind, self._take_note(kind, fields)) for kind, fields in delivery.notes]
        self.writer.raw_notes([(kind, _as_json(fields)) for kind, fields in notes if fields is not None])
        self.writer.append(delivery.calls)
        self.writer.append(delivery.steps)
        self.last_steps = delivery.steps
        if fresh := set(delivery.steps.kind.tolist()) - self._kinds_seen:
            self._kinds_seen |= fresh
            self.has_steps = True
            self.pyspy.boost()
        rows = [
            (start_ns, end_ns, self.pid, thread, self._interner.intern(stack))
            for start_ns, end_ns, thread, stack in delivery.stacks
        ]
        self._write_samples(Samples.from_rows(rows), [])

    def _take_note(self, kind: str, fields: dict[str, Any]) -> dict[str, Any] | None:
        """Act on one of the probe's notes, and return it as it should be stored."""
        if kind == "Cell":
            self._sources.add_cell(**fields)
        elif kind == "AutoGraphMap":
            self._sources.add_autograph_map(**fields)
        elif kind == "Window":
            return {**fields, "path": fields["path"] and self._keep_window(fields["path"], fields["open_ns"])}
        elif kind == "Thread":
            return {**fields, "pid": self.pid}
        else:
            cited = [fields, *fields.get("stages", ())]
            self.writer.note(*self._sources.cite((each.get("file"), each.get("line")) for each in cited))
            return fields
        return None

    def _keep_window(self, name: str, open_ns: int) -> str | None:
        """Move a window to where TensorBoard looks for it."""
        when = time.strftime("%Y_%m_%d_%H_%M_%S", time.localtime(open_ns / 1e9))
        run = f"{when}_{open_ns // 10**6 % 1000:03}_{self.pid}"
        path = Path("plugins", "profile", run, f"{self.process.host or 'host'}.xplane.pb")
        with contextlib.suppress(OSError):
            if self.mailbox and self.mailbox.take_window(self._own_pid, name, self.writer.recording / path):
                return path.as_posix()
        self.writer.note(Notice("A trace window was lost: it could not be written."))
        return None

    def _write_samples(self, samples: Samples, threads: list[Thread]) -> None:
        frames = self._sources.original(self._interner.take())
        self.writer.note(*threads, *self._sources.cite_frames(frames))
        self.writer.append(frames)
        self.writer.append(samples)
        self._has_samples = self._has_samples or len(samples) > 0


def _as_json(fields: dict[str, Any]) -> str:
    """Lone surrogates, which a path can hold, are not valid in JSON."""
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()
