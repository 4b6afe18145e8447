"""Read what a job has set, from Keras's and TensorFlow's own fields. Each function gives fields of a Fit record."""

from __future__ import annotations

import sys
from types import FrameType, FunctionType, GeneratorType
from typing import Any

from .arguments import leaves
from .classes import mro_of, namespace_of, package_of
from .objects import class_name, fields, is_a, is_exactly, is_frameworks, is_library_object, whole_number
from .ownership import is_users
from .runtime import backend, may_read_tensors
from .variables import variables

MIN_TOKENS, MAX_TOKENS, SAMPLED_ROWS = 32, 16_384, 256
# An array of up to this many tokens is read whole, which takes some tens of milliseconds.
MOST_READ = 30_000_000
_MOST_ARRAYS, _MOST_STAGES = 8, 50
_BATCH_METHODS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_FUNCTIONS = "tensorflow.python.eager."
_EAGER_FLAGS = ("polymorphic_function.eager_function_run", "polymorphic_function.polymorphic_function", "def_function")


def number(value: Any) -> int | None:
    """An integer, or one of the framework's variables that holds one."""
    readable = is_frameworks(value) and may_read_tensors() and (backend() == "tensorflow" or is_a(value, "Trackable"))
    return int(value.numpy()) if readable else whole_number(value)


def model_of(callbacks: Any) -> Any:
    known = fields(callbacks)
    return known["_model"] if "_model" in known else known.get("model")


def steps_per_execution(model: Any) -> int:
    known = fields(model)
    return number(known.get("steps_per_execution", known.get("_steps_per_execution"))) or 1


def optimizer_of(model: Any) -> Any:
    """The one inside any that scales the loss."""
    optimizer = fields(model).get("optimizer")
    inner = fields(optimizer).get("inner_optimizer", fields(optimizer).get("_optimizer"))
    return optimizer if inner is None else inner


def text(value: Any) -> str | None:
    return value[:200] if type(value) is str else None


def name_of_layer(layer: Any) -> str | None:
    return text(fields(layer).get("name")) or text(fields(layer).get("_name"))


def policy_of(layer: Any) -> str | None:
    return text(fields(fields(layer).get("_dtype_policy")).get("_name"))


def of_process(layer: Any = None) -> dict[str, Any]:
    """`layer` is any of the model's, and says which Keras that is where two are loaded."""
    roots = [package_of(kind) for kind in mro_of(type(layer))]
    root = next((name for name in (*roots, "keras") if name in ("keras", "tf_keras")), "keras")
    return {
        "keras": text(_global(root, "__version__")) if layer is not None else None,
        "backend": backend() if root == "keras" else "tensorflow",
        "dtype_policy": policy_of(layer),
        "functions_eagerly": any(_global(_FUNCTIONS + name, "RUN_FUNCTIONS_EAGERLY") is True for name in _EAGER_FLAGS),
    }


def _global(module: str, name: str) -> Any:
    return fields(sys.modules.get(module)).get(name)


def of_fit(callbacks: Any, loop: FrameType) -> dict[str, Any]:
    model = model_of(callbacks)
    known = fields(model)
    listed: Any = fields(callbacks).get("callbacks")
    listed = list(list.__iter__(listed)) if issubclass(type(listed), list) else []
    strategy = class_name(known.get("_distribute_strategy", known.get("_distribution_strategy")))
    verbose, frequency = variables(loop, ("verbose", "validation_freq"))
    limits = map(whole_number, variables(loop, ("steps_per_epoch", "validation_steps")))
    return {
        **of_process(model),
        **_of_data(loop),
        "name": name_of_layer(model),
        "jit_compile": known.get("_jit_compile") is True,
        "run_eagerly": known.get("_run_eagerly") is True,
        "steps_per_execution": steps_per_execution(model),
        "strategy": None if strategy == "NoneType" or strategy.startswith("_Default") else strategy,
        "optimizer": None if optimizer_of(model) is None else class_name(optimizer_of(model)),
        "progress_bar": is_exactly(verbose, int, bool, str) and verbose in (1, "auto"),
        "callbacks": tuple(class_name(each) for each in listed[:32]),
        "batch_callbacks": tuple(class_name(each) for each in listed[:32] if _hears_batches(each)),
        "histograms": any(whole_number(fields(each).get("histogram_freq")) for each in listed),
        "validation_freq": whole_number(frequency),
        "step_limits": tuple(limit for limit in limits if limit and limit > 0),
    }


def awaits_building(model: Any) -> bool:
    """Tell whether the model's optimizer can be built ahead, and has not been. Keras 2's legacy ones cannot."""
    optimizer = optimizer_of(model)
    can_be_built = any("build" in namespace_of(kind) for kind in mro_of(type(optimizer)))
    return can_be_built and not any(fields(optimizer).get(name) is True for name in ("built", "_built"))


def _hears_batches(callback: Any) -> bool:
    own = fields(callback)
    for scope in (own, *map(namespace_of, mro_of(type(callback)))):
        methods = [scope.get(name) for name in _BATCH_METHODS]
        if any(type(each) is FunctionType and is_users(each.__code__.co_filename) for each in methods):
            return True
    return text(own.get("update_freq")) == "batch" or any(
        whole_number(own.get(n)) for n in ("save_freq", "update_freq")
    )


def _of_data(loop: FrameType) -> dict[str, Any]:
    x, workers, processes = variables(loop, ("x", "workers", "use_multiprocessing"))
    if is_a(x, "PyDataset"):
        own = fields(x)
        workers, processes = own.get("_workers", 1), own.get("_use_multiprocessing")
    elif not is_a(x, "Sequence"):
        if any(is_a(x, name) for name in ("DatasetV2", "DistributedDatasetInterface")):
            return {"data": "dataset", **_padding_in_dataset(x)}
        return {
            "data": "generator" if type(x) is GeneratorType else None if x is None else "arrays",
            **_most_padding(leaves(x)),
        }
    return {"data": "sequence", "workers": whole_number(workers), "multiprocessing": processes is True, **_held_by(x)}


def _is_array(value: Any) -> bool:
    return is_library_object(value, "numpy", "ndarray")


def _most_padding(arrays: list[Any]) -> dict[str, Any]:
    """A model may be given several arrays, such as tokens and their attention mask."""
    found = filter(None, map(_padding, arrays[:_MOST_ARRAYS]))
    return max(found, key=lambda each: int(each["padded_to"] - each["mean_length"]), default={})


def _padding_in_dataset(dataset: Any) -> dict[str, Any]:
    """Look at the arrays that a dataset was sliced from, if its batches are still as wide as they are."""
    source = dataset
    for _ in range(_MOST_STAGES):
        if not (is_frameworks(source) and is_a(source, "DatasetV2") and may_read_tensors()):
            return {}
        if "_tensors" in fields(source):
            break
        source = next(iter(source._inputs()), None)
    specs = [each for each in leaves(dataset.element_spec) if is_library_object(each, "tensorflow", "TensorSpec")]
    widths = {each.shape[1] for each in specs if each.shape.rank == 2 and each.dtype.is_integer}
    tensors = [each for each in fields(source).get("_tensors", ()) if class_name(each) == "EagerTensor"]
    tokens = [each for each in tensors if each.dtype.is_integer and each.shape.rank == 2 and each.shape[1] in widths]
    return _most_padding([each._numpy() for each in tokens if "CPU" in each.backing_device])


def _padding(x: Any) -> dict[str, Any]:
    if not (
        _is_array(x) and x.ndim == 2 and x.dtype.kind in "iu" and x.size and MIN_TOKENS <= x.shape[1] <= MAX_TOKENS
    ):
        return {}
    used = x[:: -(-len(x) // SAMPLED_ROWS)] != 0
    if (used[:, 1:] != used[:, :-1]).sum() > len(used):  # the zeros are not all at one end
        return {}
    lengths = used.sum(axis=1)
    longest = x.any(axis=0).sum() if x.size <= MOST_READ else lengths.max()
    return {"padded_to": x.shape[1], "longest": int(longest), "mean_length": int(lengths.mean())}


def _held_by(sequence: Any) -> dict[str, Any]:
    size = whole_number(fields(sequence).get("batch_size"))
    shapes = [each.shape for each in list(fields(sequence).values()) if _is_array(each)]
    longest = max(filter(None, shapes), default=None)
    if not size or longest is None or all(shape[1:2] == (size,) for shape in shapes if shape[:1] == longest[:1]):
        return {}
    return {"examples": longest[0], "batch_size": size}
