"""Find the arguments in which a numeric library puts its result. numpy itself says which those are."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from functools import cache
from importlib import import_module

import numpy as np

from tfscope.collectors.project import libraries
from tfscope.collectors.project.values import Value

# With one of these keywords, a function may work in its first argument.
_IN_PLACE_KEYWORDS = {"inplace", "overwrite_input", "overwrite_a", "overwrite_x", "overwrite_data"}
# These do so if they are told not to copy.
_UNLESS_COPIED = ("numpy.nan_to_num", "numpy.ma.", "sklearn.")
OUTPUT_KEYWORDS = frozenset({"out", "dst", "output"})


def overwritten(function: Value, count: int, keywords: Collection[str | None]) -> list[int]:
    """Return the positions of those that a call with `count` positional arguments overwrites."""
    first_output = _first_output(function.name, function.last, libraries.is_data(function))
    positions = list(range(count if first_output is None else first_output, count))
    avoids_copy = "copy" in keywords and function.name.startswith(_UNLESS_COPIED)
    if count and (avoids_copy or not _IN_PLACE_KEYWORDS.isdisjoint(keywords)):
        positions.append(0)
    return positions


@cache
def _first_output(name: str, last: str, is_method: bool) -> int | None:
    """An array's method has the arguments of numpy's function of that name, without the first."""
    if not (is_method or name.startswith(("numpy.", "scipy.special."))):
        return None
    library = import_module("scipy.special") if name.startswith("scipy.") else np  # scipy is slow to import
    function = vars(library).get(last)
    if isinstance(function, np.ufunc):
        return function.nin - is_method
    try:
        return list(inspect.signature(function).parameters).index("out") - is_method  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
