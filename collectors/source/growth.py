"""Find the statement that adds to a collection."""

from __future__ import annotations

import ast

from tfscope.collectors.source.statements import Statements, last_name, nodes_on

_ADDS = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "setdefault", "put", "put_nowait"})
_FIGURES = frozenset({"figure", "subplots"})


def lines_adding_to(statements: Statements, name: str) -> list[int]:
    """Return the lines that add to a collection. Only the last part of a name counts: `self.seen` matches `seen`."""
    return [statement.lineno for statement, _ in statements.statements if _adds(statement, name)]


def lines_adding_in(statements: Statements, generator: str) -> list[int]:
    """Return the lines at which a generator adds to any of its own variables."""
    body = [each for each, scope in statements.statements if scope and scope.name == generator]
    nodes = [node for statement in body for node in nodes_on(statement)]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    # `+=` is more likely a counter than a list.
    candidates = [statement for statement in body if not isinstance(statement, ast.AugAssign)]
    return [statement.lineno for statement in candidates if any(_adds(statement, name) for name in names)]


def lines_assigning(statements: Statements, name: str) -> list[int]:
    assignments = (each for each, _ in statements.statements if isinstance(each, ast.Assign))
    return [each.lineno for each in assignments if last_name(each.targets[0]) == name]


def lines_opening_figures(statements: Statements, name: str) -> list[int]:
    """Return the lines that open a pyplot figure. pyplot keeps it, so the user's `name` for it does not matter."""
    return [each.lineno for each, _ in statements.statements if _FIGURES.intersection(map(last_name, _called(each)))]


def _called(statement: ast.stmt) -> list[ast.expr]:
    return [node.func for node in nodes_on(statement) if isinstance(node, ast.Call)]


def _held(node: ast.expr) -> str:
    """`a` for `a[key]` and `a.setdefault(key, [])` too."""
    match node:
        case ast.Subscript(value) | ast.Call(ast.Attribute(value, "setdefault" | "get")):
            return _held(value)
    return last_name(node)


def _adds(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.FunctionDef(name=own, decorator_list=[_, *_]):  # a function that caches its results
            return own == name
        case ast.AugAssign(target, ast.Add() | ast.BitOr()) if _held(target) == name:
            return True
        case ast.Assign([target, *_], value) if _held(target) == name:
            return isinstance(target, ast.Subscript) or name in map(last_name, ast.walk(value))
    calls = _called(statement)
    return any(isinstance(call, ast.Attribute) and call.attr in _ADDS and _held(call.value) == name for call in calls)
