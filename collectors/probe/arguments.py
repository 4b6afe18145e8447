"""Read shapes and types from a call's arguments. Values are never recorded."""

from __future__ import annotations

from typing import Any, Dict, Tuple

Shape = Tuple[int, ...]
Signature = Dict[str, Tuple[str, Any]]
# Enough to see every input of a usual model, and a bound on the cost for an unusual one.
_MAX_LEAVES, _MAX_DEPTH = 32, 4


def shapes(value: Any) -> list[Shape]:
    """The shapes of the tensors and arrays in a nested structure."""
    found: list[Shape] = []
    _collect(value, found, _MAX_DEPTH)
    return found


def _collect(value: Any, found: list[Shape], depth: int) -> None:
    kind = type(value).__name__
    if kind == "EagerTensor":
        found.append(value._shape_tuple())
    elif kind == "ndarray":
        found.append(value.shape)
    elif kind == "PerReplica":
        parts = shapes(value.values)
        if parts and parts[0]:
            found.append((sum(part[0] for part in parts), *parts[0][1:]))
    elif depth and isinstance(value, (tuple, list, dict)) and len(value) <= _MAX_LEAVES:
        for item in value.values() if isinstance(value, dict) else value:
            if len(found) < _MAX_LEAVES:
                _collect(item, found, depth - 1)


def leaves(value: Any) -> list[Any]:
    """Whatever nested lists, tuples and dicts hold. Unlike `tf.nest`, this does not need keys that can be sorted."""
    if isinstance(value, (tuple, list, dict)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def batch_size(found: list[Shape]) -> int:
    """The leading dimension that most inputs share, or 0."""
    sizes = [shape[0] for shape in found if shape]
    best = max(sizes, key=sizes.count, default=0)
    return best if 2 * sizes.count(best) > len(sizes) and best < 2**31 else 0


def signature(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    """For each argument, what kind of thing it is and a token that changes when it would cause a new trace."""
    python = getattr(function, "_python_function", None)
    python = getattr(python, "__wrapped__", python)
    code = getattr(python, "__code__", None)
    names = [name for name in (code.co_varnames[: code.co_argcount] if code else ()) if name != "self"]
    named = {names[i] if i < len(names) else f"#{i + 1}": value for i, value in enumerate(args)}
    described: Signature = {"": ("function", id(function))}
    for name, value in {**named, **kwargs}.items():
        found = shapes(value)
        if found:
            described[name] = ("shape", found)
        else:
            plain = isinstance(value, (int, float, str, type(None)))
            described[name] = (type(value).__name__, hash(value) if plain else id(value))
    return described


def difference(before: Signature, after: Signature) -> str:
    """Why a function was traced or compiled again."""
    if before[""] != after[""]:
        return "the tf.function is created anew"
    for name, (kind, token) in after.items():
        old_kind, old_token = before.get(name, (kind, token))
        if kind == old_kind == "shape" and token != old_token:
            old, new = next((pair for pair in zip(old_token, token) if pair[0] != pair[1]), (old_token, token))
            return f"the shape of `{name}` changes, as from {old} to {new}"
        if (kind, token) != (old_kind, old_token):
            return f"`{name}` is a Python {kind} that changes"
    return "its arguments' types or structure change"
