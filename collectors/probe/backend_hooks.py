"""What the probe learns from Keras 3 on JAX and PyTorch. Each public method observes one of `hooks.HOOKS`.

Their step functions are closures, or are compiled, and cannot be hooked. So a step's call is the time between its two
callbacks, less the fetching of its batch.
"""

from __future__ import annotations

from _thread import get_ident
from time import sleep
from typing import Any

from . import arguments, records, settings, threads
from .calls import NEW_SHAPE, Call
from .graphs import Traits
from .guard import Guard, attempt
from .journal import Journal
from .objects import fields, is_library_object
from .outbox import now_ns
from .splice import Underway, on_return

MAX_RETRACES = 1000
_INPUT, _SYNC = Traits("input"), Traits("sync")


class BackendHooks:
    def __init__(self, journal: Journal, guard: Guard) -> None:
        self._journal, self._calls, self._guard = journal, journal.calls, guard
        self._since_ns = 0  # when the last thing ended that is no part of the next call
        self._compiled = False
        self._shapes: tuple[list[arguments.Shape], ...] = ([], [])  # the last two that differ
        self._compiles: dict[int, tuple[int, list[arguments.Shape]]] = {}  # by site: the last one's model and shapes
        self._retraces = 0
        self._loss: Any = None  # the last training step's, on JAX

    def step_begins(self) -> Underway | None:
        """From `on_*_batch_begin`."""
        return on_return(self._mark) if self._calls.is_outermost(True) else None

    def step_ends(self, mode: str, model: Any, logs: Any) -> None:
        """From `on_*_batch_end`."""
        if self._since_ns and self._calls.is_outermost():
            if type(logs) is dict and is_library_object(logs.get("loss"), "jax", "ArrayImpl"):
                self._journal.windows.step_gave(logs["loss"])
                self._loss = logs["loss"] if mode == "train" else None
            self._step_ended(self._since(mode + "_function", _traits(mode, model)), model)
            self._since_ns = 0

    def pass_changes(self, validating: bool) -> None:
        """JAX queues validation behind the training steps. A thread notes when those end, so that the job need not."""
        loss, self._loss = self._loss, None
        if validating and loss is not None:
            threads.start(self._guard.run, self._await, loss)

    def _await(self, loss: Any) -> None:
        began_ns = now_ns()
        while self._guard.on and attempt(loss.is_ready) is False:
            sleep(0.001 + (now_ns() - began_ns) / 1e9 / 50)
        self._journal.steps.mark("drained")

    def _mark(self) -> None:
        self._since_ns, self._compiled = now_ns(), False

    def _since(self, name: str, traits: Traits) -> Call:
        call = self._calls.begin(Call(self._calls.end, name, traits, False, None))
        call.start_ns = max(self._since_ns, self._calls.ended_ns)  # tf.data's hooks may have timed a part of it
        return call

    def _step_ended(self, call: Call, model: Any) -> None:
        call.flags = NEW_SHAPE * self._compiled
        site = self._calls.end(call)
        if self._compiled and site is not None:
            before, self._compiles[site] = self._compiles.get(site), (id(model), self._shapes[1])
            if before is not None and self._retraces < MAX_RETRACES:
                self._retraces += 1
                self._journal.outbox.send(records.Retrace(call.start_ns, site, *self._why(id(model), *before)))
        self._compiled = False

    def _why(self, model: int, model_before: int, shapes_before: list[arguments.Shape]) -> tuple[str, ...]:
        # On a GPU, Keras fetches one batch ahead.
        shapes = next((each for each in self._shapes[::-1] if each and each != shapes_before), None)
        if model != model_before or shapes is None or not shapes_before:
            return ("new_model" if model != model_before else "new_function",)
        old, new = next((pair for pair in zip(shapes_before, shapes) if pair[0] != pair[1]), (shapes_before, shapes))
        return "shape", "data", str(old), str(new)

    def saw(self, batch: Any, stacked: bool = False) -> None:
        """`stacked` batches are those of several steps."""
        shapes = [shape[stacked:] for shape in arguments.shapes(batch)]
        if shapes != self._shapes[1]:
            self._shapes = self._shapes[1], shapes
        self._journal.steps.batch_size = arguments.batch_size(shapes)

    def batch_made(self, data: Any, *rest: Any) -> Underway | None:
        if not self._since_ns or not self._calls.is_outermost():
            return None
        self.saw(data, len(rest) > 1 and rest[1] is True)
        return on_return(self._fetched)

    def _fetched(self) -> None:
        self._calls.end(self._since("next", _INPUT))

    def next_batch(self, *_: Any) -> Call | None:
        return self._calls.begin(Call(self._calls.end, "next", _INPUT, False, None)) if self._outermost() else None

    def new_pass(self, *_: Any) -> Call | None:
        return self._calls.begin(Call(self._calls.end, "iter", _INPUT, False, None)) if self._outermost() else None

    def _outermost(self) -> bool:
        self._since_ns = 0  # a step that ran out of data never ends
        return self._calls.is_outermost()

    def one_batch(self, model: Any, *inputs: Any) -> Call | None:
        if not self._calls.is_outermost(True):
            return None
        mode = ("predict", "test", "train")[(len(inputs) > 1) + (len(inputs) > 4)]  # by the method's parameters
        self._compiled = False
        call = Call(lambda call: self._step_ended(call, model), mode + "_function", _traits(mode, model), False, inputs)
        self._calls.begin(call)
        self.saw(inputs[:2])
        return call

    def result(self, *logs: Any) -> Call | None:
        if (logs and logs[0] is None) or not self._calls.is_outermost():
            return None
        call = Call(self._calls.end_wait, "logs", _SYNC, False, None)
        call.start_ns = now_ns()
        return call

    def compiling(self, *_: Any) -> None:
        self._compiled = self._compiled or get_ident() == self._calls.thread

    def profiler_server(self, *_: Any) -> None:
        if settings.backend() == "jax":
            self._journal.windows.give_way(paused=get_ident() == self._calls.thread)


def _traits(mode: str, model: Any) -> Traits:
    return Traits("train" if mode == "train" else "model", jit=fields(model).get("_jit_compile") is True)
