"""One of the user's files as a syntax tree that keeps its layout."""

from __future__ import annotations

import codecs
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider


class Import(NamedTuple):
    statement: cst.BaseStatement
    module: str
    alias: str


class ParsedFile:
    def __init__(self, content: bytes | str) -> None:
        self.module = cst.parse_module(content)
        self._mark = codecs.BOM_UTF8 if content[:3] == codecs.BOM_UTF8 else b""
        self._is_text = isinstance(content, str)
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self.spans = wrapper.resolve(PositionProvider)
        self.parents = wrapper.resolve(ParentNodeProvider)
        self._nodes = _walk(self.module)
        self.calls: list[cst.Call] = self.all(cst.Call)
        self._lines = self.module.code.replace("\r\n", "\n").split("\n")

    def content_of(self, module: cst.Module) -> bytes:
        """Return an edited tree in the file's own encoding, or in UTF-8 if the file was given as text."""
        if self._is_text:
            return module.code.encode()
        return self._mark + module.bytes.removeprefix(self._mark)

    def all(self, kind: type, inside: cst.CSTNode | None = None) -> list[Any]:
        """Return the nodes of this kind, in the order of the source."""
        nodes = self._nodes if inside is None else _walk(inside)
        return [node for node in nodes if isinstance(node, kind)]

    def around(self, node: cst.CSTNode, *kinds: type) -> Iterator[Any]:
        """Yield the nodes of these kinds that hold this one, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            if isinstance(node, kinds):
                yield node

    def statement(self, node: cst.CSTNode) -> cst.BaseStatement:
        return next(self.around(node, cst.BaseStatement))

    def covers(self, node: cst.CSTNode, line: int) -> bool:
        return self.spans[node].start.line <= line <= self.spans[node].end.line

    def ends_at(self, node: cst.CSTNode, end: tuple[int, int]) -> bool:
        last = self.spans[node].end
        return (last.line, len(self._lines[last.line - 1][: last.column].encode())) == end

    def free_name(self, *wanted: str, taken: Collection[str] = ()) -> str:
        """Return the first of these names that the file does not use, or the last with a number after it."""
        taken = {*taken, *(each.value for each in self.all(cst.Name))}
        numbered = (f"{wanted[-1]}_{number}" for number in range(2, len(taken) + 3))
        return next(name for name in (*wanted, *numbered) if name not in taken)

    def imports(self) -> Iterator[Import]:
        """Yield what the top level imports."""
        for line in self.module.body:
            for each in line.body if isinstance(line, cst.SimpleStatementLine) else ():
                if not isinstance(each, cst.Import | cst.ImportFrom) or isinstance(each.names, cst.ImportStar):
                    continue
                package = ""
                if isinstance(each, cst.ImportFrom) and each.module:
                    package = f"{get_full_name_for_node(each.module)}."
                for alias in each.names:
                    yield Import(line, package + alias.evaluated_name, alias.evaluated_alias or alias.evaluated_name)


class _Collector(cst.CSTVisitor):
    def __init__(self) -> None:
        self.nodes: list[cst.CSTNode] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        self.nodes.append(node)
        return True


def _walk(top: cst.CSTNode) -> list[cst.CSTNode]:
    """`libcst.matchers` can do this, but takes half a second to import, at the end of the user's run."""
    collector = _Collector()
    top.visit(collector)
    return collector.nodes


@lru_cache(maxsize=32)
def parsed(content: bytes | str) -> ParsedFile:
    return ParsedFile(content)
