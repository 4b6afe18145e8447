"""One of the user's files as a syntax tree that keeps its layout."""

from __future__ import annotations

import ast
import codecs
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import CodePosition, MetadataWrapper, ParentNodeProvider, PositionProvider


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

    def statement_for(self, statement: ast.AST) -> cst.BaseStatement:
        """Return the node that stands for a statement of the analysis's own tree."""
        line = getattr(statement, "lineno", 0)
        return next(each for each in self.all(cst.BaseStatement) if self.spans[each].start.line == line)

    def expression_for(self, expression: ast.expr) -> cst.BaseExpression:
        start = expression.lineno, expression.col_offset
        end = expression.end_lineno or 0, expression.end_col_offset or 0
        starting = (each for each in self.all(cst.BaseExpression) if self._in_bytes(self.spans[each].start) == start)
        return next(each for each in starting if self.ends_at(each, end))

    def _in_bytes(self, position: CodePosition) -> tuple[int, int]:
        return position.line, len(self._lines[position.line - 1][: position.column].encode())

    def covers(self, node: cst.CSTNode, line: int) -> bool:
        return self.spans[node].start.line <= line <= self.spans[node].end.line

    def ends_at(self, node: cst.CSTNode, end: tuple[int, int]) -> bool:
        return self._in_bytes(self.spans[node].end) == tuple(end)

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
