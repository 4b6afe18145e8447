"""Hooks on Keras 2 and 3.

They wrap `CallbackList`, which `fit` calls whether or not there are callbacks. Adding a callback instead would make
Keras 2 wait for the device on every step.
"""

from __future__ import annotations

import functools
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any

from . import arguments, datasets
from .calls import Call
from .graphs import Traits
from .outbox import now_ns
from .places import is_keras_loop, variables
from .steps import COUNT, EVAL, TRAIN
from .timing import Args, Kwargs, around, is_eager, plain, timed

if TYPE_CHECKING:
    from .core import Probe

KERAS_2 = ("tf_keras.src", "keras.src", "keras", "tensorflow.python.keras")
_KERAS_2_CALLBACKS = [f"{root}.callbacks" for root in KERAS_2]
_CALLBACKS = ["keras.src.callbacks.callback_list", *_KERAS_2_CALLBACKS]
_MODELS = ["keras.src.models.model", *(f"{root}.engine.training" for root in KERAS_2)]
_OPTIMIZERS = [
    "keras.src.optimizers.base_optimizer",
    *(
        f"{root}.{module}"
        for root in KERAS_2
        for module in (
            "optimizers.optimizer",
            "optimizers.legacy.optimizer_v2",
            "optimizers.optimizer_v2.optimizer_v2",
            "optimizers.optimizer_experimental.optimizer",
            "optimizer_v2.optimizer_v2",
        )
    ),
]
_UPDATES = [
    "BaseOptimizer.apply",
    "_BaseOptimizer.apply_gradients",
    "OptimizerV2.apply_gradients",
]


class Pass:
    """One `fit`, `evaluate` or `predict` under way."""

    def __init__(self, kind: int, counted: bool) -> None:
        self.kind, self.counted = kind, counted
        self.in_fit = self.marks_itself = False
        self.steps: int | None = None
        self.batch_size = 0
        self.began: tuple[int, int] | None = None  # the step's time and index
        self.updates_before: int | None = None  # the optimizer's count, less the steps recorded since


class KerasHooks:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._passes: dict[str, Pass] = {}

    def register(self) -> None:
        probe, want = self._probe, self._probe.patches.want
        for mode in ("train", "test", "predict"):
            begin, end = functools.partial(self._batch_begin, mode), functools.partial(self._batch_end, mode)
            want(_CALLBACKS, [f"CallbackList.on_{mode}_batch_begin"], around(probe, begin))
            want(_CALLBACKS, [f"CallbackList.on_{mode}_batch_end"], around(probe, end))
            want(_CALLBACKS, [f"CallbackList.on_{mode}_begin"], around(probe, functools.partial(self._begin, mode)))
            want(_CALLBACKS, [f"CallbackList.on_{mode}_end"], around(probe, None, functools.partial(self._end, mode)))
        want(_KERAS_2_CALLBACKS, ["CallbackList._call_batch_hook"], around(probe, self._old_hook))
        want(_CALLBACKS, ["CallbackList.on_epoch_begin"], around(probe, self._epoch_begin))
        want(_CALLBACKS, ["CallbackList.on_epoch_end"], around(probe, self._epoch_ending, self._epoch_end))
        want(_MODELS, ["Model.__call__"], timed(probe, self._describe_model_call))
        want(_MODELS, ["Model.save", "Model.save_weights", "Model.export"], plain(probe, "checkpoint", "io"))
        on_batch = ["Model.train_on_batch", "Model.test_on_batch", "Model.predict_on_batch"]
        want(_MODELS[1:], on_batch, around(probe, self._on_batch))
        want(_OPTIMIZERS, _UPDATES, plain(probe, "apply_gradients", "train"))

    def _describe_model_call(self, args: Args, kwargs: Kwargs) -> Call | None:
        inputs = args[1:] or tuple(kwargs.values())
        if is_eager() and arguments.shapes(inputs):  # symbolic inputs only build a model
            return Call(type(args[0]).__name__ + ".__call__", Traits("model"), True, inputs)
        return None

    def _on_batch(self, args: Args, kwargs: Kwargs) -> None:
        """Keras 2 hides the batch in an iterator before its function sees it."""
        self._probe.calls.usual_batch_size = arguments.batch_size(arguments.shapes((args[1:], kwargs)))

    def _pass(self, mode: str, callbacks: Any) -> Pass | None:
        """The pass that this thread is in. After an attach, it began before the probe was there."""
        calls = self._probe.calls
        if get_ident() != calls.thread or calls.thread in calls.current:
            return None
        if mode not in self._passes:
            self._begin(mode, (callbacks,), {})
        found = self._passes.get(mode)
        return found if found is not None and found.counted else None

    def _begin(self, mode: str, args: Args, kwargs: Kwargs) -> None:
        probe = self._probe
        if not probe.calls.is_training_thread(get_ident(), True):
            return
        place, frames = probe.calls.places.here()
        loops = [frame for frame in frames if is_keras_loop(frame.f_code)]
        # Callbacks driven by hand leave the steps to inference, and so does `predict` inside a training step.
        part_of_step = mode == "predict" and probe.calls.inference.in_training_loop(place)
        counted = bool(loops) and not part_of_step and not probe.manual.in_use
        this = self._passes[mode] = Pass(TRAIN if mode == "train" else EVAL, counted)
        if len(loops) == 1 and not probe.manual.in_use:
            probe.calls.inference.arrive(place, frames, mode)
        if not counted:
            return
        this.in_fit = loops[0].f_code.co_name.startswith("fit")
        this.marks_itself = "/engine/" in loops[-1].f_code.co_filename
        this.batch_size = _batch_size(loops[-1])
        probe.steps.mark("loop_begin")
        if mode == "train":
            epoch = variables(loops[-1], ("epoch",))[0] if not probe.launched else None
            probe.steps.epoch = max(probe.steps.epoch, epoch + 1 if type(epoch) is int else 0)
        self._plan(this, args[0], loops[-1])

    def _plan(self, this: Pass, callbacks: Any, frame: FrameType | None = None) -> None:
        params = getattr(callbacks, "params", None) or {}
        steps, epochs = params.get("steps"), params.get("epochs") if this.kind == TRAIN else None
        if frame is not None:  # validation borrows the callbacks of `fit`, and with them its parameters
            iterator, handler = variables(frame, ("epoch_iterator", "data_handler"))
            steps = getattr(iterator, "num_batches", None) or getattr(handler, "inferred_steps", None)
        plan = {"steps": _count(steps), "epochs": _count(epochs)}
        self._probe.outbox.note("Plan", time_ns=now_ns(), kind=this.kind, **plan)
        this.steps = plan["steps"]

    def _end(self, mode: str, args: Args, kwargs: Kwargs) -> None:
        this = self._pass(mode, args[0])
        if get_ident() == self._probe.calls.thread:
            self._passes.pop(mode, None)
        if this is not None:
            self._probe.windows.end_marker()
            self._probe.steps.mark("loop_end")
            if mode == "train":
                self._probe.windows.close()
                self._probe.flush()

    def _epoch_begin(self, args: Args, kwargs: Kwargs) -> None:
        this = self._pass("train", args[0])
        if this is not None:
            steps = self._probe.steps
            steps.epoch = max(steps.epoch + 1, (_count(_argument(args, kwargs, "epoch")) or 0) + 1)
            steps.mark("epoch_begin")
            # Only the optimizer knows how many steps the last execution of an epoch of unknown length ran.
            unsure = this.steps is None and _steps_per_execution(args[0]) > 1
            this.updates_before = _updates(args[0]) if unsure else None

    def _epoch_ending(self, args: Args, kwargs: Kwargs) -> None:
        self._probe.windows.end_marker()

    def _epoch_end(self, args: Args, kwargs: Kwargs) -> None:
        this = self._pass("train", args[0])
        if this is not None:
            self._settle_last_execution(this, args[0])
            self._probe.steps.mark("epoch_end")

    def _settle_last_execution(self, this: Pass, callbacks: Any) -> None:
        """Called before anything else is recorded after an epoch's last training step."""
        last = self._probe.steps.open
        if this.updates_before is not None and last is not None:
            missing = (_updates(callbacks) or 0) - this.updates_before
            if -last[COUNT] < missing < 0 or 0 < missing < _steps_per_execution(callbacks):
                last[COUNT] += missing
        this.updates_before = None

    def _batch_begin(self, mode: str, args: Args, kwargs: Kwargs) -> None:
        this, index = self._pass(mode, args[0]), _count(_argument(args, kwargs, "batch")) or 0
        if this is None or (this.began is not None and this.began[1] == index and index):
            return
        if mode != "train" and "train" in self._passes:
            self._settle_last_execution(self._passes["train"], args[0])
        self._probe.boundary(this.kind, index, not this.marks_itself)
        self._probe.steps.batch_size = 0
        if this.batch_size:
            self._probe.calls.usual_batch_size = this.batch_size
        this.began = now_ns(), index

    def _batch_end(self, mode: str, args: Args, kwargs: Kwargs) -> None:
        this = self._pass(mode, args[0])
        if this is None or this.began is None:
            return
        (start_ns, index), this.began = this.began, None
        last = _count(_argument(args, kwargs, "batch")) or index
        count = max(min(last, (this.steps or last + 1) - 1) - index + 1, 1)
        steps = self._probe.steps
        steps.batch_size = steps.batch_size or this.batch_size
        steps.add(start_ns, now_ns(), this.kind, steps.epoch if this.in_fit else 0, index, count)
        if this.updates_before is not None:
            this.updates_before += count

    def _old_hook(self, args: Args, kwargs: Kwargs) -> None:
        """Keras's loops for graph mode skip the `on_*_batch_*` methods."""
        callbacks, mode, hook, batch = args[:4]
        (self._batch_begin if hook == "begin" else self._batch_end)(mode, (callbacks, batch), {})


def _argument(args: Args, kwargs: Kwargs, name: str) -> Any:
    return args[1] if len(args) > 1 else kwargs.get(name)


def _count(value: Any) -> int | None:
    """A plain or numpy integer. A tensor is left alone, since reading it would wait for the device."""
    return int(value) if isinstance(value, int) or type(value).__name__ in ("int64", "int32") else None


def _steps_per_execution(callbacks: Any) -> int:
    model = getattr(callbacks, "model", None)
    value = getattr(model, "steps_per_execution", None) or getattr(model, "_steps_per_execution", None)
    return 1 if value is None else int(value)


def _updates(callbacks: Any) -> int | None:
    iterations = getattr(getattr(getattr(callbacks, "model", None), "optimizer", None), "iterations", None)
    return None if iterations is None else int(iterations.numpy())


def _batch_size(frame: FrameType) -> int:
    """What the data adapter knows, for when the step function's arguments do not show the batch."""
    iterator, handler, given, x = variables(frame, ("epoch_iterator", "data_handler", "batch_size", "x"))
    if hasattr(x, "element_spec") and hasattr(x, "_inputs"):
        return datasets.batch_size_of(x)
    adapter = getattr(iterator, "data_adapter", None) or getattr(handler, "_adapter", None)
    size = getattr(adapter, "batch_size", None)
    size = size() if callable(size) else size
    return _count(size) or _count(getattr(adapter, "_first_batch_size", None)) or _count(given) or 0
