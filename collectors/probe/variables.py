"""Read a running frame's variables without changing it.

Before Python 3.13, `f_locals` copies every variable into the dict that the job gets from `locals()`, which also keeps
them alive. So the wanted slots are read from the frame's memory, at an offset that is first proved on a frame of ours.
"""

from __future__ import annotations

import functools
import sys
from types import CodeType, FrameType
from typing import Any, Callable, List

from .guard import attempt
from .native import ctypes

_OPTIMISED = 1  # CO_OPTIMIZED: the frame keeps its variables in slots
_WORD = 8 if sys.maxsize > 2**32 else 4
_SlotReader = Callable[[List[int], FrameType], List[Any]]


def variables(frame: FrameType, names: tuple[str, ...]) -> list[Any]:
    """The values of these names in a frame of this thread's stack, or None for each that is unset."""
    return [_variable(frame, name) for name in names]


def reader_of(code: CodeType, names: tuple[str, ...]) -> Callable[[FrameType], list[Any]]:
    """As `variables`, for many frames of one code."""
    read, cells = _reader(), code.co_cellvars + code.co_freevars
    in_slots = sys.hexversion < 0x030D0000 and code.co_flags & _OPTIMISED
    if in_slots and all(name in code.co_varnames and name not in cells for name in names):
        return functools.partial(read, [code.co_varnames.index(name) for name in names])

    def read_names(frame: FrameType) -> list[Any]:
        scope = frame.f_globals
        if not in_slots and type(scope) is dict and frame.f_locals is scope:
            return list(map(scope.get, names))
        return variables(frame, names)

    return read_names


def _variable(frame: FrameType, name: str) -> Any:
    code = frame.f_code
    if sys.hexversion >= 0x030D0000 or not code.co_flags & _OPTIMISED:
        scope = frame.f_locals
        plain = type(scope) is dict or code.co_flags & _OPTIMISED  # `exec` and metaclasses can bring any mapping
        return scope[name] if plain and name in scope else dict.get(frame.f_globals, name)
    slots, cells = code.co_varnames, code.co_cellvars + code.co_freevars
    if name in cells:
        if sys.hexversion < 0x030B0000:
            index = len(slots) + cells.index(name)
        else:  # an argument that is also a cell has one slot, not two
            index = (*slots, *(each for each in cells if each not in slots)).index(name)
        return attempt(getattr, _reader()([index], frame)[0], "cell_contents")
    return _reader()([slots.index(name)], frame)[0] if name in slots else dict.get(frame.f_globals, name)


@functools.lru_cache(maxsize=None)
def _reader() -> _SlotReader:
    return attempt(_proved_reader, object(), object()) or (lambda slots, frame: [None] * len(slots))


def _proved_reader(first: object, second: object) -> _SlotReader | None:
    if sys.implementation.name != "cpython":
        return None
    # All of memory, indexed by word. A pointer may not be null, so these begin at the second.
    words: Any = ctypes.cast(_WORD, ctypes.POINTER(ctypes.c_size_t))
    values: Any = ctypes.cast(_WORD, ctypes.POINTER(ctypes.py_object))
    # From 3.11 a frame object points to its data, in the word after the object's header and `f_back`.
    apart = object.__basicsize__ // _WORD if sys.hexversion >= 0x030B0000 else 0
    # 3.11 and 3.12 have nine words before the slots. Earlier frames end with them.
    offset = 8 if apart else FrameType.__basicsize__ // _WORD - 2

    def first_slot(frame: FrameType) -> int:
        return (words[id(frame) // _WORD + apart] if apart else id(frame)) // _WORD + offset

    own = first_slot(sys._getframe())
    if [words[own], words[own + 1]] != [id(first), id(second)]:
        return None

    def read(slots: list[int], frame: FrameType) -> list[Any]:
        at, found = first_slot(frame), []
        for slot in slots:
            found.append(values[at + slot] if words[at + slot] else None)
        return found

    return read
