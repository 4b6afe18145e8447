"""Tell a job's models apart, and say what each is made of as it begins to train."""

from __future__ import annotations

import sys
from collections import Counter
from types import FrameType, FunctionType
from typing import Any

from . import records, settings
from .choices import Choices
from .classes import mro_of, namespace_of
from .guard import attempt
from .objects import Remembered, class_name, code_of, fields, is_exactly, whole_number
from .outbox import Outbox, now_ns
from .ownership import is_users
from .places import Place

# Bounds on what an unusual job can make the probe send.
MAX_FITS, MAX_LAYER_LISTS, MAX_LAYERS = 2000, 12, 1000
_RECURRENT = ("LSTM", "GRU", "SimpleRNN")
_HAVE_CUDNN = ("LSTM", "GRU", "LSTMCell", "GRUCell")
_FLAGS_AGAINST_CUDNN = (("unroll", True), ("use_bias", False), ("reset_after", False), ("use_cudnn", False))


class Models:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._layers: Remembered[dict[str, Any]] = Remembered()
        self._numbers: Remembered[int] = Remembered()
        self._weights: Remembered[int] = Remembered()
        self._shapes: set[int] = set()
        self._sent: set[records.Fit] = set()
        self._count = 0
        self.rebuilt: set[int] = set()
        """The models whose weights have the shapes of an earlier one's."""
        self.strategy: str | None = None
        self.choices = Choices()

    def layer_made(self, layer: Any) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and (not is_users(frame.f_code.co_filename) or _is_own_init(frame, layer)):
            frame = frame.f_back
        place = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else ()
        self._layers.put(layer, dict(zip(("file", "line", "function"), place)))

    def of_graph(self, graph: Any) -> int | None:
        """The number of the model whose weights a function uses, if it uses any."""
        used = attempt(lambda: list(graph.variables)) or []
        for each in used:
            self._weights.put(each, attempt(_bytes_of, fields(each)) or 0)
        weights = [each for each in used if fields(each).get("_trainable")]
        if not weights:
            return None
        counts = Counter(map(self._numbers.get, weights))
        number = max(
            counts, key=counts.__getitem__
        )  # `most_common` would import `heapq`, which the job may have hidden
        if number is None:
            number, shapes = self._next(), hash(tuple(sorted(str(fields(each).get("_shape")) for each in weights)))
            if shapes in self._shapes:
                self.rebuilt.add(number)
            self._shapes.add(shapes)
        for each in weights:
            if self._numbers.get(each) is None:
                self._numbers.put(each, number)
        return number

    def alive(self) -> tuple[int | None, int]:
        """The bytes of the variables that still exist, and how many models they belong to."""
        living = self._weights.living()
        return sum(size for _, size in living) or None, len({self._numbers.get(each) for each, _ in living} - {None})

    def fit_begins(self, callbacks: Any, loop: FrameType, place: Place) -> None:
        model = settings.model_of(callbacks)
        if fields(model):
            number = self._numbers.get(model) or self._next()
            self._numbers.put(model, number)
            found = {**settings.of_fit(callbacks, loop), "builds_optimizer": settings.awaits_building(model)}
            self._send(number, place, found, self.choices.of_fit(model, loop))

    def loop_begins(
        self, number: int, place: Place | None, jit: bool | None, since_ns: int = 0, step: Any = None
    ) -> None:
        """A loop of the job's own trains this model, perhaps through the tf.function `step`."""
        layers = [layer for layer, _ in self._layers.living() if settings.policy_of(layer)]
        policies = Counter(map(settings.policy_of, layers))
        usual = max(reversed(layers), key=lambda layer: policies[settings.policy_of(layer)], default=None)
        found = {**settings.of_process(usual), "jit_compile": jit, "strategy": self.strategy}
        self._send(number, place, found, self.choices.of_loop(step), since_ns)

    def describe_any(self) -> None:
        """An eager loop, or a Session's, has no function or `fit` to announce it."""
        if not self._sent:
            self.loop_begins(0, None, None)

    def _next(self) -> int:
        self._count += 1
        return self._count

    def _send(
        self, number: int, place: Place | None, found: dict[str, Any], choices: list[dict[str, Any]], since_ns: int = 0
    ) -> None:
        fit = records.Fit(0, number, file=place.file if place else None, line=place.line if place else None, **found)
        lasting = fit._replace(builds_optimizer=False)
        if lasting in self._sent or len(self._sent) >= MAX_FITS:
            return
        self._sent.add(lasting)
        self._outbox.send(fit._replace(time_ns=since_ns or now_ns(), choices=tuple(choices)))
        if len(self._sent) <= MAX_LAYER_LISTS:
            described = [_described(layer, place) for layer, place in self._layers.living()[-MAX_LAYERS:]]
            self._outbox.send(records.Layers([each for each in described if each["name"]]))


def _bytes_of(variable: dict[str, Any]) -> int:
    return int(variable["_shape"].num_elements() * variable["_dtype"].size)


def _is_own_init(frame: FrameType, layer: Any) -> bool:
    """A subclass's `__init__`, on its way to Keras's."""
    scopes = (namespace_of(kind).get("__init__") for kind in mro_of(type(layer)))
    return any(code_of(fields(each).get("__wrapped__", each)) is frame.f_code for each in scopes)


def _described(layer: Any, place: dict[str, Any]) -> dict[str, Any]:
    own = fields(layer)
    return {
        **place,
        "name": settings.name_of_layer(layer),
        "kind": class_name(layer),
        "trainable": own.get("_trainable") is not False,
        "policy": settings.policy_of(layer),
        "unrolled": own.get("unroll") is True,
        "time_steps": _time_steps(own) if class_name(layer) in _RECURRENT else None,
        "lacks_xla": own.get("supports_jit") is False,
        "off_cudnn": _argument_against_cudnn(layer) if class_name(layer) in _HAVE_CUDNN else None,
    }


def _time_steps(own: dict[str, Any]) -> int | None:
    """Keras 3 keeps the shapes that a layer was built for in a dict, and Keras 2 as a TensorShape."""
    shapes: Any = own.get("_build_shapes_dict")
    shape: Any = dict.get(shapes, "sequences_shape") if dict in mro_of(type(shapes)) else own.get("_build_input_shape")
    sizes = attempt(lambda: shape._dims) if class_name(shape) == "TensorShape" else shape
    return whole_number(sizes[1]) if type(sizes) is tuple and len(sizes) == 3 else None


def _argument_against_cudnn(layer: Any) -> str | None:
    """Return the first argument for which cuDNN has no kernel. An LSTM or a GRU keeps most of them in its cell."""
    own = {**fields(fields(layer).get("cell")), **fields(layer)}
    for name, wanted in (("activation", "tanh"), ("recurrent_activation", "sigmoid")):
        function = own.get(name)
        if type(function) is FunctionType and function.__name__ != wanted:
            return f"{name}={function.__name__[:40]}"
    rate = own.get("recurrent_dropout")
    if is_exactly(rate, int, float) and rate:
        return f"recurrent_dropout={rate}"
    return next((f"{name}={value}" for name, value in _FLAGS_AGAINST_CUDNN if own.get(name) is value), None)
