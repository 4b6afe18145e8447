"""One call, with what each of its arguments can stand for."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfscope.collectors.project.values import Value


@dataclass(frozen=True)
class Call:
    node: ast.AST
    positional: list[set[Value]]
    keywords: dict[str | None, set[Value]]

    @property
    def first(self) -> set[Value]:
        return self.positional[0] if self.positional else set()

    @property
    def given(self) -> set[Value]:
        return set().union(*self.positional, *self.keywords.values())

    @property
    def written(self) -> list[ast.expr]:
        """Return the expressions of its positional arguments."""
        return self.node.args if isinstance(self.node, ast.Call) else []
