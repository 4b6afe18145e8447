"""Find the end of each step, at a few microseconds a step: far less than the probe, whose cost would skew a ratio.

Outside Keras's loops a step is a gradient. So an eager step and the same step in a tf.function count alike.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from time import monotonic_ns
from types import FrameType
from typing import Any

from ..probe import arguments, graphs
from ..probe.executions import Executions
from ..probe.objects import Remembered, fields, name_of, whole_number
from ..probe.places import is_keras_loop
from ..probe.runtime import is_eager
from .turns import EDGE, EVAL, PREDICT, TRAIN, Turns
from .wrapping import TRAINERS, Imports, after, argument, before, homes

CALLBACKS, TAPES, FUNCTIONS = homes("epoch_begin"), homes("gradient"), homes("function")


def default_graph() -> Any:
    return sys.modules["tensorflow.python.framework.ops"].get_default_graph()


def fetched_ops(session: Any, fetches: Any) -> list[Any]:
    leaves = (each.values if hasattr(each, "indices") else each for each in arguments.leaves(fetches))
    found = [session.graph.as_graph_element(each) for each in leaves if each is not None]
    return graphs.ancestors(getattr(each, "op", each) for each in found)


def is_prediction(function: Any) -> bool:
    """Tell whether it is a tf.function of a model's `predict_step`, which counts as a call of `predict`."""
    return name_of(function) == "predict_step"


def _executions_here(callbacks: Any) -> Executions | None:
    """Return the counter for the Keras loop that is calling. A job that drives its callbacks by hand has none."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_keras_loop(frame.f_code):
        frame = frame.f_back
    return None if frame is None else Executions(callbacks, frame)


class Steps:
    def __init__(self, imports: Imports, turns: Turns) -> None:
        self._turns = turns
        self._batch: int | None = None
        self._executions: dict[int, Executions | None] = {}
        self._in_call = self._in_fit = self._by_hand = False
        self._is_one_step = False
        """Whether the fit under way has only one. It then counts as `train_on_batch` would, and has no epoch."""
        self._traced: Remembered[int] = Remembered()
        self._gradients = 0
        self._weights: Remembered[int] = Remembered()
        self._sessions: dict[tuple[int, ...], bool] = {}
        for event, around in {
            "train_begin": before(self._fit_begins),
            "train_end": after(self._fit_ends),
            "epoch_begin": before(self._epoch_begins),
            "epoch_end": before(self._epoch_ends),
            "test_begin": before(self._test_begins),
            "test_end": before(self._edge),
            "train_batch_begin": before(self._batch_begins),
            "test_batch_begin": before(self._batch_begins),
            "train_batch_end": after(lambda *args, **kwargs: self._batch_ends(TRAIN, *args, **kwargs)),
            "test_batch_end": after(lambda *args, **kwargs: self._batch_ends(EVAL, *args, **kwargs)),
        }.items():
            imports.wrap(CALLBACKS, f"CallbackList.on_{event}", around)
        for method in ("predict", "predict_on_batch", "test_on_batch"):
            imports.wrap(TRAINERS, f"*.{method}", self._prediction)
        imports.wrap(TAPES, "GradientTape.__enter__", before(lambda _: turns.ready()))
        imports.wrap(TAPES, "GradientTape.gradient", after(self._gradient))
        imports.wrap(FUNCTIONS, "Function.__call__", self._function)
        imports.wrap(homes("iterator"), "OwnedIterator._create_iterator", before(self._iterator))
        imports.after(homes("iterator")[0], self._time_drops)
        imports.wrap(homes("session_run"), "BaseSession.run", self._session_run)
        python_input = before(lambda *_, **__: turns.facts.update(python_input=True))
        imports.wrap(["tensorflow.python.ops.script_ops"], "_internal_py_func", python_input)
        imports.wrap(["tfscope.api"], "step", before(self._marked_step))
        imports.wrap(["tfscope.api"], "epoch", before(lambda *_, **__: setattr(turns, "new_pass", True)))

    @property
    def _inside(self) -> bool:
        return self._in_call or self._by_hand or self._batch is not None

    def _marked_step(self, *_: Any, **__: Any) -> None:
        """As one begins, the one before has ended."""
        if self._by_hand:
            self._turns.tick(TRAIN, 1)
        self._by_hand = True
        self._turns.ready()

    def _fit_begins(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self._in_fit, self._batch = True, None
        self._executions[TRAIN] = _executions_here(callbacks)
        params = fields(callbacks).get("params") or {}
        plan = whole_number(params.get("epochs")), whole_number(params.get("steps"))
        self._is_one_step = plan == (1, 1)
        if not self._is_one_step:
            self._turns.new_pass = False  # the job may have looked at a batch, which began no pass of training
            self._turns.facts["plan"] = plan
        self._turns.ready()

    def _fit_ends(self, *_: Any, **__: Any) -> None:
        self._in_fit = False
        self._edge()
        self._is_one_step = False

    def _epoch_begins(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self._edge()
        self._turns.new_pass |= not self._is_one_step
        executions = self._executions.get(TRAIN)
        if executions is not None:
            executions.epoch_begins(callbacks)

    def _test_begins(self, callbacks: Any, *_: Any, **__: Any) -> None:
        self._executions[EVAL] = _executions_here(callbacks)
        self._epoch_ends(callbacks)

    def _epoch_ends(self, callbacks: Any, *_: Any, **__: Any) -> None:
        """Older Keras 3 ends no execution in which the data ran out, though some of its steps ran."""
        executions = self._executions.get(TRAIN)
        if executions is not None and self._in_fit and self._batch is not None and not self._by_hand:
            steps = executions.correction(callbacks, unfinished=True)
            if steps > 0:
                self._turns.tick(TRAIN, steps)
        self._edge()

    def _edge(self, *_: Any, **__: Any) -> None:
        self._batch = None  # a step that found no data never ends
        if not self._is_one_step:
            self._turns.tick(EDGE)

    def _batch_begins(self, *args: Any, **kwargs: Any) -> None:
        self._batch = whole_number(argument(args, kwargs, 1, "batch")) or 0

    def _batch_ends(self, kind: int, *args: Any, **kwargs: Any) -> None:
        first, self._batch = self._batch, None
        if first is None or self._by_hand:
            return
        self._turns.outputs = argument(args, kwargs, 2, "logs")
        executions = self._executions.get(kind)
        steps = 1
        if executions is not None:
            steps = executions.ended(first, whole_number(argument(args, kwargs, 1, "batch")) or 0)
            if executions.stops_at is None:  # any execution may be the last, and a short one
                steps += min(executions.correction(args[0]), 0)
        self._turns.tick(kind, steps)

    def _prediction(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._inside:
            return original(*args, **kwargs)
        self._turns.ready()
        self._in_call = True
        try:
            result = original(*args, **kwargs)
        finally:
            self._in_call = False
        self._turns.tick(PREDICT, 1)
        return result

    def _gradient(self, *_: Any, **__: Any) -> None:
        if not is_eager():
            self._gradients = (self._traced.get(default_graph()) or 0) + 1
            self._traced.put(default_graph(), self._gradients)
        elif not self._inside:
            self._turns.tick(TRAIN, 1)

    def _function(*args: Any, **kwargs: Any) -> Any:
        self, original, function = args[:3]  # the job's own keywords may have any name
        if self._inside or not is_eager():
            return original(*args[2:], **kwargs)
        if is_prediction(function):
            return self._prediction(*args[1:], **kwargs)
        self._gradients = 0
        result = original(*args[2:], **kwargs)
        if self._gradients:
            self._weights.put(function, self._gradients)
        steps, self._gradients = self._weights.get(function), 0
        if steps:
            self._turns.tick(TRAIN, steps)
        return result

    def _iterator(self, *_: Any, **__: Any) -> None:
        if not (self._inside or self._in_fit):
            self._turns.new_pass = True

    def _time_drops(self, module: Any) -> None:
        """TensorFlow can stall when an iterator is dropped, at random, and for longer in a copy that has waited."""
        turns, clock, is_training = self._turns, monotonic_ns, get_ident().__eq__

        def drop(iterator: Any, thread: Any = get_ident) -> None:
            began_ns = clock()
            vars(iterator).clear()
            turns.stalled_ns += (clock() - began_ns) * is_training(thread())

        if hasattr(module, "OwnedIterator") and not hasattr(module.OwnedIterator, "__del__"):
            module.OwnedIterator.__del__ = drop

    def _session_run(self, original: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
        fetches = argument(args, kwargs, 0, "fetches")
        key = tuple(map(id, arguments.leaves(fetches)))
        if key not in self._sessions:
            self._sessions[key] = graphs.traits(fetched_ops(session, fetches)).kind == "train"
        trains = self._sessions[key] and not self._inside
        if trains:
            self._turns.ready()
        result = original(session, *args, **kwargs)
        if trains:
            self._turns.tick(TRAIN, 1)
        return result
