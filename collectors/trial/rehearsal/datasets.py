"""Shorten a tf.data pipeline at its source, so that its caches still fill.

The job's own dataset is left as it is, with its length and its splits. A shorter twin is made when a pass begins.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, NamedTuple

from ...probe.runtime import is_eager
from ..wrapping import Imports, argument, homes
from .caches import share_cache
from .progress import BATCHES
from .stages import METHODS, Stage, cardinality, notes_on, stage_of

EVALUATED_EXAMPLES = 32
"""The length of a shortened evaluation. It is counted in examples, because a patch may change their batches."""


class Shortened(NamedTuple):
    dataset: Any
    kept: tuple[int, ...]
    """How many elements of each source it reads."""


class _Wanted(NamedTuple):
    elements: int
    batch_size: int
    is_evaluation: bool
    may_cut: bool


def watch_datasets(imports: Imports) -> None:
    modules = homes("dataset")
    # What runs ahead of the step would meet an epoch's changes at another batch in each run.
    imports.wrap(modules, "DatasetV2.prefetch", lambda _, dataset, *__, **___: dataset)
    imports.wrap(modules, "DatasetV2.map", _map_in_order)
    for method in METHODS:
        imports.wrap(modules, f"DatasetV2.{method}", functools.partial(_remember, method))
    imports.wrap(homes("iterator"), "OwnedIterator._create_iterator", _create_iterator)


def shortened(dataset: Any, is_evaluation: bool = False, has_limit: bool = False) -> Shortened:
    """A pass that has a limit on its steps may go on where the last ended, so only what it repeats is cut."""
    return _shortened(dataset, _Wanted(BATCHES, 1, is_evaluation, may_cut=not has_limit))


def kept_examples(length: int, batch_size: int) -> int:
    """Return how many examples make a shortened pass whose last batch is as large as the real one's."""
    last_batch = length % batch_size if length > 0 else 0
    return (BATCHES - 1) * batch_size + (last_batch or batch_size)


def _shortened(dataset: Any, wanted: _Wanted) -> Shortened:
    notes = notes_on(dataset)
    if wanted not in notes:  # a cache lives in the twin, so every pass must get the same one
        twin, kept = _twin_of(dataset, wanted)
        notes[wanted] = None if twin is dataset else Shortened(twin, kept)
    return notes[wanted] or Shortened(dataset, ())


def _twin_of(dataset: Any, wanted: _Wanted) -> Shortened:
    stage = stage_of(dataset)
    if stage is not None:
        upstream = _shortened(stage.upstream, _wanted_by(stage, wanted))
        if upstream.dataset is stage.upstream:
            return Shortened(dataset, ())
        share_cache(stage.upstream, upstream.dataset)
        return Shortened(stage.made_on(upstream.dataset), upstream.kept)
    if type(dataset).__name__.endswith("ZipDataset"):
        return _zipped(dataset, wanted)
    if not wanted.may_cut:
        return Shortened(dataset, ())
    elements = wanted.elements
    if elements == BATCHES * wanted.batch_size and not wanted.is_evaluation:
        elements = kept_examples(cardinality(dataset), wanted.batch_size)
    return Shortened(dataset.take(elements), (elements,))


def _wanted_by(stage: Stage, wanted: _Wanted) -> _Wanted:
    elements = wanted.elements * stage.batch_size
    if wanted.is_evaluation and stage.batch_size > 1 and wanted.batch_size == 1 and not stage.drops_remainder:
        elements = EVALUATED_EXAMPLES
    may_cut = wanted.may_cut or stage.repeats_for_ever
    return _Wanted(elements, wanted.batch_size * stage.batch_size, wanted.is_evaluation, may_cut)


def _zipped(dataset: Any, wanted: _Wanted) -> Shortened:
    tf = sys.modules["tensorflow"]
    parts = [_shortened(each, wanted) for each in tf.nest.flatten(dataset._datasets)]
    twins = tf.nest.pack_sequence_as(dataset._datasets, [part.dataset for part in parts])
    return Shortened(tf.data.Dataset.zip(twins), tuple(count for part in parts for count in part.kept))


def _remember(method: str, original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    made = original(dataset, *args, **kwargs)
    if is_eager() and made is not dataset:
        notes_on(made)["stage"] = Stage(method, original, dataset, args, kwargs)
    return made


def _map_in_order(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(dataset, argument(args, kwargs, 0, "map_func"))


def _create_iterator(original: Any, iterator: Any, dataset: Any) -> Any:
    """Optimizing and tuning a pipeline would take far longer than a shortened pass does."""
    if not is_eager():
        return original(iterator, dataset)
    notes = notes_on(dataset)
    if "unoptimized" not in notes:
        options = sys.modules["tensorflow"].data.Options()
        options.experimental_optimization.apply_default_optimizations = False
        # Older releases have only some of these.
        with contextlib.suppress(AttributeError):
            options.autotune.enabled = False
            options.experimental_optimization.inject_prefetch = False
        notes["unoptimized"] = dataset.with_options(options)
    return original(iterator, notes["unoptimized"])
