"""Read shapes and types from a call's arguments. Values are never recorded, and none of their own code is run."""

from __future__ import annotations

import weakref
from typing import Any, Dict, Iterable, Tuple

from .classes import module_of, name_of_class
from .guard import attempt
from .objects import class_name, code_of, fields, is_exactly

Shape = Tuple[int, ...]
Signature = Dict[str, Tuple[str, Any]]
# Enough to see every input of a usual model, and a bound on the cost for an unusual one.
_MAX_LEAVES, _MAX_DEPTH = 32, 4
# TensorFlow's and numpy's own classes, once an instance has been seen. Each step's inputs are compared with them.
_eager_tensor: Any = None
_ndarray: Any = None


def _items(value: Any, most: float = float("inf")) -> Iterable[Any] | None:
    """What a tuple, list or dict holds, past any methods of a subclass. None for anything else."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value) if dict.__len__(value) <= most else ()
    base: Any = tuple if issubclass(kind, tuple) else list if issubclass(kind, list) else None
    return None if base is None else base.__iter__(value) if base.__len__(value) <= most else ()


def shapes(value: Any) -> list[Shape]:
    """The shapes of the tensors and arrays in a nested structure."""
    found: list[Shape] = []
    _collect(value, found, _MAX_DEPTH)
    return found


def _collect(value: Any, found: list[Shape], depth: int) -> None:
    kind = type(value)
    if kind is _eager_tensor:
        found.append(value._shape_tuple())
        return
    if kind is _ndarray:
        found.append(value.shape)
        return
    if value is None:
        return
    items = _items(value, _MAX_LEAVES)
    if items is None:
        _collect_other(value, found)
    elif depth:
        for item in items:
            if len(found) < _MAX_LEAVES:
                _collect(item, found, depth - 1)


def _collect_other(value: Any, found: list[Shape]) -> None:
    """Add the shape of a library's array. A class of the job's is left alone, even if it has the same name."""
    global _eager_tensor, _ndarray
    kind = type(value)
    name = name_of_class(kind)
    if name == "EagerTensor" and module_of(kind).startswith("tensorflow"):
        _eager_tensor = kind
        found.append(value._shape_tuple())
    elif name == "ndarray" and module_of(kind) == "numpy":
        _ndarray = kind
        found.append(value.shape)
    elif name in ("ArrayImpl", "Tensor") and module_of(kind).startswith(("jax", "torch")):
        found.append(tuple(value.shape))
    elif name == "PerReplica" and module_of(kind).startswith("tensorflow"):
        parts = shapes(value.values)
        if parts and parts[0]:
            found.append((sum(part[0] for part in parts), *parts[0][1:]))


def first_size(value: Any) -> int | None:
    """The leading dimension of the very first input, where that is a tensor: far quicker to find than all of them.

    It recognises a tensor only after `shapes` has seen one.
    """
    while type(value) is tuple and value:
        value = value[0]
    shape = value._shape_tuple() if type(value) is _eager_tensor else ()
    return shape[0] if shape else None


def leaves(value: Any, depth: int = 32) -> list[Any]:
    """Whatever nested lists, tuples and dicts hold. Unlike `tf.nest`, this does not need keys that can be sorted."""
    items = _items(value) if depth else None
    return [value] if items is None else [leaf for item in items for leaf in leaves(item, depth - 1)]


def batch_size(found: list[Shape]) -> int:
    """The leading dimension that most inputs share, or 0."""
    sizes = [shape[0] for shape in found if shape]
    best = max(sizes, key=sizes.count, default=0)
    return best if 2 * sizes.count(best) > len(sizes) and best < 2**31 else 0


def signature(function: Any, args: Any, kwargs: Any) -> Signature:
    """For each argument, what kind of thing it is and a token that changes when it would cause a new trace."""
    python = fields(function).get("_python_function")
    code = code_of(fields(python).get("__wrapped__", python))
    names = [name for name in (code.co_varnames[: code.co_argcount] if code else ()) if name != "self"]
    named = {names[i] if i < len(names) else f"#{i + 1}": value for i, value in enumerate(_items(args) or ())}
    described: Signature = {"": ("function", attempt(weakref.ref, function))}  # a dead one's id is soon reused
    for name, value in {**named, **(kwargs if type(kwargs) is dict else {})}.items():
        found = shapes(value)
        if found:
            described[name] = ("shape", found)
        else:
            plain = is_exactly(value, int, float, bool, str) or module_of(type(value)) == "numpy"
            described[name] = (class_name(value), (attempt(hash, value) if plain else id(value)))
    return described


def difference(before: Signature, after: Signature) -> tuple[str, str | None, str | None, str | None]:
    """Why a function was traced or compiled again: a Retrace record's cause, argument, before and after."""
    old_function, function = before[""][1], after[""][1]
    if old_function and function and old_function() is not function():
        return "new_function", None, None, None
    for name, (kind, token) in after.items():
        old_kind, old_token = before.get(name, (kind, token))
        if kind == old_kind == "shape" and token != old_token:
            old, new = next((pair for pair in zip(old_token, token) if pair[0] != pair[1]), (old_token, token))
            return "shape", name, str(old), str(new)
        if (kind, token) != (old_kind, old_token):
            return "python_value", name, old_kind, kind
    return "structure", None, None, None
