"""Mark the `for` loops of a source file that may be passes over data, so that a rehearsal can shorten them.

Only the source is judged here. `collectors/trial/rehearsal/loops.py` decides the rest as the loop runs.
"""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Iterator

from tfscope.collectors.trial.rehearsal.loops import BUILTIN

# These hand on the items of their first argument, which is then the one to shorten.
_WRAPPERS = ("enumerate", "tqdm", "track", "iter")
_ENVIRONMENT_METHODS = ("step", "reset")
_COUNTS_PASSES = re.compile(r"epoch|episode", re.IGNORECASE)


def with_marked_loops(source: bytes) -> bytes:
    """Return the source with a call around the items of each such loop. Every line keeps its number."""
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
        text = source.decode(encoding)
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return source
    insertions = []
    for loop in ast.walk(tree):
        if isinstance(loop, ast.For) and _may_be_pass(loop):
            items = _unwrapped(loop.iter)
            assert items.end_lineno is not None and items.end_col_offset is not None
            insertions.append((items.lineno, items.col_offset, f"{BUILTIN}(("))
            insertions.append((items.end_lineno, items.end_col_offset, f"), {_selects_data(loop)})"))
    lines = text.encode().splitlines(keepends=True)  # the tree's columns count bytes of UTF-8
    for number, column, inserted in sorted(insertions, reverse=True):
        line = lines[number - 1]
        lines[number - 1] = line[:column] + b" " + inserted.encode() + line[column:]
    return b"".join(lines).decode().encode(encoding)


def _may_be_pass(loop: ast.For) -> bool:
    """A loop that can be left early may be endless, and one that steps an environment must never be cut."""
    if any(_COUNTS_PASSES.search(name) for name in _names_in(loop.target)) or _breaks(loop.body):
        return False
    for node in _body_of(loop):
        if isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)):
            return False
        if isinstance(node, ast.Call) and _steps_environment(node):
            return False
    return _called_name(_unwrapped(loop.iter)) != "range" or _selects_data(loop)


def _steps_environment(call: ast.Call) -> bool:
    """An environment's `step` takes an action. An optimizer's takes nothing."""
    if not isinstance(call.func, ast.Attribute) or call.func.attr not in _ENVIRONMENT_METHODS:
        return False
    return call.func.attr == "reset" or bool(call.args)


def _breaks(nodes: list[ast.stmt] | list[ast.AST]) -> bool:
    for node in nodes:
        if isinstance(node, ast.Break):
            return True
        if not isinstance(node, (ast.For, ast.While)) and _breaks(list(ast.iter_child_nodes(node))):
            return True
    return False


def _selects_data(loop: ast.For) -> bool:
    """Return whether the body reads an element or a slice at the loop's variable, or at a name computed from it."""
    names = _names_in(loop.target)
    for node in _body_of(loop):
        if isinstance(node, ast.Assign) and _follows(node.value, names):
            names = names.union(*map(_names_in, node.targets))
    for node in _body_of(loop):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and _follows(node.slice, names):
            return True
    return False


def _follows(expression: ast.expr, names: set[str]) -> bool:
    """An index that wraps around goes over the data many times, so its loop is no pass."""
    return bool(names & _names_in(expression)) and not any(isinstance(node, ast.Mod) for node in ast.walk(expression))


def _unwrapped(items: ast.expr) -> ast.expr:
    while isinstance(items, ast.Call) and _called_name(items) in _WRAPPERS and items.args:
        if isinstance(items.args[0], ast.Starred):
            break
        items = items.args[0]
    return items


def _called_name(node: ast.expr) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "id", None) or getattr(node.func, "attr", None)


def _body_of(loop: ast.For) -> Iterator[ast.AST]:
    for statement in loop.body:
        yield from ast.walk(statement)


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
