"""cProfile's dump (`-o FILE`), which has each function's times and its direct callers."""

from __future__ import annotations

import re
import struct
from typing import Any

from tfscope.collectors.formats.cprofile_stacks import LEAST_S, Calls, Chain, Function, Key, likely_stacks
from tfscope.collectors.formats.functions import CAVEAT, function_frame
from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.stack_text import MAX_TOTAL_NS, StackList
from tfscope.recording import Rank

MAX_NESTING = 6
# A dict, whose first key is a tuple of three that begins with text.
_START = re.compile(rb"[{\xfb](?:[)\xa9]\x03|[(\xa8]\x03\0\0\0)[zZaAuts\xfa\xda\xe1\xc1\xf5\xf4]")


def recognises(source: Source) -> bool:
    return _START.match(source.head) is not None


def read(source: Source) -> list[Rank]:
    try:
        stats = _Unmarshal(source.document(text=False)).value()
        functions = {key: _function(entry, stats) for key, entry in stats.items()}
        frames = {key: function_frame(str(key[0]), int(key[1]), str(key[2])) for key in stats}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error):
        raise source.error("cProfile's dump is cut short or damaged") from None
    stacks = StackList(source)
    for chain, seconds in likely_stacks(functions):
        stacks.add([frames[each] for each in reversed(_plausible(chain))], round(seconds * 1e9), "main", "MainThread")
    return [stacks.rank(f"{source.label}: {CAVEAT} A shared function's time is divided among its callers by estimate.")]


def _plausible(chain: Chain) -> Chain:
    """A layer adds ops to a graph only while it is traced, so any other chain has no frames of the graph."""
    if len(chain) <= 2 or any(name == "func_graph_from_py_func" for _, _, name in chain):
        return chain
    return tuple(key for key in chain if not str(key[0]).endswith("func_graph.py")) or chain


def _function(entry: Any, stats: dict[Key, Any]) -> Function:
    """An entry has two counts of calls, the function's own and cumulative times, and its callers."""
    if not 0 <= entry[2] < MAX_TOTAL_NS / 1e9:
        raise ValueError
    # The `profile` module has only a count of calls for each caller.
    callers = {
        caller: _calls(call[0], call[2], call[3]) if isinstance(call, tuple) else _calls(call, call, call)
        for caller, call in entry[4].items()
        if caller in stats
    }
    return Function(_calls(entry[1], entry[2], entry[3]), callers)


def _calls(*figures: float) -> Calls:
    """A figure that is out of all range counts as zero."""
    return Calls(*(float(each) if LEAST_S < each < MAX_TOTAL_NS else 0.0 for each in figures))


class _Unmarshal:
    """The few types that a dump has. `marshal` cannot read Python 2's, and damaged data can make it exhaust memory."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0
        self._shared: list[Any] = []
        self._interned: list[str] = []

    def _take(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self._data, self._at)
        self._at += struct.calcsize(layout)
        return value

    def value(self, depth: int = 0) -> Any:
        code, slot = self._take("B"), len(self._shared)
        self._shared += [None] * (code >> 7)
        value = self._of_kind(chr(code & 0x7F), depth)
        if code >> 7:
            self._shared[slot] = value
        return value

    def _of_kind(self, kind: str, depth: int) -> Any:
        if kind in "igI":
            return self._take({"i": "<i", "g": "<d", "I": "<q"}[kind])
        if kind in "rR":
            return (self._shared if kind == "r" else self._interned)[self._take("<I")]
        if kind in "zZaAutsf":
            text = self._take(f"{self._take('B' if kind in 'zZf' else '<I')}s").decode(errors="replace")
            self._interned += [text] * (kind == "t")
            return float(text) if kind == "f" else text
        if kind in "()" and depth < MAX_NESTING and (length := self._take("B" if kind == ")" else "<I")) <= 5:
            return tuple(self.value(depth + 1) for _ in range(length))
        if kind == "{" and depth < MAX_NESTING:
            items = {}
            while self._data[self._at] != ord("0"):
                key = self.value(depth + 1)
                if not isinstance(key, tuple) or any(isinstance(part, tuple) for part in key):
                    raise ValueError
                items[key] = self.value(depth + 1)
            self._at += 1
            return items
        raise ValueError
