"""Project the memory that the job's caches would take, from the bytes of the elements that a rehearsal puts in them."""

from __future__ import annotations

import functools
import math
import os
import struct
import sys
from typing import Any

from ...probe.call_places import users_call
from ...probe.runtime import is_eager
from ..variables import private_variable
from ..wrapping import Imports, after, argument, homes
from .stages import INFINITE, cardinality, notes_on, stage_of

_READERS = ["tensorflow.python.data.ops.readers"]
# The size of a file's records is estimated from this much of its beginning.
_SAMPLE_BYTES = 2**20
# A TFRecord has its length and a checksum before it, and a checksum after it.
_RECORD_FRAME_BYTES = 16


class _Cache:
    def __init__(self, elements: float | None) -> None:
        self.elements = elements
        """How many its real input has, if that is known."""
        self.reads = 0.0
        """How many of them the job has been seen to plan to read."""
        self.measured = private_variable([2], "int64")
        """The bytes that have gone in, and the elements."""

    def projected_bytes(self) -> float:
        size_bytes, count = self.measured.numpy().tolist()
        elements = min(self.elements or 0, self.reads or math.inf)
        if not count or elements == math.inf:
            return 0.0
        return size_bytes / count * elements


class Caches:
    def __init__(self, imports: Imports) -> None:
        self._caches: dict[str, _Cache] = {}
        imports.wrap(homes("dataset"), "DatasetV2.cache", self._cache)
        for name, count in (("TextLineDatasetV2", _lines_in), ("TFRecordDatasetV2", _records_in)):
            imports.wrap(_READERS, f"{name}.__init__", after(functools.partial(_note_files, count)))

    def projected_bytes(self) -> float:
        return sum(cache.projected_bytes() for cache in list(self._caches.values()))

    def _cache(self, original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_eager() or argument(args, kwargs, 0, "filename"):
            return original(dataset, *args, **kwargs)
        cache = notes_on(dataset).get("cache")  # a shortened twin shares that of the job's own dataset
        if cache is None:
            cache = _Cache(_elements_of(dataset))
            # A pipeline that is made anew in each epoch replaces the one before.
            self._caches[str((users_call(), cache.elements))] = cache
            notes_on(dataset)["cache"] = cache
        return original(_measured(dataset, cache.measured), *args, **kwargs)


def share_cache(dataset: Any, twin: Any) -> None:
    """Have the twin's elements measured for the cache that comes after the dataset."""
    if "cache" in notes_on(dataset):
        notes_on(twin)["cache"] = notes_on(dataset)["cache"]


def note_reads(dataset: Any, elements: float) -> None:
    """Note that the job plans to read this many elements of a dataset. A cache holds no more than is read."""
    stage = stage_of(dataset)
    while stage is not None:
        if stage.method == "cache" and "cache" in notes_on(stage.upstream):
            notes_on(stage.upstream)["cache"].reads += elements
        elements *= stage.batch_size
        stage = stage_of(stage.upstream)


def _measured(dataset: Any, totals: Any) -> Any:
    tf = sys.modules["tensorflow"]
    is_unpacked = type(dataset.element_spec) is tuple

    def measure(*element: Any) -> Any:
        size_bytes = tf.constant(0, tf.int64)
        for each in tf.nest.flatten(element, expand_composites=True):
            if not tf.is_tensor(each) or each.dtype in (tf.variant, tf.resource):
                continue
            if each.dtype == tf.string:
                size_bytes += tf.cast(tf.reduce_sum(tf.strings.length(each)), tf.int64)
            else:
                size_bytes += tf.size(each, tf.int64) * each.dtype.size
        totals.assign_add(tf.stack([size_bytes, 1]))
        return element if is_unpacked else element[0]

    return dataset.map(tf.autograph.experimental.do_not_convert(measure))


def _elements_of(dataset: Any) -> float | None:
    count = cardinality(dataset)
    if count >= 0:
        return count
    if count == INFINITE:
        return math.inf
    stage = stage_of(dataset)
    if stage is None:
        return notes_on(dataset).get("records")
    upstream = _elements_of(stage.upstream)
    return None if upstream is None else upstream / stage.batch_size


def _note_files(count_records: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
    """Estimate a reader's records from the size of its files."""
    names = argument(args, kwargs, 0, "filenames")
    if isinstance(names, (str, os.PathLike)):
        names = [names]
    if not isinstance(names, (list, tuple)) or argument(args, kwargs, 1, "compression_type"):
        return
    if not names or not all(isinstance(name, (str, os.PathLike)) and os.path.isfile(name) for name in names):
        return
    with open(names[0], "rb") as file:
        records, size_bytes = count_records(file.read(_SAMPLE_BYTES))
    if records:
        notes_on(dataset)["records"] = sum(map(os.path.getsize, names)) * records / size_bytes


def _lines_in(sample: bytes) -> tuple[int, int]:
    """Return how many lines the sample has, and their bytes."""
    return sample.count(b"\n"), sample.rfind(b"\n") + 1


def _records_in(sample: bytes) -> tuple[int, int]:
    """Return how many records begin in the sample, and their bytes."""
    records = 0
    offset = 0
    while offset + _RECORD_FRAME_BYTES <= len(sample):
        offset += struct.unpack_from("<Q", sample, offset)[0] + _RECORD_FRAME_BYTES
        records += 1
    return records, offset
