"""One running copy of a job: start it, give it a turn, and end it. `collectors/trial/` is the other end."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import psutil

from tfscope.analyzers.compare.turns import Log
from tfscope.collectors import trial
from tfscope.collectors.probe.cgroup import Cgroup, read_text
from tfscope.collectors.process import system
from tfscope.collectors.process.discovery import has_tensorflow
from tfscope.collectors.process.nvml import CardUse
from tfscope.collectors.trial.layer import Layer
from tfscope.collectors.trial.reference import FILE_NAME, GROWING_FILE_NAME
from tfscope.live.env_command import without_variables
from tfscope.live.launch import Launch
from tfscope.live.unprobed import is_isolated
from tfscope.recording.secrets import mask_text
from tfscope.storage import manifest
from tfscope.storage.private import open_private
from tfscope.trials.cards import count_in_use
from tfscope.trials.choice import new_scratch
from tfscope.trials.compiler_caches import CompilerCaches
from tfscope.trials.failures import Ending, overlay_failed, sandbox_fault
from tfscope.trials.reference import Reference, allowed_bytes
from tfscope.trials.sandbox import Sandbox
from tfscope.trials.warden import layer_reads, refusals

Mode = Literal["timing", "survey", "check", "deterministic", "rehearsal"]
POLL_S = 0.1
BOOT = str(Path(trial.__file__).resolve().with_name("boot"))
CLOSING_S = 5.0
# A copy is ended before it takes the last of the machine's memory, or of the disk that holds its writes.
SPARE_BYTES = 300 * 2**20
TENSORFLOW_ERRORS = "tensorflow.python.framework.errors_impl."
UNREACHABLE = (
    "replaces or ignores PYTHONPATH, by which tfscope sees its steps. Have the wrapper add to it, as in "
    "PYTHONPATH=yours:$PYTHONPATH, and run Python without -I, -E or -S"
)
RANKS_ADVICE = "ranks wait for one another, and so cannot take turns. Give the command of a single process"


class Failed(Exception):
    """The copy crashed, hung or cannot be used. The message follows its name in a sentence."""

    def __init__(self, copy: Copy, message: str, status: int = 1, said: str = "", overlay_failed: bool = False) -> None:
        super().__init__(message)
        self.copy, self.status, self.said = copy, status, said or message
        self.overlay_failed = overlay_failed


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Variant:
    """A way to run the job."""

    command: Sequence[str]
    files: Mapping[Path, bytes] = field(default_factory=dict)
    """What it sees in place of the files at these paths."""
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """Where and how long copies run."""

    sandbox: Sandbox
    directory: Path
    deadline: float
    """On the monotonic clock."""
    idle: Callable[[], None] = lambda: None
    """Is called now and then while a copy is awaited."""
    cards: Sequence[CardUse] = ()
    """The GPUs as they were before the first copy."""
    needs_gpu: bool = False
    """Whether the first copy used one."""
    caches: CompilerCaches | None = None
    """Without them, each copy compiles for itself."""


def free_bytes() -> int:
    limited = Cgroup(read_text("/proc/self/cgroup")).available_bytes()
    return min(int(psutil.virtual_memory().available), 2**62 if limited is None else limited)


class Copy:
    def __init__(
        self,
        variant: Variant,
        place: Place,
        log: Path,
        mode: Mode = "timing",
        record: Path | None = None,
        follows: Reference | None = None,
    ) -> None:
        """With `record`, it runs under the probe too.

        A checked copy saves a reference of its own, unless it `follows` another's and is given those variables.
        """
        self._follows = follows
        self.variant, self.place, self._output = variant, place, log
        self.log = Log()
        self.ended = False
        self.is_waiting = False
        """Whether it is stopped between two turns."""
        self.peak_bytes = 0
        self.gpus = 0
        """How many it has been seen to use."""
        self.longest_wait_s = 0.0
        self.facts: dict[str, Any] = {}
        """The latest of each other thing that it has reported."""
        self.series: dict[str, list[Any]] = {}
        """The lists that each of its reports adds to."""
        self._groups: set[int] = set()
        self._looked_at, self._unread = 0.0, b""
        with contextlib.ExitStack() as stack:
            self._scratch = stack.enter_context(new_scratch())
            self._spare_disk_bytes = min(SPARE_BYTES, shutil.disk_usage(self._scratch).free // 4)
            self._start(variant, mode, record, stack)
            self._stack = stack.pop_all()

    def _start(self, variant: Variant, mode: Mode, record: Path | None, stack: contextlib.ExitStack) -> None:
        sandbox, io = self.place.sandbox, self._scratch / "io"
        command, variables = without_variables(variant.command, {"PYTHONPATH", *variant.environment})
        setup = sandbox.set_up(command, self.place.directory, variant.files, self._scratch)
        self.layer = setup.layer
        (io / "out").mkdir()
        (io / "claim").touch()
        for name in ("orders", "reports"):
            os.mkfifo(io / name)
        self._orders, self._reports = (os.open(io / name, os.O_RDWR) for name in ("orders", "reports"))
        stack.callback(os.close, self._orders)
        stack.callback(os.close, self._reports)
        self._io = io
        self.reference = self._follows or Reference(io / FILE_NAME)
        if self._follows:
            (io / GROWING_FILE_NAME).touch()
            self._pass_on_reference()
        else:
            stack.callback(setattr, self.reference, "is_complete", True)
        settings = {
            "check": mode not in ("timing", "survey"),
            "survey": mode not in ("timing", "rehearsal"),
            "deterministic": mode == "deterministic",
            "rehearsal": mode == "rehearsal",
            "follows_reference": self._follows is not None,
            "reference_bytes": allowed_bytes(io),
            "draw_sites": self.reference.draw_sites,
            "writable": str(io),
            "layer": setup.layer and str(setup.layer),
            "patched": list(map(str, variant.files)),
            "supervised": sandbox.supervised,
            "largest_copy_bytes": sandbox.largest_copy_bytes,
        }
        (io / "settings.json").write_text(json.dumps(settings))
        environment = {"PYTHONHASHSEED": "0", "MPLBACKEND": "agg", **os.environ, **variables, **setup.environment}
        environment |= {**variant.environment, "TFSCOPE_TRIAL": str(io)}
        self._caches = self.place.caches
        if self._caches:
            environment |= self._caches.lend(io / "compiled", variant.environment, environment)
        path = [BOOT, environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        self._began, self._launch = time.monotonic(), None
        with open_private(self._output) as output:
            if record:
                manifest.create(record, list(variant.command))
                self._launch = Launch(setup.command, record, environment=environment, output=output, mailbox_in=io)
                self._warden = self._launch.job
            else:
                streams: Any = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                self._warden = subprocess.Popen(setup.command, env=environment, **streams)
        stack.callback(self._warden.wait)
        stack.callback(self._warden.terminate)
        if self._launch:  # which closes first, or the recording would say that the job was killed
            stack.callback(self._launch.close)

    def _pass_on_reference(self) -> None:
        """Hand over what the original has saved so far."""
        growing = self._io / GROWING_FILE_NAME
        if self._follows and growing.exists():
            self._follows.append_to(self._io / FILE_NAME)
            if self._follows.is_complete:
                growing.unlink()

    def __enter__(self) -> Copy:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End it. What it has reported stays."""
        self.is_waiting = False
        self._stack.close()

    @property
    def had_reads_diverted(self) -> bool:
        """Whether native code has read a file that the job wrote outside its Layer's paths."""
        return os.path.exists(layer_reads.marker(str(self._scratch)))

    def arrive(self, patience_s: float | None = None) -> None:
        """Wait until start-up is over."""
        arrive_together([self], patience_s)

    def turn(
        self,
        least_s: float = 0.0,
        position: int = 0,
        steps: int = 0,
        enough_s: float = 0.0,
        patience_s: float | None = None,
    ) -> None:
        """Run for `least_s` and up to `position`, and on until it has made `steps` or run for `enough_s`."""
        self.begin_turn(least_s, position, steps, enough_s)
        began = time.monotonic()
        while not self.listen(POLL_S):
            self.check_on(began, patience_s and patience_s + least_s)
        self.longest_wait_s = max(self.longest_wait_s, time.monotonic() - began)

    def begin_turn(self, least_s: float = 0.0, position: int = 0, steps: int = 0, enough_s: float = 0.0) -> None:
        """Give it a turn, and do not wait for its end."""
        self._order(least_ns=least_s * 1e9, position=position, steps=steps, enough_ns=enough_s * 1e9, leave=False)

    def finish(self) -> None:
        """Have it close its recording and send its last report. It takes no turn after this."""
        if not self.ended:
            self._order(leave=True)
            self.listen(CLOSING_S)
        if self._launch:
            self._launch.poll()

    def _order(self, **order: object) -> None:
        self.is_waiting = False
        os.write(self._orders, json.dumps(order).encode() + b"\n")
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def listen(self, seconds: float) -> bool:
        """Whether it has ended or waits for a turn. If it waits it is stopped, or its prefetcher would work on."""
        exited = self._warden.returncode is not None if self._launch else self._warden.poll() is not None
        while select.select([self._reports], [], [], 0 if exited else seconds)[0]:
            *lines, self._unread = (self._unread + os.read(self._reports, 2**20)).split(b"\n")
            reports = list(map(json.loads, lines))  # several processes may have written at once
            for report in reports:
                waits = bool(report.get("ticks")) and not report["last"] and not self._launch
                if waits:
                    self._signal(signal.SIGSTOP)
                self._take(report)
                if waits:
                    self._look()
                    self.is_waiting = True
            if not all(report.get("last") for report in reports):
                return True
        if exited and self._warden.returncode:
            raise self._failure(self._warden.returncode)
        self.ended = exited
        return exited

    def _take(self, report: dict[str, Any]) -> None:
        if report.get("several"):
            raise Failed(self, f"trains in several processes at once: {RANKS_ADVICE}")
        if not self.log.position:
            self.log.startup_s = time.monotonic() - self._began
        had_steps = any(self.log.steps)
        self.log.add(report.pop("ticks", ()))
        if not had_steps and not report.get("last"):
            self._count_gpus()
        if self._caches and any(self.log.steps):
            self._caches.collect(self._io / "compiled", self.variant.environment)
        if self.gpus:  # only TensorFlow's are counted inside the copy
            report["accelerators"] = self.gpus
        for name, items in report.pop("series", {}).items():
            self.series.setdefault(name, []).extend(items)
        if self._follows is None and "draw_sites" in report:
            self.reference.draw_sites = report["draw_sites"]
        self.facts |= report

    def _count_gpus(self) -> None:
        """Ask until its first step is over, by when any framework has its memory."""
        self.gpus = self.gpus or count_in_use(self.place.cards)
        if self.place.needs_gpu and not self.gpus and any(self.log.steps):
            raise Failed(self, f"fell back to the CPU, where the first copy used a GPU (see {self._output})")

    def _look(self) -> None:
        """Find its processes, which takes some milliseconds."""
        if time.monotonic() - self._looked_at < 1:
            return
        self._looked_at, self._groups, size = time.monotonic(), set(), 0
        for pid in system.descendants(self._warden.pid):
            with contextlib.suppress(OSError, psutil.Error):
                self._groups.add(os.getpgid(pid))
                size += psutil.Process(pid).memory_info().rss
        self.peak_bytes = max(self.peak_bytes, size)
        self._signal(signal.SIGSTOP)

    def check_on(self, since: float, patience_s: float | None) -> None:
        if self._launch:
            self._launch.poll()
        self._pass_on_reference()
        self.place.idle()
        if time.monotonic() > self.place.deadline:
            raise OutOfTime
        if not self.log.position and time.monotonic() - self._looked_at > 1:
            self._refuse_unreachable()
        if patience_s and time.monotonic() - since > patience_s:
            raise Failed(self, f"hung: it finished no turn in {patience_s:.0f} s (see {self._output})")
        if free_bytes() < SPARE_BYTES:
            raise Failed(self, "was stopped, because the machine's memory was running out")
        if shutil.disk_usage(self._scratch).free < self._spare_disk_bytes:
            raise Failed(self, f"was stopped, because its writes were filling {self._scratch.parent}; set TMPDIR")

    def _refuse_unreachable(self) -> None:
        """A job that has not loaded the trial's code would train to its end without reporting a step."""
        self._looked_at = time.monotonic()
        reached = set()
        for pid in filter(has_tensorflow, system.descendants(self._warden.pid)):
            with contextlib.suppress(OSError, psutil.Error):
                process = psutil.Process(pid)
                variables = process.environ()
                if "TFSCOPE_TRIAL" in variables:  # a process that sets its title wipes them all
                    reached.add(BOOT in variables.get("PYTHONPATH", "") and not is_isolated(process))
        if reached == {False}:
            raise Failed(self, UNREACHABLE)

    def _failure(self, status: int) -> Failed:
        with open(self._output, "rb") as file:
            file.seek(max(self._output.stat().st_size - 20_000, 0))
            output = file.read().decode(errors="replace")
        sandbox = self.place.sandbox
        layer = Layer(str(self.layer), sandbox.largest_copy_bytes) if self.layer else None
        ending = Ending(status, output, time.monotonic(), refusals.read(str(self._scratch)), layer)
        error = mask_text(ending.error_line.removeprefix(TENSORFLOW_ERRORS))[:200]
        fault = sandbox_fault(ending, sandbox)
        cause = f". {mask_text(fault)}" if fault else ""
        what = f"{ending.how}: {error}" if error else ending.how
        message, said = f"{what} (see {self._output}){cause}", f"{error or ending.how}{cause}"
        return Failed(self, message, status, said, overlay_failed(ending, sandbox))


def arrive_together(copies: Sequence[Copy], patience_s: float | None) -> None:
    waiting, began = list(copies), time.monotonic()
    while waiting := [copy for copy in waiting if not copy.listen(POLL_S / 2)]:
        waiting[0].check_on(began, patience_s)
