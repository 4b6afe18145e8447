"""Whether a Python function of the job's gives the same result every time, going by its code. In doubt, it does not."""

from __future__ import annotations

import ast
import dis
import re
import tokenize
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Iterator

from ..probe.objects import fields
from ..probe.ownership import is_users
from .mutations import changed_names

_VARIES = re.compile(r"(?i)rand|rng|shuffl|permut|choice|uuid|^(sample|now|next|pop\w*|get_weights|predict\w*)$")
_MAY_VARY_LATER = re.compile(r"(?i)augment|jitter|epoch")
_VARYING_LIBRARIES = ("random", "numpy.random", "albumentations", "imgaug", "audiomentations", "torchvision", "queue")
_LIVE_LIBRARIES = ("keras", "tf_keras", "gym", "gymnasium", "itertools", "requests", "socket")
_MOST = 200


def doubt_about(function: Any, between_passes: bool) -> str | None:
    """Why its results may differ from call to call. `between_passes` also counts what other code may change."""
    pending: list[tuple[Any, Any]] = [(function, None)]
    seen = set()
    while pending:
        each, owner = pending.pop()
        if type(each) is MethodType:
            owner, each = each.__self__, each.__func__
        if id(each) in seen or (type(each) is FunctionType and not is_users(each.__code__.co_filename)):
            doubt = None if id(each) in seen else _foreign(each)
            if doubt or each is function:
                return doubt or "it runs a library's Python code"
            continue
        seen.add(id(each))
        if len(seen) > _MOST:
            return "it calls too much code to follow"
        if isinstance(each, partial):
            pending += [(part, None) for part in (each.func, *each.args, *each.keywords.values())]
        elif type(each) is FunctionType:
            doubt = _of_code(each, between_passes)
            if doubt:
                return doubt
            pending += _reached(each, owner)
        elif _foreign(each):
            return _foreign(each)
        elif isinstance(each, type) or callable(each):
            kind = each if isinstance(each, type) else type(each)
            pending += [(vars(kind).get(name), each) for name in ("__call__", "__iter__", "__getitem__")]
    return None


def _foreign(value: Any) -> str | None:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    module = str(module or type(value).__module__) + "."
    if module.startswith(tuple(name + "." for name in _VARYING_LIBRARIES)):
        return f"it uses {module.rstrip('.')}"
    running = hasattr(type(value), "__next__") or any(kind.__name__ == "Variable" for kind in type(value).__mro__)
    live = not isinstance(value, (ModuleType, FunctionType)) and any(
        kind.__module__.partition(".")[0] in _LIVE_LIBRARIES and kind.__name__ not in ("PyDataset", "Sequence")
        for kind in type(value).__mro__
    )
    return f"it reads a {type(value).__name__}, which can change" if running or live else None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


def _names(function: FunctionType) -> set[str]:
    return {name for code in _codes(function.__code__) for name in code.co_names} | set(function.__code__.co_freevars)


def _of_code(function: FunctionType, between_passes: bool) -> str | None:
    code, names = function.__code__, _names(function)
    varying = next(
        (n for n in sorted(names) if _VARIES.search(n) or (between_passes and _MAY_VARY_LATER.search(n))), None
    )
    if varying:
        return f"{code.co_name} uses {varying}"
    for each in (each for inner in _codes(code) for each in dis.get_instructions(inner)):
        if each.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            each.opname == "STORE_DEREF" and each.argval in code.co_freevars
        ):
            return f"{code.co_name} changes {each.argval}"
    changed = _changed_in(code.co_filename) if between_passes else set()
    if changed is None:
        return f"the source of {code.co_name} cannot be read"
    return next((f"{code.co_name} reads {name}, which the job changes" for name in sorted(names & changed)), None)


def _reached(function: FunctionType, owner: Any) -> list[tuple[Any, Any]]:
    """What its names stand for: globals, and attributes of its object and of the job's own modules and objects."""
    names, found = _names(function), []
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            continue
    for value in [*values, *(function.__defaults__ or ()), owner]:
        found.append((value, None))
        scopes = [fields(value), *map(vars, type(value).__mro__[:-1])]
        if isinstance(value, ModuleType):
            scopes = scopes[:1] if is_users(str(fields(value).get("__file__", "<frozen >"))) else []
        found += [(scope[name], value) for scope in scopes for name in names if name in scope]
        if type(value) in (list, tuple, dict) and len(value) < _MOST:
            found += [(each, None) for each in (value.values() if type(value) is dict else value) if callable(each)]
    return [(each, of) for each, of in found if each is not None]


@lru_cache(maxsize=64)
def _changed_in(file: str) -> set[str] | None:
    try:
        with tokenize.open(file) as source:
            return changed_names(ast.parse(source.read()))
    except (OSError, SyntaxError, ValueError):
        return None
