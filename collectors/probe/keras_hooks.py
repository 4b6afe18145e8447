"""What the probe learns from Keras 2 and 3. Each public attribute observes one of `hooks.HOOKS`."""

from __future__ import annotations

from _thread import get_ident
from functools import partial
from types import FrameType
from typing import Any

from . import arguments, records, settings
from .backend_hooks import BackendHooks
from .batch_sizes import BatchSizes
from .calls import Call
from .executions import Executions
from .graphs import Traits
from .journal import Journal
from .objects import class_name, fields, is_a, whole_number
from .outbox import now_ns
from .places import is_keras_loop
from .runtime import is_eager
from .splice import Underway, on_return
from .steps import COUNT, EVAL, KIND, TRAIN
from .variables import variables

_MODEL, _TRAIN = Traits("model"), Traits("train")


class Pass:
    """One `fit`, `evaluate` or `predict` under way."""

    def __init__(self, kind: int) -> None:
        self.kind = kind
        self.in_fit = self.marks_itself = False
        self.backend = "tensorflow"
        self.is_plain = False  # whether it is training on TensorFlow, whose usual steps take a short cut
        self.began: tuple[int, int] | None = None  # the step's time and index


class CountedPass(Pass):
    """A pass whose steps are the job's steps. `loop` is the frame of Keras's loop."""

    def __init__(self, kind: int, callbacks: Any, loop: FrameType) -> None:
        super().__init__(kind)
        self.executions = Executions(callbacks, loop)
        self.sizes = BatchSizes(loop)


class KerasHooks:
    def __init__(self, journal: Journal, others: BackendHooks) -> None:
        self._others = others
        self._journal, self._calls, self._steps = journal, journal.calls, journal.steps
        self._passes: dict[str, Pass] = {}
        for mode in ("train", "test", "predict"):
            for event in ("begin", "end", "batch_begin", "batch_end"):
                setattr(self, f"{mode}_{event}", partial(getattr(self, "_" + event), mode))

    def model_call(self, layer: Any, args: Any, kwargs: Any, *_: Any) -> Call | None:
        if not (self._calls.is_outermost() and is_a(layer, "Model") and _is_eager(layer)):
            return None
        inputs = args or kwargs
        if not arguments.shapes(inputs):  # symbolic inputs only build a model
            return None
        return self._calls.begin(Call(self._calls.end, class_name(layer) + ".__call__", _MODEL, True, inputs))

    def layer(self, layer: Any, *_: Any) -> None:
        self._journal.models.layer_made(layer)

    def update(self, optimizer: Any, *_: Any) -> Call | None:
        if self._calls.is_outermost(True) and _is_eager(optimizer):
            return self._calls.begin(Call(self._calls.end, "apply_gradients", _TRAIN, True, None))
        return None

    def on_batch(self, model: Any, *inputs: Any) -> None:
        self._calls.usual_batch_size = arguments.batch_size(arguments.shapes(inputs))

    def python_batch(self, adapter: Any, batch: Any, *_: Any) -> None:
        for this in list(self._passes.values()):
            if type(this) is CountedPass and this.sizes.adapter_id == id(adapter):
                this.sizes.made(batch)

    def _pass(self, mode: str, callbacks: Any) -> CountedPass | None:
        """The pass that this thread is in. After an attach, it began before the probe was there."""
        if not self._calls.is_outermost():
            return None
        if mode not in self._passes:
            self._begin(mode, callbacks)
        found = self._passes.get(mode)
        return found if type(found) is CountedPass else None

    def _begin(self, mode: str, callbacks: Any, *_: Any) -> None:
        calls, by_hand = self._calls, self._journal.manual.in_use
        if not calls.is_training_thread(get_ident(), True):
            return
        calls.forget_order()
        place, frames = calls.places.here()
        loops = [frame for frame in frames if is_keras_loop(frame.f_code)]
        # Callbacks driven by hand leave the steps to inference, and so does `predict` inside a training step.
        part_of_step = mode == "predict" and calls.inference.in_training_loop(place)
        counted = bool(loops) and not part_of_step and not by_hand
        kind = TRAIN if mode == "train" else EVAL
        this = self._passes[mode] = CountedPass(kind, callbacks, loops[-1]) if counted else Pass(kind)
        if loops and "/backend/" in loops[-1].f_code.co_filename:
            this.backend = settings.backend()
            self._others.pass_changes(mode == "test" and "train" in self._passes)
        if len(loops) == 1 and not by_hand:
            calls.inference.arrive(place, frames, mode)
        if not counted:
            return
        this.in_fit = loops[0].f_code.co_name.startswith("fit")
        this.is_plain = mode == "train" and this.backend == "tensorflow"
        this.marks_itself = "/engine/" in loops[-1].f_code.co_filename
        self._steps.mark("loop_begin")
        if mode == "train":
            self._journal.models.fit_begins(callbacks, loops[-1], place)
            epoch = variables(loops[-1], ("epoch",))[0] if not self._journal.launched else None
            self._steps.epoch = max(self._steps.epoch, epoch + 1 if type(epoch) is int else 0)
        params = fields(callbacks).get("params")
        epochs = whole_number(params.get("epochs")) if type(params) is dict and mode == "train" else None
        initial, under_way = map(whole_number, variables(loops[-1], ("initial_epoch", "epoch")))
        last = epochs and epochs + (max(self._steps.epoch - (initial or 0), 0) if under_way is None else 0)
        self._journal.outbox.send(records.Plan(now_ns(), kind, _planned_steps(loops[-1]), epochs, last))

    def _end(self, mode: str, callbacks: Any, *_: Any) -> Underway:
        return on_return(self._ended, mode, callbacks)

    def _ended(self, mode: str, callbacks: Any) -> None:
        this = self._pass(mode, callbacks)
        if get_ident() == self._calls.thread:
            self._passes.pop(mode, None)
            self._calls.forget_order()
        if this is not None:
            self._journal.windows.end_marker()
            self._steps.mark("loop_end")
            if mode == "train":
                self._journal.windows.close()
                self._journal.flush()

    def epoch_begin(self, callbacks: Any, epoch: Any, *_: Any) -> None:
        this = self._pass("train", callbacks)
        if this is not None:
            self._steps.epoch = max(self._steps.epoch + 1, (whole_number(epoch) or 0) + 1)
            self._steps.mark("epoch_begin")
            this.executions.epoch_begins(callbacks)
            this.sizes.epoch_begins()

    def epoch_end(self, callbacks: Any, *_: Any) -> Underway:
        if self._calls.drops.seen and self._calls.is_outermost():
            self._calls.drops.send(now_ns(), in_keras=True)
        self._journal.windows.end_marker()
        return on_return(self._epoch_ended, callbacks)

    def _epoch_ended(self, callbacks: Any) -> None:
        this = self._pass("train", callbacks)
        if this is not None:
            self._settle_last_execution(this, callbacks)
            self._steps.mark("epoch_end")

    def _settle_last_execution(self, this: CountedPass, callbacks: Any) -> None:
        """Called before anything else is recorded after an epoch's last training step."""
        unfinished, this.began = this.began, None
        if unfinished is None and this.executions.stops_at is not None:
            return
        missing = this.executions.correction(callbacks, unfinished is not None)
        last = self._steps.open
        if unfinished is not None and missing > 0:
            self._add_steps(this, *unfinished, missing)
        elif last is not None and last[KIND] == TRAIN and last[COUNT] + missing > 0:
            last[COUNT] += missing

    def _batch_begin(self, mode: str, callbacks: Any, batch: Any, *_: Any) -> Underway | None:
        this = self._passes.get(mode)
        usual = this and this.is_plain and this.began is None and type(batch) is int
        if this and usual and get_ident() == self._calls.thread and self._journal.windows.passes(batch):
            self._steps.batch_size, this.began = 0, (now_ns(), batch)
            return None
        self._step_begins(mode, callbacks, batch)
        this = self._passes.get(mode)
        if this is None or this.backend == "tensorflow":
            return None
        if this.backend == "torch":
            self._others.saw(variables(self._calls.places.here()[1][-1], ("data",))[0])
        return self._others.step_begins()

    def _step_begins(self, mode: str, callbacks: Any, batch: Any) -> None:
        this, index = self._pass(mode, callbacks), whole_number(batch) or 0
        if this is None or (this.began is not None and this.began[1] == index and index):
            return
        training = self._passes.get("train")
        if mode != "train" and type(training) is CountedPass:
            self._settle_last_execution(training, callbacks)
        self._journal.boundary(this.kind, index, not this.marks_itself)
        self._steps.batch_size = self._calls.usual_batch_size = 0
        this.began = now_ns(), index

    def _batch_end(self, mode: str, callbacks: Any, batch: Any, logs: Any = None, *_: Any) -> None:
        this = self._passes.get(mode)
        if not (this and this.is_plain and get_ident() == self._calls.thread):
            this = self._pass(mode, callbacks)
            if mode in self._passes and self._passes[mode].backend != "tensorflow":
                self._others.step_ends(mode, settings.model_of(callbacks), logs)
        if type(this) is not CountedPass or this.began is None:
            return
        (start_ns, index), this.began = this.began, None
        last = (batch if type(batch) is int else whole_number(batch)) or index
        self._add_steps(this, start_ns, index, this.executions.ended(index, last))

    def _add_steps(self, this: CountedPass, start_ns: int, index: int, count: int) -> None:
        steps = self._steps
        expected_size = this.sizes.take(count)
        steps.batch_size = steps.batch_size or expected_size
        steps.add(start_ns, now_ns(), this.kind, steps.epoch if this.in_fit else 0, index, count)

    def batch_hook(self, callbacks: Any, mode: str, hook: str, batch: Any, *_: Any) -> None:
        (self._step_begins if hook == "begin" else self._batch_end)(mode, callbacks, batch)


def _is_eager(part: Any) -> bool:
    """Another backend traces its step while TensorFlow, if it is loaded at all, is eager."""
    return is_eager() and (settings.backend() == "tensorflow" or is_a(part, "Trackable"))


def _planned_steps(loop: FrameType) -> int | None:
    """From the loop's own iterator: validation borrows the callbacks of `fit`, and with them its parameters."""
    iterator, handler = map(fields, variables(loop, ("epoch_iterator", "data_handler")))
    known = iterator.get("steps_per_epoch"), iterator.get("_num_batches"), handler.get("_inferred_steps")
    return next(filter(None, map(whole_number, known)), None)
