"""Find the names that a file changes while it runs. A trial's copy loads this too, so it needs only Python 3.7."""

from __future__ import annotations

import ast
from typing import Any

CHANGING = {"append", "extend", "insert", "update", "pop", "popleft", "remove", "clear", "sort", "reverse", "add"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def changed_names(tree: ast.AST) -> set[str]:
    """The globals and attributes that are changed in a loop or a function, other than a constructor."""
    changed: set[str] = set()

    def visit(node: ast.AST, again: bool, own: set[str] | None) -> None:
        """`own` are the names of the function that it is in."""
        if isinstance(node, _FUNCTIONS):
            stored = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
            again = getattr(node, "name", "") != "__init__"
            own = {each.id for each in stored if isinstance(each, ast.Name)}
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            changed.update(node.names)
        again = again or isinstance(node, (ast.For, ast.While))
        target: Any = node if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)) else None
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            in_place = node.args[0] if node.func.attr == "shuffle" and node.args else None
            target = node.func.value if node.func.attr in CHANGING else in_place
        while isinstance(target, ast.Subscript):
            target = target.value
        if again and isinstance(target, ast.Attribute):
            changed.add(target.attr)
        elif again and isinstance(target, ast.Name) and target.id not in (own or ()):
            changed.add(target.id)
        for child in ast.iter_child_nodes(node):
            visit(child, again, own)

    visit(tree, False, None)
    return changed
