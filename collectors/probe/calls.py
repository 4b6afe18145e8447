"""Time the training thread's outermost calls into TensorFlow, and say where each comes from."""

from __future__ import annotations

import threading
from typing import Any

from . import arguments
from .graphs import Traits
from .inference import LoopInference
from .outbox import Outbox, now_ns
from .places import Place, Places
from .steps import ManualSteps, StepLog
from .windows import Windows

TRACED, FIRST_RUN, NEW_SHAPE = 1, 2, 4
# Another thread becomes the training thread only once this one has not trained for this long.
HANDOVER_NS = 5 * 10**9
# Shorter fetches of a value are not waits, and there can be thousands in a step.
MIN_SYNC_NS = 100_000
_MAX_SITES = 20_000


class Call:
    """One call in progress. Hooks that fire inside it add what they learn."""

    __slots__ = ("concrete", "eager", "flags", "graph", "inputs", "name", "place", "start_ns", "traits")

    def __init__(self, name: str, traits: Traits, eager: bool, inputs: Any) -> None:
        self.name, self.traits, self.eager, self.inputs = name, traits, eager, inputs
        self.flags = 0
        self.graph: str | None = None
        self.concrete: Any = None
        self.place: Place
        self.start_ns = 0


class CallLog:
    def __init__(self, outbox: Outbox, steps: StepLog, manual: ManualSteps, windows: Windows, launched: bool) -> None:
        self._outbox, self._steps, self._manual, self._windows = outbox, steps, manual, windows
        self.places = Places()
        self.inference = LoopInference(steps, self.places.no_loop, launched)
        self.thread = threading.main_thread().ident
        self.current: dict[int, Call] = {}
        self.usual_batch_size = 0
        self._sites: dict[tuple[Any, ...], int] = {}

    def is_training_thread(self, thread: int, may_claim: bool) -> bool:
        if thread != self.thread and may_claim and now_ns() - self._steps.trained_ns > HANDOVER_NS:
            # Threads that TensorFlow made (tf.data's, a strategy's replicas) work for the one that called it.
            known = getattr(threading, "_active", {}).get(thread)
            native = known is None or type(known).__name__ == "_DummyThread"
            if not native and (self.thread not in self.current or known is threading.main_thread()):
                self.thread = thread
        return thread == self.thread

    def begin(self, call: Call) -> None:
        call.place, frames = self.places.here()
        if self._infers(call.place):
            self.inference.arrive(call.place, frames, call.name)
        call.start_ns = now_ns()

    def end(self, call: Call, end_ns: int, succeeded: bool) -> int:
        """Record the call, and return its site."""
        site = self._site(call)
        self._outbox.calls.append((call.start_ns, end_ns, site, call.flags))
        if not call.flags:
            self._windows.in_calls_ns += end_ns - call.start_ns
        if not succeeded:
            if call.traits.kind == "input":
                self.inference.exhausted(call.place)
            return site
        kind, steps = call.traits.kind, self._steps
        if kind in ("train", "model") and not steps.batch_size:
            steps.batch_size = self._batch_size(call)
            if not steps.batch_size and call.traits.reads_input:
                steps.batch_size = self.usual_batch_size
        if self._manual.in_step:
            steps.extend(end_ns)
        elif self._infers(call.place):
            self.inference.finish(call.place, kind, call.name, end_ns)
        return site

    def _batch_size(self, call: Call) -> int:
        """Where the inputs disagree, a size that keeps changing counts nodes or tokens rather than examples."""
        shapes = arguments.shapes(call.inputs)
        size = arguments.batch_size(shapes)
        before, call.place.batch_size = call.place.batch_size, size
        return size if size == before or all(shape[0] == size for shape in shapes if shape) else 0

    def wait(self, name: str, kind: str, start_ns: int, end_ns: int) -> None:
        """Record a finished wait."""
        if end_ns - start_ns >= MIN_SYNC_NS:
            call = Call(name, Traits(kind), False, None)
            call.place, call.start_ns = self.places.here()[0], start_ns
            self.end(call, end_ns, True)

    def _infers(self, place: Place) -> bool:
        return not (place.in_keras_loop or self._manual.in_use)

    def _site(self, call: Call) -> int:
        place = call.place
        key = (place.file, place.line, place.api, call.name, call.traits)
        if key not in self._sites:
            if len(self._sites) >= _MAX_SITES:
                raise OverflowError(f"TensorFlow is called from more than {_MAX_SITES} places")
            self._sites[key] = len(self._sites)
            where = {"file": place.file, "line": place.line, "function": place.function, "api": place.api}
            what = {"name": call.name, "eager": call.eager, "graph": call.graph, **call.traits._asdict()}
            self._outbox.note("Site", id=self._sites[key], **where, **what)
        return self._sites[key]
