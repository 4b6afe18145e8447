"""Run when told to, for as long as told, and report when each step ended.

A position names a moment of the job, and is the same in every copy that does the same work. Its upper half counts
Keras's epochs and passes of evaluation, and its lower half the steps since the last of those began or ended.
"""

from __future__ import annotations

import atexit
import fcntl
import json
import os
import sys
from _thread import RLock
from time import monotonic_ns
from typing import Any, Callable

from . import queued
from .wrapping import observe

READY, TRAIN, EVAL, PREDICT, EDGE, EXIT = range(6)
_SEGMENT, _PROCESS = 1 << 32, 1 << 56


class Turns:
    def __init__(self, directory: str) -> None:
        self._directory, self._lock = directory, RLock()
        self.parts: dict[str, Callable[[], Any]] = {}
        """What else goes into each report."""
        self.closing_parts: dict[str, Callable[[], Any]] = {}
        """What goes only into the last report, because finding it out would disturb the job."""
        self.on_tick: Callable[[], None] | None = None
        self.outputs: Any = None
        """Those of the latest step, which may not have been worked out yet."""
        self.new_pass = False
        self.stalled_ns = 0
        self.facts: dict[str, Any] = {}
        self._joined = self._off = False
        self._position = self._clock_ns = self._began_ns = 0
        self._ticks: list[tuple[int, ...]] = []
        """Each has its position, clock, kind, steps, whether a pass began, and the time that it stalled."""
        self._order: dict[str, Any] = {}
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        self._off, self._lock = self._joined, RLock()

    def ready(self) -> None:
        """Start-up is over. The first process to say so is the one that takes turns."""
        with self._lock:
            if self._joined:
                return
            self._joined = True
            self._orders = open(os.open(os.path.join(self._directory, "orders"), os.O_RDWR), "rb")  # noqa: SIM115
            self._reports = os.open(os.path.join(self._directory, "reports"), os.O_WRONLY)
            claim = os.open(os.path.join(self._directory, "claim"), os.O_WRONLY | os.O_APPEND)
            try:
                fcntl.lockf(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                self._send({"several": True})
                self._off = True
                return
            self._position = os.fstat(claim).st_size % 64 * _PROCESS  # a script may train in one after another
            os.write(claim, b".")
            atexit.register(self._exit)
            self.facts["versions"] = _versions()
            self._ticks.append((self._position, 0, READY, 0, False, 0))
            self._wait()

    def tick(self, kind: int, steps: int = 0) -> None:
        """Some steps have ended, or with none, a segment."""
        if not self._joined:
            self.ready()
        if self._off:
            return
        with self._lock:
            self._position += steps or _SEGMENT - self._position % _SEGMENT
            spent_ns, order = monotonic_ns() - self._began_ns, self._order
            self._ticks.append((self._position, self._clock_ns + spent_ns, kind, steps, self.new_pass, self.stalled_ns))
            self.new_pass, self.stalled_ns = False, 0
            if self.on_tick:
                self.on_tick()
            if spent_ns < order["least_ns"] or self._position < order["position"] or kind == EXIT:
                return
            if sum(tick[3] for tick in self._ticks) >= order["steps"] or spent_ns >= order["enough_ns"]:
                self._end_turn()

    def _end_turn(self) -> None:
        observe(queued.wait_for, (self.outputs,))
        self._clock_ns += monotonic_ns() - self._began_ns
        position, _, *rest = self._ticks.pop()
        self._ticks.append((position, self._clock_ns, *rest))
        self._wait()

    def _wait(self) -> None:
        self._report()
        self._order = json.loads(self._orders.readline())
        if self._order["leave"]:
            probe = getattr(sys.modules.get("_tfscope_probe"), "current", None)
            if probe is not None:
                probe.finish()
            self._send({name: make() for name, make in self.closing_parts.items()})
            self._orders.readline()
        self._began_ns, self.stalled_ns = monotonic_ns(), 0

    def _exit(self) -> None:
        if not self._off:
            self.tick(EXIT)
            self._report(last=True)
            self._off = True

    def _report(self, last: bool = False) -> None:
        ticks, self._ticks = self._ticks, []
        gpus = queued.tensorflow_accelerators()
        makers = {**self.parts, **self.closing_parts} if last else self.parts
        parts = {name: make() for name, make in makers.items()}
        self._send({"ticks": ticks, "last": last, "accelerators": gpus, **self.facts, **parts})

    def _send(self, report: dict[str, Any]) -> None:
        data = memoryview(json.dumps(report).encode() + b"\n")
        while data:
            data = data[os.write(self._reports, data) :]


def _versions() -> dict[str, str]:
    loaded = {
        name: getattr(sys.modules.get(name), "__version__", None)
        for name in ("tensorflow", "keras", "tf_keras", "numpy")
    }
    return {"python": sys.version.split()[0], **{name: each for name, each in loaded.items() if isinstance(each, str)}}
