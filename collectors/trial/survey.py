"""Note what the job does that a rule can change, in the form of `analyzers/facts/survey.py`."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any

from ..probe import arguments, settings
from ..probe.call_places import KERAS_METHODS, frames, place_of, users_call, users_frame, users_frames
from ..probe.choices import Choices
from ..probe.hooks import HOOKS
from ..probe.objects import class_name, fields, is_a, whole_number
from ..probe.ownership import is_installed, is_users
from ..probe.runtime import is_eager
from .pipelines import Pipelines
from .seen_calls import SeenCalls
from .seen_values import SeenValues
from .steps import CALLBACKS, FUNCTIONS, TAPES
from .turns import Turns
from .wrapping import TRAINERS, Imports, argument, before, homes

_PORT = "tensorflow.python.util._pywrap_util_port"
_GENERATED = "__autograph_generated"
_ONE_BATCH, _MOST = 512, 64
_DEFAULT_BATCH = 32
_TRIAL = os.path.dirname(os.path.dirname(__file__))
_VARIABLES = "tensorflow.python.ops.resource_variable_ops"
_TENSORS = "tensorflow.python.framework.ops"
_SAVING = ("keras.src.saving.saving_api", "tf_keras.src.saving.saving_api")
# An assignment under one of these functions is the library's own.
_SETS_WEIGHTS = ("apply", "apply_gradients", "set_weights", "load_weights", "load_model", "restore", "set_value")
_ASSIGNS_ITSELF = (*KERAS_METHODS, *_SETS_WEIGHTS, "reset_state", "update_state", "__call__", "__setattr__")
# A pass over the data has a shorter last batch, so two shapes are usual.
_USUAL_SHAPES = 2


class Survey:
    def __init__(self, imports: Imports, turns: Turns) -> None:
        turns.parts["survey"] = self.describe
        turns.closing_parts["survey"] = self._with_sizes
        self._seen_calls = SeenCalls()
        self._pipelines = Pipelines(imports)
        self._choices = Choices()
        self._fits: dict[str, dict[str, Any]] = {}
        self._calls: dict[str, dict[str, Any]] = {}
        self._values: dict[str, SeenValues] = {}
        self._shapes: dict[str, set[str]] = {}
        self._loss_type = "float32"
        self._files: dict[str, None] = {}
        """These are remembered, since Python forgets the script's name when it ends."""
        self._function: Any = None
        self._tapes = self._layers = 0
        self._gradient_frames: list[Any] = []
        self._has_optimizer = False
        imports.wrap(CALLBACKS, "CallbackList.on_train_begin", before(self._fit))
        imports.wrap(TRAINERS, "*.predict", before(self._predict))
        imports.wrap(TRAINERS, "*.predict_on_batch", before(self._predict_on_batch))
        imports.wrap(TRAINERS, "*.fit", before(self._fit_call))
        imports.wrap([*TRAINERS, "keras.src.trainers.trainer"], "*.compile", before(self._counter("compile")))
        imports.wrap(_SAVING, "load_model", before(self._counter("load_model")))
        imports.wrap(homes("layer"), "Layer.set_weights", before(self._weights_set))
        imports.wrap([_VARIABLES], "BaseResourceVariable.assign", before(self._assigned))
        imports.wrap([_TENSORS], "Tensor.__iter__", before(self._items_read))
        imports.wrap(["tensorflow.python.framework.tensor"], "Tensor.__iter__", before(self._items_read))
        imports.wrap(FUNCTIONS, "Function.__call__", self._function_call)
        imports.wrap(TAPES, "GradientTape.__enter__", before(lambda _: self._count_tapes(1)))
        imports.wrap(TAPES, "GradientTape.__exit__", before(lambda *_: self._count_tapes(-1)))
        imports.wrap(TAPES, "GradientTape.gradient", before(self._gradient))
        imports.wrap(homes("layer"), "Layer.__call__", self._layer_call)
        for method in ("apply", "apply_gradients"):
            imports.wrap(homes("update"), f"*.{method}", before(self._update))
        for hook in HOOKS:
            if hasattr(self._choices, hook.observer):
                for function in hook.functions:
                    imports.wrap(hook.modules, function, before(_by_position(getattr(self._choices, hook.observer))))

    def describe(self) -> dict[str, Any]:
        data = getattr(sys.modules.get("tensorflow"), "data", None)
        self._files.update(dict.fromkeys(_own_files()))
        return {
            "fits": list(self._fits.values()),
            "calls": [self._with_values(key, call) for key, call in self._calls.items()],
            "choices": self._choices.of_loop(None),
            "pipelines": self._pipelines.describe(),
            "files": list(self._files),
            "seen_calls": self._seen_calls.describe(),
            "backend": settings.backend(),
            "onednn": bool(getattr(sys.modules.get(_PORT), "IsMklEnabled", bool)()),
            "autotune": "data.AUTOTUNE" if hasattr(data, "AUTOTUNE") else "data.experimental.AUTOTUNE",
        }

    def _with_values(self, key: str, call: dict[str, Any]) -> dict[str, Any]:
        values = self._values[key].describe() if key in self._values else []
        return {**call, "values": values, "shapes_vary": len(self._shapes.get(key, ())) > _USUAL_SHAPES}

    def _with_sizes(self) -> dict[str, Any]:
        if threading.main_thread().is_alive():  # a job that has ended needs none
            self._pipelines.measure()
        return self.describe()

    def _fit(self, callbacks: Any, *_: Any, **__: Any) -> None:
        loop = next((f for f in frames() if f.f_code.co_name == "fit" and not is_users(f.f_code.co_filename)), None)
        if loop is None or len(self._fits) >= _MOST:
            return
        choices = self._choices.of_fit(settings.model_of(callbacks), loop)
        fit: dict[str, Any] = {
            "settings": {**settings.of_fit(callbacks, loop), "choices": choices},
            "place": users_call(),
            "steps": whole_number((fields(callbacks).get("params") or {}).get("steps")),
            "one_hot_classes": _one_hot_classes(loop.f_locals.get("y")),
            "stops_xla": _layer_without_xla(settings.model_of(callbacks)),
        }
        compiled = [choice for choice in choices if choice["name"] == "compile"]
        self._fits.setdefault(str((fit["place"], compiled)), fit)

    def _count(self, kind: str, where: dict[str, Any] | None, **facts: Any) -> dict[str, Any]:
        call = {"kind": kind, "place": where, "count": 0, **facts}
        if where is not None and (len(self._calls) < _MOST or str((kind, where)) in self._calls):
            call = self._calls.setdefault(str((kind, where)), call)
        call["count"] += 1
        return call

    def _count_in(self, frame: FrameType | None, kind: str, **facts: Any) -> str:
        """Count a call that the frame makes, and note the frame's variables. Return the call's key."""
        place = frame and place_of(frame)
        self._count(kind, place, **facts)
        key = str((kind, place))
        if frame is not None and key in self._calls:
            self._values.setdefault(key, SeenValues()).note(frame)
        return key

    def _counter(self, kind: str) -> Any:
        return lambda *_, **__: self._count(kind, users_call((*KERAS_METHODS, "clone_model", "compile_from_config")))

    def _weights_set(self, *_: Any, **__: Any) -> None:
        self._count_in(users_frame(KERAS_METHODS), "weight_copy")

    def _assigned(self, *_: Any, **__: Any) -> None:
        if self._function is None and not self._layers and is_eager():
            self._count_in(users_frame(_ASSIGNS_ITSELF), "weight_copy")

    def _items_read(self, *_: Any) -> None:
        caller = next(each for each in frames() if not each.f_code.co_filename.startswith(_TRIAL))
        if is_users(caller.f_code.co_filename) and self._function is None and not self._tapes and is_eager():
            self._count("tensor_items", place_of(caller))

    def _fit_call(self, _: Any, *args: Any, **kwargs: Any) -> None:
        size = whole_number(argument(args, kwargs, 2, "batch_size")) or _DEFAULT_BATCH
        self._count_batches("fit", argument(args, kwargs, 0, "x"), size)

    def _predict(self, _: Any, *args: Any, **kwargs: Any) -> None:
        size = whole_number(argument(args, kwargs, 1, "batch_size")) or _ONE_BATCH
        self._count_batches("predict", argument(args, kwargs, 0, "x"), size)

    def _predict_on_batch(self, _: Any, *args: Any, **kwargs: Any) -> None:
        self._count_batches("predict_on_batch", argument(args, kwargs, 0, "x"), _ONE_BATCH)

    def _count_batches(self, kind: str, inputs: Any, size: int) -> None:
        arrays = arguments.leaves(inputs)
        call = self._count(kind, users_call(), one_batch=False)
        shapes = [getattr(each, "shape", None) for each in arrays]
        if arrays and all(shape and (shape[0] or size + 1) <= size for shape in shapes):
            call.update(one_batch=True, rows=max(call.get("rows", 0), int(arrays[0].shape[0])))

    def _function_call(*args: Any, **kwargs: Any) -> Any:
        self, original, function = args[:3]
        outer, self._function = self._function, self._function or function
        try:
            return original(*args[2:], **kwargs)
        finally:
            self._function = outer

    def _count_tapes(self, change: int) -> None:
        self._tapes += change
        if is_eager():
            self._seen_calls.start()

    def _gradient(self, *args: Any, **kwargs: Any) -> None:
        if is_eager():
            is_double = getattr(getattr(argument(args, kwargs, 1, "target"), "dtype", None), "name", "") == "float64"
            self._loss_type = "float64" if is_double else "float32"
            self._gradient_frames = users_frames() if users_call(KERAS_METHODS) else []
            if self._gradient_frames and not (self._has_optimizer or self._tapes or self._function):
                # The job updates its weights by hand.
                self._count_in(self._gradient_frames[0], "eager_step", dtype=self._loss_type)
        elif self._function is not None:
            self._count(
                "function",
                self._choices.place_for(self._function),
                jit=fields(self._function).get("_jit_compile") is True,
            )

    def _update(self, *_: Any, **__: Any) -> None:
        """An eager step is in the innermost frame that has both the gradient and the update under it."""
        if not self._has_optimizer:
            self._calls = {key: call for key, call in self._calls.items() if call["kind"] != "eager_step"}
            self._has_optimizer = True
        earlier, self._gradient_frames = self._gradient_frames, []
        common = next((frame for frame in users_frames() if frame in earlier), None)
        if self._function is not None or not is_eager() or any(f.f_code.co_name in KERAS_METHODS for f in frames()):
            return
        if common is not None:
            self._count_in(common, "eager_step", dtype=self._loss_type)
        self._count("eager_update", users_call())

    def _layer_call(*args: Any, **kwargs: Any) -> Any:
        self, original, layer = args[:3]
        outermost = not (self._layers or self._function) and is_eager()
        if outermost and is_a(layer, "Model") and arguments.shapes(args[3:]):
            key = self._count_in(users_frame(KERAS_METHODS), "model_under_tape" if self._tapes else "eager_model")
            if len(self._shapes.setdefault(key, set())) <= _USUAL_SHAPES:
                self._shapes[key].add(str(arguments.shapes(args[3:])))
            self._seen_calls.start()
        self._layers += 1
        try:
            return original(*args[2:], **kwargs)
        finally:
            self._layers -= 1


def _one_hot_classes(labels: Any) -> int:
    if class_name(labels) != "ndarray" or labels.ndim < 2 or labels.dtype.kind not in "biuf":
        return 0
    sample = labels[:_ONE_BATCH]
    is_one_hot = ((sample == 1).sum(-1) == 1).all() and ((sample != 0).sum(-1) == 1).all()
    return int(labels.shape[-1]) if is_one_hot else 0


def _layer_without_xla(model: Any) -> str | None:
    """Keras 3 turns XLA off for a whole model if one of its layers does not support it."""
    layers: list[Any] = getattr(model, "_flatten_layers", list)()
    return next((type(each).__name__ for each in layers if getattr(each, "supports_jit", True) is False), None)


def _own_files() -> list[str]:
    """Return the files of the job's own modules that have been imported. The script comes first."""
    modules = [sys.modules.get("__main__"), *list(sys.modules.values())]
    files = (fields(module).get("__file__") for module in modules if type(module) is type(sys))
    own = (file for file in files if isinstance(file, str) and file.endswith(".py") and _GENERATED not in file)
    return [file for file in own if not is_installed(file) and is_users(file)]


def _by_position(observer: Any) -> Any:
    """The probe's observers take each argument by position, however it was passed."""
    return lambda *args, **kwargs: observer(*args, *kwargs.values())
