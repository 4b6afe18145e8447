"""Describe a tf.data pipeline as the user built it."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Dict, NamedTuple

from . import graphs
from .arguments import leaves
from .call_places import place_of
from .objects import Remembered, class_name, code_of, fields, is_frameworks, is_library_object, name_of, whole_number
from .ownership import is_users
from .runtime import may_read_tensors
from .variables import variables

_SIZES = ("_batch_size", "_buffer_size", "_num_parallel_calls", "_batch_size_t")
_MAX_STAGES = 200
# Stages whose elements need not be the batches of their first input, and stages that pass on only some of those.
_REGROUPING = ("Unbatch", "Rebatch", "FlatMap", "Interleave", "ParallelInterleave", "GroupByWindow", "Concatenate")
_DROPPING = ("Take", "TakeWhile", "Skip", "Shard", "Filter", "Zip")


class Origins(Remembered[Dict[str, Any]]):
    """Where each dataset was built."""

    def remember(self, dataset: Any) -> None:
        """Called as a dataset is made: note the user's line, unless Keras made it for them."""
        origin: dict[str, Any] = {}
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not is_users(frame.f_code.co_filename):
            if frame.f_code.co_name in ("from_generator", "_from_generator"):
                generator = variables(frame, ("generator",))[0]
                origin.update(kind="Generator", python=True, random=True, function=name_of(generator))
            if "keras/" in frame.f_code.co_filename:
                break
            frame = frame.f_back
        if frame is not None and is_users(frame.f_code.co_filename):
            origin.update(place_of(frame))
        self.put(dataset, origin)


def stages(dataset: Any, origins: Origins) -> list[dict[str, Any]]:
    """DatasetStage notes, the last stage first."""
    return [stage for stage, _ in walk(dataset, origins)]


def walk(dataset: Any, origins: Origins) -> list[tuple[dict[str, Any], Any]]:
    """Return each stage's note with its dataset. A class of the job's own is named, and not looked into."""
    described: list[tuple[dict[str, Any], Any]] = []
    pending: list[tuple[Any, int | None]] = [(dataset, None)]
    may_ask_sizes = not _has_stage_of_the_jobs(dataset)  # a stage asks the one before it what its elements are
    while pending and len(described) < _MAX_STAGES:
        dataset, parent = pending.pop()
        kind, origin = class_name(dataset).strip("_").replace("Dataset", ""), origins.get(dataset) or {}
        if not is_frameworks(dataset):
            described.append(({"kind": kind, "parent": parent, **origin}, dataset))
            continue
        if kind == "V1Adapter":
            pending.append((dataset._dataset, parent))
            continue
        if kind != "Options":
            stage = {"kind": kind, "parent": parent, **_function(dataset), **origin}
            if "_filenames" in fields(dataset):
                stage["reads_files"] = True
            stage.update(size=_size(dataset), count=_size(dataset, ("_count",)))
            if may_ask_sizes:
                stage.update(element_bytes=_element_bytes(dataset), row_bytes=_element_bytes(dataset, slice(1, None)))
            if may_read_tensors() and hasattr(dataset, "cardinality"):
                count = int(dataset.cardinality())
                stage["cardinality"] = count if count >= 0 else None
            parent = len(described)
            described.append((stage, dataset))
            if stage["kind"] == "Generator":  # the stages below are its plumbing
                continue
        pending += [(source, parent) for source in dataset._inputs()]
    return described


def _has_stage_of_the_jobs(dataset: Any) -> bool:
    found = [dataset]
    for each in found:
        if not is_frameworks(each):
            return True
        if len(found) < _MAX_STAGES:
            found += [each._dataset] if class_name(each) == "DatasetV1Adapter" else each._inputs()
    return False


class Batching(NamedTuple):
    """The sizes of a pass's batches. Each figure is 0 if it is unknown."""

    size: int = 0
    batches: int = 0
    last_size: int = 0


def batching_of(dataset: Any) -> Batching:
    """Return what the last batching stage makes, unless a later stage may make other batches of it."""
    keeps_every_batch = True
    for _ in range(_MAX_STAGES):
        if not is_frameworks(dataset):
            break
        kind = class_name(dataset).strip("_").replace("Dataset", "")
        sources = [dataset._dataset] if kind == "V1Adapter" else dataset._inputs()
        if not sources or kind in _REGROUPING:
            break
        if kind.endswith("Batch"):
            size = _size(dataset) or 0
            return _with_last_batch(size, dataset, sources[0]) if keeps_every_batch else Batching(size)
        keeps_every_batch = keeps_every_batch and kind not in _DROPPING
        dataset = sources[0]
    return Batching()


def _with_last_batch(size: int, batched: Any, source: Any) -> Batching:
    if not (size and may_read_tensors() and is_frameworks(source) and hasattr(source, "cardinality")):
        return Batching(size)
    batches = int(batched.cardinality())
    examples = int(source.cardinality())
    if batches <= 0 or examples <= 0:
        return Batching(size)
    return Batching(size, batches, min(examples - (batches - 1) * size, size))


def _wrappers(dataset: Any) -> Any:
    return dataset._functions() if is_frameworks(dataset) and hasattr(dataset, "_functions") else ()


def ops_of(dataset: Any) -> list[Any]:
    """Return the ops of a stage's functions."""
    return [op for wrapper in _wrappers(dataset) for op in graphs.all_ops(wrapper.function.graph)]


def _function(dataset: Any) -> dict[str, Any]:
    wrappers = _wrappers(dataset)
    if not wrappers:
        return {}
    ops = ops_of(dataset)
    found: dict[str, Any] = {"random": graphs.is_random(ops), "python": graphs.runs_python(ops)}
    found.update(stateful=graphs.writes_state(ops), crops=graphs.crops(ops))
    found.update(reads_variables=graphs.reads_state(ops), reads_files=graphs.reads_files(ops))
    code = code_of(fields(wrappers[0]).get("_func"))
    if code is not None and is_users(code.co_filename):
        found.update(function=code.co_name, file=code.co_filename, line=code.co_firstlineno)
    return found


def autotunes(dataset: Any) -> bool:
    options = fields(dataset).get("_options_attr")
    return not is_frameworks(options) or options.autotune.enabled is not False  # type: ignore[union-attr]


def _size(dataset: Any, names: tuple[str, ...] = _SIZES) -> int | None:
    for name in names:
        value = vars(dataset).get(name)
        if value is not None:
            if not is_frameworks(value):
                return whole_number(value)
            if class_name(value) != "EagerTensor":
                value = sys.modules["tensorflow.python.framework.tensor_util"].constant_value(value)
            return None if value is None else int(value)
    return None


def _element_bytes(dataset: Any, axes: slice = slice(None)) -> int | None:
    total = 0
    for spec in leaves(dataset.element_spec):
        count = spec.shape[axes].num_elements() if is_library_object(spec, "tensorflow", "TensorSpec") else None
        if count is None or spec.dtype.name in ("string", "variant", "resource"):
            return None
        total += count * spec.dtype.size
    return int(total)
