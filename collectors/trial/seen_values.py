"""Note what kind of value each variable has where an eager step runs, and how often it changes."""

from __future__ import annotations

from types import FrameType
from typing import Any

from ..probe.classes import module_of
from ..probe.objects import class_name, fields, is_a, is_exactly

_MOST_NAMES = 300
# A list of arrays or tensors that is longer than this is taken to be a batch, and not a model's several inputs.
_MOST_INPUTS = 8


class SeenValues:
    def __init__(self) -> None:
        self._times = 0
        self._seen: dict[str, dict[str, Any]] = {}
        self._last: dict[str, Any] = {}

    def note(self, frame: FrameType) -> None:
        """Look at the variables that the frame's code names, and at those attributes of theirs that it names."""
        self._times += 1
        code = frame.f_code
        names = {*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars}
        for name, value in [each for each in frame.f_locals.items() if each[0] in names][:_MOST_NAMES]:
            if not self._note(name, value) and class_name(value) != "module":
                own = fields(value)
                for attribute in names.intersection(own):
                    self._note(f"{name}.{attribute}", own[attribute])

    def _note(self, name: str, value: Any) -> bool:
        kind, dtype, form = _described(value)
        if not kind:
            return False
        seen = self._seen.setdefault(name, {"name": name, "kind": kind, "dtype": dtype, "changes": 0})
        seen["changes"] += self._last.get(name, form) != form
        self._last[name] = form
        if kind == "tensors" and seen["changes"]:
            seen["kind"] = "list"
        if dtype.startswith("float") and seen["dtype"] != "float64":
            seen["dtype"] = dtype
        return True

    def describe(self) -> list[dict[str, Any]]:
        """Return the fields of each SeenValue."""
        return [
            {
                "name": each["name"],
                "kind": each["kind"],
                "dtype": each["dtype"],
                "changed": each["changes"] / self._times,
            }
            for each in self._seen.values()
        ]


def _described(value: Any) -> tuple[str, str, Any]:
    """Return the kind, the dtype, and what a tf.function would key its trace on. Another object has no kind."""
    if is_exactly(value, bool, int, float):
        return "number", class_name(value), value
    if class_name(value) == "EagerTensor":
        return "tensor", value.dtype.name, tuple(value.shape)
    if module_of(type(value)) == "numpy" and hasattr(value, "dtype") and class_name(value) != "dtype":
        return "array", value.dtype.name, value.shape
    if is_a(value, "Variable") or is_a(value, "KerasVariable"):
        return (
            "variables" if is_a(value, "BaseResourceVariable") else "keras_variables",
            getattr(value.dtype, "name", value.dtype),
            None,
        )
    if class_name(value) not in ("list", "tuple", "deque", "ListWrapper") or not len(value):
        return "", "", None
    kind, dtype, form = _described(value[0])
    if kind.endswith("variables"):
        return kind, dtype, None
    if kind in ("number", "list"):
        return "list", dtype, len(value)
    if kind not in ("array", "tensor"):
        return "", "", None
    is_batch = len(value) > _MOST_INPUTS and all(_described(each)[2] == form for each in list(value)[:_MOST_INPUTS])
    return "list" if is_batch else "tensors", dtype, len(value)
