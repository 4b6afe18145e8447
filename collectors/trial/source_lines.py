"""Find the line of the user's source that a frame runs, even where AutoGraph has rewritten it."""

from __future__ import annotations

import ast
import bisect
import functools
import linecache
from types import FrameType
from typing import Any

from .wrapping import Imports


class SourceLines:
    def __init__(self, imports: Imports) -> None:
        self._origins: dict[tuple[str, int], tuple[str, int]] = {}
        imports.wrap(["tensorflow.python.autograph.impl.api"], "_convert_actual", self._convert)

    def _convert(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        converted = original(*args, **kwargs)
        for generated, origin in getattr(converted, "ag_source_map", {}).items():
            self._origins[generated.filename, generated.lineno] = origin.loc.filename, origin.loc.lineno
        return converted

    def of(self, frame: FrameType) -> tuple[str, int]:
        """Return the file and the line."""
        place = frame.f_code.co_filename, frame.f_lineno
        return self._origins.get(place, place)


@functools.lru_cache(maxsize=256)
def _statements(file: str) -> list[ast.stmt]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


@functools.lru_cache(maxsize=4096)
def statement_at(file: str, line: int) -> str:
    """Return the first line of the statement that includes this line."""
    starts = sorted(node.lineno for node in _statements(file))
    earlier = bisect.bisect_right(starts, line)
    if earlier:
        line = starts[earlier - 1]
    return linecache.getline(file, line).strip()


@functools.lru_cache(maxsize=4096)
def is_in_loop(file: str, line: int) -> bool:
    """Return whether the line is in the body of a loop."""
    for node in _statements(file):
        if isinstance(node, (ast.For, ast.While)) and node.lineno < node.body[0].lineno <= line:
            last = max(getattr(each, "lineno", 0) for each in ast.walk(node.body[-1]))
            if line <= last:
                return True
    return False


def has_line(file: str, text: str) -> bool:
    return any(line.strip() == text for line in linecache.getlines(file))
