"""Shorten the passes of `fit` and `evaluate`. A prediction is left whole, because the job goes on to use each row."""

from __future__ import annotations

import math
from types import FrameType, GeneratorType
from typing import Any

from ...probe import arguments, settings
from ...probe.call_places import frames
from ...probe.objects import is_a, whole_number
from ..steps import CALLBACKS
from ..wrapping import Imports, after, before
from .caches import note_reads
from .datasets import EVALUATED_EXAMPLES, kept_examples, shortened
from .progress import BATCHES, Progress
from .stages import INFINITE, cardinality, is_dataset

_DATA_HANDLERS = [f"{root}.engine.data_adapter" for root in ("tf_keras.src", "keras.src", "keras")]
_ARRAY_ADAPTER = "keras.src.trainers.data_adapters.array_data_adapter"
_ARRAYS = ("x", "y", "sample_weight")
_DEFAULT_BATCH_SIZE = 32


class KerasPasses:
    def __init__(self, imports: Imports, progress: Progress) -> None:
        self._progress = progress
        self._lowered: tuple[Any, int] | None = None
        """The model whose `steps_per_execution` is lowered for the present call, and its real value."""
        imports.wrap(["keras.src.trainers.epoch_iterator"], "EpochIterator.__init__", self._pass_is_planned)
        imports.wrap(_DATA_HANDLERS, "get_data_handler", self._pass_is_planned)
        imports.wrap([_ARRAY_ADAPTER], "ArrayDataAdapter.get_tf_dataset", _cached_if_short)
        imports.wrap(["keras.src.backend.tensorflow.trainer"], "TFEpochIterator._get_iterator", _unless_unused)
        for mode in ("train", "test"):
            imports.wrap(CALLBACKS, f"CallbackList.on_{mode}_batch_begin", after(self._lower_steps_per_execution))
        # A call that finds no data has no end of its own.
        for event in ("train_batch_end", "test_batch_end", "epoch_end", "test_begin", "test_end"):
            imports.wrap(CALLBACKS, f"CallbackList.on_{event}", before(self._restore_steps_per_execution))

    def _pass_is_planned(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        loop = next((frame for frame in frames() if frame.f_code.co_name in ("fit", "evaluate", "predict")), None)
        if loop is None or loop.f_code.co_name == "predict" or "x" not in kwargs:
            return original(*args, **kwargs)
        is_training = loop.f_code.co_name == "fit" and not {"epoch_iterator", "data_handler"} & set(loop.f_locals)
        epochs = _epochs_of(loop)
        limit = whole_number(kwargs.get("steps_per_epoch"))
        if limit is not None and limit <= 0:
            limit = None
        steps = _real_steps(kwargs, limit, epochs)
        if is_dataset(kwargs["x"]):
            note_reads(kwargs["x"], limit * epochs if limit else math.inf)
        how = _shorten_data(kwargs, not is_training, has_limit=limit is not None)
        if limit is not None:
            kwargs["steps_per_epoch"] = min(limit, BATCHES)
        if type(kwargs.get("steps_per_execution")) is int:
            kwargs["steps_per_execution"] = min(kwargs["steps_per_execution"], BATCHES)
        kind = "fit" if is_training else "evaluate"
        self._progress.note_cut(kind=kind, how=how, steps=steps, limit=limit, epochs=epochs)
        return original(*args, **kwargs)

    def _lower_steps_per_execution(self, callbacks: Any, *_: Any, **__: Any) -> None:
        """Keras 3 would take a whole execution's steps, however short the pass. Keras 2 stops at the pass's end."""
        model = settings.model_of(callbacks)
        steps = vars(model).get("steps_per_execution")
        if type(steps) is int and steps > BATCHES:
            self._lowered = model, steps
            vars(model)["steps_per_execution"] = BATCHES

    def _restore_steps_per_execution(self, *_: Any, **__: Any) -> None:
        if self._lowered is not None:
            model, steps = self._lowered
            vars(model)["steps_per_execution"] = steps
            self._lowered = None


def _cached_if_short(original: Any, adapter: Any) -> Any:
    """Fill a cache with the few batches, because Keras's pipeline for arrays is slow to start in each epoch."""
    dataset = original(adapter)
    if adapter.num_batches > BATCHES:
        return dataset
    cached = dataset.cache()
    for _ in cached:
        pass
    return cached


def _unless_unused(original: Any, epoch_iterator: Any) -> Any:
    """Keras 3 makes an iterator as an epoch ends, and without a limit on the steps drops it as the next begins."""
    caller = next((frame for frame in frames() if frame.f_code.co_name == "_enumerate_iterator"), None)
    if caller is not None and "step" in caller.f_locals and epoch_iterator.steps_per_epoch is None:
        return ()
    return original(epoch_iterator)


def _epochs_of(loop: FrameType) -> int:
    if loop.f_code.co_name != "fit":
        return 1
    return max(int(loop.f_locals["epochs"]) - int(loop.f_locals["initial_epoch"]), 0)


def _real_steps(plan: dict[str, Any], limit: int | None, epochs: int) -> int | None:
    """Return the steps that one pass would take unshortened, if that is known."""
    batches = _batches_in(plan)
    if limit is None:
        return batches if batches != INFINITE else None
    per_execution = plan.get("steps_per_execution")
    if type(per_execution) is not int:
        return limit
    # Keras 3 finishes the execution in which it meets the limit, unless the data ends first.
    whole_executions = math.ceil(limit / per_execution) * per_execution
    if batches is None:
        return whole_executions if epochs > 1 or whole_executions == limit else None
    if batches == INFINITE:
        return whole_executions
    return min(whole_executions, batches)


def _batches_in(plan: dict[str, Any]) -> int | None:
    data = plan["x"]
    if is_dataset(data):
        return cardinality(data) if cardinality(data) >= INFINITE else None
    if _is_sequence(data):
        return _length_of(data)
    rows = _rows_in(plan)
    if rows is None:
        return None
    if plan.get("steps_per_epoch") and not plan.get("batch_size"):  # Keras then divides the rows among the steps
        return math.ceil(rows / math.ceil(rows / plan["steps_per_epoch"]))
    return math.ceil(rows / (plan.get("batch_size") or _DEFAULT_BATCH_SIZE))


def _shorten_data(plan: dict[str, Any], is_evaluation: bool, has_limit: bool) -> str:
    """Replace the data among Keras's arguments, and return how it was cut."""
    data = plan["x"]
    rows = _rows_in(plan)
    if is_dataset(data):
        plan["x"], kept = shortened(data, is_evaluation, has_limit)
        return f"{kept} elements"
    if has_limit:
        if rows and not plan.get("batch_size"):
            plan["batch_size"] = math.ceil(rows / plan["steps_per_epoch"])
        return "a limit"
    if _is_sequence(data) and (_length_of(data) or 0) > BATCHES:
        plan["x"] = _short_sequence(data)
        return "a sequence"
    if isinstance(data, GeneratorType):
        plan["x"] = (batch for _, batch in zip(range(BATCHES), data))
        return "a generator"
    if rows is None:
        return "not at all"
    batch_size = plan.get("batch_size") or _DEFAULT_BATCH_SIZE
    kept_rows = EVALUATED_EXAMPLES if is_evaluation else kept_examples(rows, batch_size)
    for name in _ARRAYS:
        if name in plan:
            plan[name] = _first_rows(plan[name], kept_rows)
    return f"{kept_rows} rows"


def _rows_in(plan: dict[str, Any]) -> int | None:
    arrays = [each for name in _ARRAYS for each in arguments.leaves(plan.get(name)) if each is not None]
    if not arrays or not all(len(getattr(each, "shape", ())) and hasattr(each, "__getitem__") for each in arrays):
        return None
    return whole_number(arrays[0].shape[0]) or None


def _first_rows(value: Any, rows: int) -> Any:
    if isinstance(value, dict):
        return {name: _first_rows(each, rows) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_first_rows(each, rows) for each in value)
    if isinstance(value, tuple):
        return type(value)(*(_first_rows(each, rows) for each in value))
    return None if value is None else value[:rows]


def _is_sequence(data: Any) -> bool:
    return (is_a(data, "PyDataset") or is_a(data, "Sequence")) and hasattr(data, "on_epoch_end")


def _length_of(sequence: Any) -> int | None:
    if hasattr(type(sequence), "num_batches"):
        count = sequence.num_batches
        return INFINITE if count is None else count
    return len(sequence)


def _short_sequence(sequence: Any) -> Any:
    """Return a PyDataset or a Sequence that has only the first batches of this one, and its last."""
    base: Any = next(kind for kind in type(sequence).__mro__ if kind.__name__ in ("PyDataset", "Sequence"))

    class Short(base):
        def __len__(self) -> int:
            return BATCHES

        def __getitem__(self, index: int) -> Any:
            is_last = index == BATCHES - 1
            return sequence[(_length_of(sequence) or 0) - 1 if is_last else index]

        def on_epoch_begin(self) -> None:
            sequence.on_epoch_begin()

        def on_epoch_end(self) -> None:
            sequence.on_epoch_end()

    options = ("workers", "use_multiprocessing", "max_queue_size") if base.__name__ == "PyDataset" else ()
    return Short(**{name: getattr(sequence, name) for name in options})
