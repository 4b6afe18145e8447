"""A kernel names each cell's file by a hash. A recording names it by the number that the user sees."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

N = TypeVar("N")
# What IPython makes of a cell that begins with `%%`. It is none of the user's lines.
_MAGIC, _MAGIC_FILE = "get_ipython().run_cell_magic(", "IPython/cell_magic.py"
_CELL_FILE = re.compile(r"ipykernel_\d+/\d+\.py$|^<ipython-input-")
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')


class CellNames:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def add(self, file: str, text: str, number: int | None) -> str:
        if text.startswith(_MAGIC):
            self._names[file] = _MAGIC_FILE
        elif number and f"<cell {number}>" not in self._names.values():
            self._names[file] = f"<cell {number}>"
        self._names.setdefault(file, file)
        return self.of(file)

    def unnamed(self, files: Iterable[str]) -> set[str]:
        """Return those of the files that are cells of which the probe has not yet told."""
        return {file for file in set(files) if file not in self._names and _CELL_FILE.search(file)}

    def of(self, file: str) -> str:
        return self._names.get(file, file)

    def within(self, note: N) -> N:
        """The note, with every field that is a cell's file renamed."""
        if not self._names or b"ipy" not in (encoded := msgspec.json.encode(note)):
            return note
        renamed = _STRING.sub(lambda found: b'"%s"' % self.of(found[1].decode()).encode(), encoded)
        return msgspec.json.decode(renamed, type=type(note))
