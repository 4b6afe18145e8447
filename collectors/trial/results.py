"""Note each step's batch, loss and update. This adds ops to the step, so a copy that does it is never timed.

A batch is what the first layer under a tape is given, and a loss is what a gradient is taken of. Inside a graph they go
to a ring of rows in a variable, which works under XLA and with many steps in one call.

Steps are counted by an optimizer's updates, because a patch may change which calls are made. In a job that has no
optimizer they are counted by gradients.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from ..probe import arguments, settings
from ..probe.runtime import is_eager
from . import optimizers
from .steps import CALLBACKS, FUNCTIONS, TAPES, default_graph, is_prediction
from .variables import private_variable, value_of
from .wrapping import TRAINERS, Imports, argument, before, homes, observe

BATCH, LOSS, PREDICTION, EVALUATION, _UPDATE = range(5)
ROWS = 8192
# Each value is weighed by its place, so that the order of the examples counts.
_STRIDE, _PERIOD = 7919, 1009


def digest(values: Any) -> tuple[float, float]:
    """A projection of some arrays, and their norm, which says how large a difference in it is."""
    import numpy as np

    dot = square = 0.0
    for each in (np.asarray(each) for each in arguments.leaves(values)):
        if each.dtype.kind not in "OSU":
            flat = each.astype("float64").ravel()
            dot += float(flat @ (np.arange(flat.size) * _STRIDE % _PERIOD / _PERIOD - 0.5))
            square += float(flat @ flat)
    return dot, square**0.5


class Results:
    def __init__(self, imports: Imports) -> None:
        self.step = 0
        """The steps that have been seen to end."""
        self.has_half_precision = False
        self._rows: list[tuple[int, float | None, float | None, int]] = []
        self._updates: list[tuple[int, float | None, dict[str, Any]]] = []
        self._descriptions: list[dict[str, Any]] = [{}]
        self._ring: Any = None
        self._count: Any = None
        self._read = self._predicting = 0
        self._awaited: Any = None
        self._unscaled: tuple[Any, Any] = (None, None)
        self._has_optimizer = False
        self._open_tapes: set[tuple[int, int]] = set()
        self._updating: set[int] = set()
        """The threads that are inside an optimizer."""
        self._iterations = 0
        imports.wrap(TAPES, "GradientTape.__enter__", before(self._tape))
        imports.wrap(TAPES, "GradientTape.__exit__", before(self._tape_closes))
        imports.wrap(TAPES, "GradientTape.gradient", before(self._gradient))
        imports.wrap(homes("layer"), "Layer.__call__", before(self._layer))
        imports.wrap(["keras.src.optimizers.loss_scale_optimizer"], "*.scale_loss", self._scaled)
        scalers = [f"{root}.mixed_precision.loss_scale_optimizer" for root in ("tf_keras.src", "keras.src", "keras")]
        imports.wrap(scalers, "*.get_scaled_loss", self._scaled)
        imports.wrap(homes("update"), "*.__init__", before(self._optimizer_made))
        imports.wrap([*homes("update"), *scalers], "*.apply_gradients", self._apply_gradients)
        imports.wrap([*homes("update"), "keras.src.optimizers.loss_scale_optimizer"], "*.apply", self._apply)
        imports.wrap(CALLBACKS, "CallbackList.on_train_begin", before(self._fit_begins))
        imports.wrap(CALLBACKS, "CallbackList.on_test_end", before(self._evaluated))
        imports.wrap(homes("session_run"), "BaseSession.run", self._session_run)
        for method in ("predict", "predict_on_batch"):
            imports.wrap(TRAINERS, f"*.{method}", self._prediction)
        imports.wrap(FUNCTIONS, "Function.__call__", self._function)

    def take(self) -> dict[str, list[Any]]:
        """Return what has been noted since the last call."""
        taken: dict[str, list[Any]] = {"rows": self._rows, "updates": self._updates}
        self._rows = []
        self._updates = []
        return taken

    def current_step(self) -> int:
        self.read_graph_rows()
        return self.step

    def _tape(self, tape: Any) -> None:
        self._awaited = _here()
        self._open_tapes.add((threading.get_ident(), id(tape)))

    def _tape_closes(self, tape: Any, *_: Any) -> None:
        self._open_tapes.discard((threading.get_ident(), id(tape)))

    def _is_intermediate(self, tape: Any) -> bool:
        """A gradient that another tape records, as for a penalty, is part of a loss. A patch may get it another way."""
        thread = threading.get_ident()
        others = [each for owner, each in list(self._open_tapes) if owner == thread and each != id(tape)]
        return self._has_optimizer and bool(others)

    def _layer(*args: Any, **kwargs: Any) -> None:
        self, layer = args[:2]
        self.has_half_precision |= "16" in (settings.policy_of(layer) or "")
        if self._awaited is None or self._awaited is not _here():
            return
        tf, self._awaited = sys.modules["tensorflow"], None
        dot = square = tf.constant(0.0, tf.float64)
        for each in arguments.leaves((args[2:], kwargs)):
            each = getattr(each, "flat_values", each.values if isinstance(each, tf.SparseTensor) else each)
            if not (tf.is_tensor(each) or (type(each).__name__ == "ndarray" and each.dtype.kind in "biuf")):
                continue
            each = tf.stop_gradient(each)
            each = tf.strings.to_hash_bucket_fast(each, _PERIOD) if each.dtype == tf.string else each
            flat = tf.reshape(tf.cast(each, tf.float64), [-1])
            places = tf.cast(tf.range(tf.size(flat, tf.int64)) * _STRIDE % _PERIOD, tf.float64)
            dot, square = dot + tf.reduce_sum(flat * (places / _PERIOD - 0.5)), square + tf.reduce_sum(flat * flat)
        self._note(BATCH, dot, tf.sqrt(square))

    def _scaled(self, original: Any, optimizer: Any, loss: Any) -> Any:
        self._unscaled = original(optimizer, loss), loss
        return self._unscaled[0]

    def _gradient(self, *args: Any, **kwargs: Any) -> None:
        if self._is_intermediate(args[0]):
            return
        tf, target = sys.modules["tensorflow"], argument(args, kwargs, 1, "target")
        target = self._unscaled[1] if target is self._unscaled[0] else target
        parts = [tf.cast(tf.stop_gradient(each), tf.float64) for each in tf.nest.flatten(target) if tf.is_tensor(each)]
        if parts:
            self._note(LOSS, *(tf.add_n([tf.reduce_sum(f(each)) for each in parts]) for f in (tf.identity, tf.abs)))
        if not self._has_optimizer:
            self._note(_UPDATE, 0, 0)

    def _optimizer_made(self, *_: Any, **__: Any) -> None:
        self._has_optimizer = True

    def _apply_gradients(self, original: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = list(grads_and_vars)
        return self._update(optimizer, [pair[0] for pair in pairs], lambda: original(optimizer, pairs, *args, **kwargs))

    def _apply(self, original: Any, optimizer: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        return self._update(optimizer, grads, lambda: original(optimizer, grads, *args, **kwargs))

    def _update(self, optimizer: Any, gradients: Any, apply: Any) -> Any:
        thread = threading.get_ident()
        if thread in self._updating or settings.backend() != "tensorflow":
            return apply()
        observe(self._note_update, (optimizers.unwrapped(optimizer), gradients))
        self._updating.add(thread)
        try:
            return apply()
        finally:
            self._updating.discard(thread)

    def _note_update(self, optimizer: Any, gradients: Any) -> None:
        tf = sys.modules["tensorflow"]
        description = optimizers.describe(optimizer, sum(each is not None for each in gradients))
        if description not in self._descriptions:
            self._descriptions.append(description)
        rate = tf.convert_to_tensor(optimizers.learning_rate(optimizer))
        self._note(_UPDATE, tf.reduce_mean(tf.cast(rate, tf.float64)), self._descriptions.index(description))

    def _note(self, kind: int, value: Any, detail: Any) -> None:
        """`detail` is the norm of what the value sums up, or for an update the number of its description."""
        tf = sys.modules["tensorflow"]
        replica = tf.distribute.get_replica_context()
        if getattr(replica, "_replica_id", 0) or not (is_eager() or default_graph().building_function):
            return
        if is_eager():
            self.read_graph_rows()
            self._add(kind, float(value), float(detail))
            return
        if self._ring is None:
            self._count = private_variable([], "int64")
            self._ring = private_variable([ROWS, 3], "float64")
        row = tf.stack([tf.cast(each, tf.float64) for each in (kind, value, detail)])
        self._ring.scatter_nd_update([[(self._count.assign_add(1) - 1) % ROWS]], [row])

    def _add(self, kind: int, value: float, detail: float) -> None:
        if kind == _UPDATE:
            self._updates.append((self.step, _finite(value), self._descriptions[int(detail)]))
            self.step += 1
        else:
            self._rows.append((kind, _finite(value), _finite(detail), self.step))

    def read_graph_rows(self) -> None:
        if self._ring is None or not is_eager():
            return
        first = self._read
        self._read = int(value_of(self._count))
        if self._read > first:
            ring = value_of(self._ring)
            for number in range(first, self._read):
                kind, value, detail = ring[number % ROWS].tolist()
                self._add(int(kind), value, detail)

    def _fit_begins(self, callbacks: Any, *_: Any, **__: Any) -> None:
        if settings.backend() != "tensorflow":
            self._iterations = _iterations_of(callbacks.model)

    def note_batch_without_tape(self, *args: Any, **kwargs: Any) -> None:
        """On JAX and PyTorch, take the loss from the arguments of `on_train_batch_end`."""
        model = args[0].model
        if hasattr(model, "jax_state_sync"):  # until then the variables have no values
            model.jax_state_sync()
        earlier = self._iterations
        self._iterations = _iterations_of(model)
        self.step += max(self._iterations - earlier, 1) - 1
        self._from_logs(LOSS, argument(args, kwargs, 2, "logs"))
        if model.optimizer is not None:
            optimizer = optimizers.unwrapped(model.optimizer)
            rate = optimizers.learning_rate(optimizer)
            description = optimizers.describe(optimizer, len(model.trainable_variables))
            self._updates.append((self.step, _finite(float(getattr(rate, "value", rate))), description))
        self.step += 1

    def _evaluated(self, *args: Any, **kwargs: Any) -> None:
        self._from_logs(EVALUATION, argument(args, kwargs, 1, "logs"))

    def _from_logs(self, kind: int, logs: Any) -> None:
        if logs and "loss" in logs:
            loss = logs["loss"]
            loss = float(sys.modules["numpy"].mean(loss.tolist() if hasattr(loss, "tolist") else loss))
            self._add(kind, loss, abs(loss))

    def _prediction(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._predicting += 1
        try:
            result = original(*args, **kwargs)
        finally:
            self._predicting -= 1
        if not self._predicting:
            self._add(PREDICTION, *digest([each for each in arguments.leaves(result) if hasattr(each, "astype")]))
        return result

    def _function(*args: Any, **kwargs: Any) -> Any:
        self, original, function = args[:3]  # the job's own keywords may have any name
        result = original(*args[2:], **kwargs)
        if is_prediction(function) and not self._predicting and is_eager():
            self._add(PREDICTION, *digest(result))
        return result

    def _session_run(self, original: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
        result, feeds = original(session, *args, **kwargs), argument(args, kwargs, 1, "feed_dict")
        if feeds:
            self._add(BATCH, *digest([each for each in feeds.values() if hasattr(each, "astype")]))
        for each in arguments.leaves(result):
            if type(each).__name__ in ("float32", "float64"):
                self._add(LOSS, float(each), abs(float(each)))
        return result


def _iterations_of(model: Any) -> int:
    if model.optimizer is None:
        return 0
    return int(optimizers.unwrapped(model.optimizer).iterations)


def _here() -> Any:
    return is_eager() or default_graph()


def _finite(value: float) -> float | None:
    return value if value - value == 0 else None
