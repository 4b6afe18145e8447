"""Count the caches that come after a random op in a pipeline.

Under the seed that every copy gets, such an op starts its numbers again with each iterator. A cache of them would thus
change no batch in a copy, although it freezes the augmentation of the real job.
"""

from __future__ import annotations

import re
from typing import Any

from ..probe import graphs
from ..probe.runtime import is_eager
from .wrapping import Imports, before, homes

_STATEFUL_DRAW = re.compile(r"Random(?!Dataset|Index)\w+|TruncatedNormal|Multinomial|SampleDistorted\w+")


class CachedDraws:
    def __init__(self, imports: Imports) -> None:
        self.count = 0
        imports.wrap(homes("dataset"), "DatasetV2.cache", before(self._cache))

    def _cache(self, dataset: Any, *_: Any, **__: Any) -> None:
        if is_eager():
            self.count += _draws(dataset)


def _draws(dataset: Any) -> bool:
    """Return whether a stage draws, as far back as the last cache."""
    if "Cache" in type(dataset).__name__:
        return False
    for wrapper in dataset._functions():
        if any(_STATEFUL_DRAW.fullmatch(op.type) for op in graphs.all_ops(wrapper.function.graph)):
            return True
    return any(map(_draws, dataset._inputs()))
