"""Measure what one pass over a stage gives, where its length or its shapes do not say."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import threading
from time import monotonic
from typing import Any, Dict, List, Tuple

from ..probe.objects import fields
from .paths import listed_files
from .wrapping import Imports

Pipeline = List[Tuple[Dict[str, Any], Any]]
# The time for reading one stage, for counting one source's records, and for all of it.
_SAMPLE_S, _COUNT_S, _ALL_S = 0.15, 0.7, 4.0
_SAME_LENGTH = ("Map", "ParallelMap", "Filter", "Prefetch", "Cache", "Shuffle", "ParseExample", "Skip", "Zip")
_RECORDS = ("TextLine", "TFRecord", "FixedLengthRecord", "Csv")
_COUNTED_AT_ONCE = 256


class Sizes:
    def __init__(self, imports: Imports) -> None:
        self._yielded: dict[int, int] = {}
        """What each running generator has given so far."""
        self._lengths: dict[int, int] = {}
        """The longest whole pass of each generator function, by its identity."""
        imports.after("tensorflow.python.data.ops.dataset_ops", self._count_generators)

    def _count_generators(self, module: Any) -> None:
        """TensorFlow asks for a generator's iterator anew for each element."""
        state = getattr(module.DatasetV2, "_GeneratorState", None)
        original = getattr(state, "get_iterator", None)

        def get_iterator(own: Any, *args: Any) -> Any:
            iterator = original(own, *args)  # type: ignore[misc]
            count = self._yielded.pop(id(iterator), 0)
            for item in iterator:
                self._yielded[id(iterator)] = count + 1
                return iter([item])
            key = id(own._generator)
            self._lengths[key] = max(count, self._lengths.get(key, 0))
            return iter(())

        if original is not None:
            state.get_iterator = get_iterator  # type: ignore[union-attr]

    def measure(self, pipelines: list[Pipeline]) -> None:
        """A generator may never answer, so the work is done in a thread that can be left behind."""
        thread = threading.Thread(target=self._measure_all, args=(pipelines,), daemon=True)
        thread.start()
        thread.join(_ALL_S)

    def _measure_all(self, pipelines: list[Pipeline]) -> None:
        for pipeline in pipelines:
            lengths: dict[int, float | None] = {}
            for number, (stage, dataset) in enumerate(pipeline):
                is_known = stage.get("cardinality") is not None and stage.get("element_bytes") is not None
                if stage.get("file") and not is_known and _may_be_cached(pipeline, number):
                    with contextlib.suppress(Exception):  # then its size stays unknown
                        count, total, is_whole = _sample(dataset)
                        length = count if is_whole else self._length(pipeline, number, lengths)
                        if length is not None:
                            stage["pass_bytes"] = int(total / max(count, 1) * length)

    def _length(self, pipeline: Pipeline, number: int, known: dict[int, float | None]) -> float | None:
        if number not in known:
            known[number] = self._find_length(pipeline, number, known)
        return known[number]

    def _find_length(self, pipeline: Pipeline, number: int, known: dict[int, float | None]) -> float | None:
        """Return the most elements that a pass can have."""
        stage, dataset = pipeline[number]
        kind = stage["kind"]
        if stage.get("cardinality") is not None:
            return int(stage["cardinality"])
        if kind == "Generator":
            return self._lengths.get(stage.get("generator", 0))
        if kind == "Take" and (stage.get("count") or -1) >= 0:
            return int(stage["count"])
        sources = _sources(pipeline, number)
        if sources and (kind in _SAME_LENGTH or kind.endswith("Batch")):
            length = self._length(pipeline, sources[0], known)
            size = stage.get("size") if kind.endswith("Batch") else 1
            return None if length is None or not size else math.ceil(length / size)
        return _records(dataset) if kind.startswith(_RECORDS) else _count(dataset)


def _sources(pipeline: Pipeline, number: int) -> list[int]:
    return [each for each, (stage, _) in enumerate(pipeline) if stage["parent"] == number]


def _may_be_cached(pipeline: Pipeline, number: int) -> bool:
    """A shuffle may be moved behind a cache, so what follows one is measured too."""
    stage = pipeline[number][0]
    reader = pipeline[stage["parent"]][0] if stage["parent"] is not None else {}
    if reader.get("kind") == "Zip" and reader.get("cardinality") is not None and stage["kind"] == "Repeat":
        return True  # the data beside it ends
    if stage["kind"] == "Repeat" or (stage.get("random") and not stage.get("python")):
        return False
    return all(_may_be_cached(pipeline, each) for each in _sources(pipeline, number))


def _sample(dataset: Any) -> tuple[int, int, bool]:
    """Return how many elements were read, their bytes, and whether they were all."""
    count = total = 0
    deadline = monotonic() + _SAMPLE_S
    for element in dataset:
        count += 1
        total += _bytes_of(element)
        if monotonic() > deadline:
            return count, total, False
    return count, total, True


def _bytes_of(element: Any) -> int:
    total = 0
    for tensor in sys.modules["tensorflow"].nest.flatten(element, expand_composites=True):
        array = sys.modules["numpy"].asarray(tensor.numpy(), object if tensor.dtype.name == "string" else None)
        total += sum(map(len, array.ravel())) if array.dtype == object else array.nbytes
    return total


def _count(dataset: Any) -> int | None:
    deadline = monotonic() + _COUNT_S
    count = 0
    for batch in dataset.map(lambda *_: 0).batch(_COUNTED_AT_ONCE):
        count += len(batch)
        if monotonic() > deadline:
            return None
    return count


def _records(dataset: Any) -> float | None:
    """Count the records in some files, or else project their number from the size of the files."""
    count = _count(dataset)
    compression = fields(dataset).get("_compression_type")
    if count is not None or (isinstance(compression, str) and compression):
        return count
    count, total, _ = _sample(dataset)
    # A record takes at least one byte more in its file, such as the end of a line.
    return sum(map(os.path.getsize, listed_files(dataset))) / (total / max(count, 1) + 1) or None
