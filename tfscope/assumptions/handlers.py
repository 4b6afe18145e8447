"""Find where a job catches an error of its step and goes on."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import last_name
from tfscope.collectors.project.values import Value

_ENDS_JOB = {"KeyboardInterrupt", "SystemExit"}
# A step raises these in the same way however it is run, or not at all.
_OTHER_ERRORS = {*_ENDS_JOB, "StopIteration", "OutOfRangeError", "ResourceExhaustedError"}
_OTHER_ERRORS |= {"OSError", "IOError", "FileNotFoundError", "ImportError", "KeyError", "IndexError"}


def around_step(analysis: Analysis, starts: Sequence[ast.AST]) -> Iterator[tuple[ast.AST, list[Value]]]:
    """Yield each handler, with the classes of error that it names."""
    for nodes in analysis.after(*starts).under_way.values():
        for handler, errors in (each for node in nodes for each in _handlers_around(analysis, node)):
            yield handler, _caught(analysis, errors)


def may_go_on_after_error(analysis: Analysis, starts: Sequence[ast.AST]) -> bool:
    """Tell whether the job catches any error that Python may raise there."""
    nodes = (node for nodes in analysis.after(*starts).under_way.values() for node in nodes)
    return any(any(_handlers_around(analysis, node, _ENDS_JOB)) for node in nodes)


def _caught(analysis: Analysis, errors: Sequence[ast.expr]) -> list[Value]:
    return [value for error in errors for each in ast.walk(error) for value in analysis.heap.values.get(each, ())]


def _handlers_around(
    analysis: Analysis, node: ast.AST, ignored: set[str] = _OTHER_ERRORS
) -> Iterator[tuple[ast.AST, Sequence[ast.expr]]]:
    """Yield those that can catch an error that is not `ignored` and then go on, each with the errors that it names."""
    around = {node, *analysis.files.file_of(node).ancestors(node)}
    for block in around:
        if isinstance(block, ast.Try | ast.With) and not around.isdisjoint(block.body):
            for handler, errors in _handlers_of(analysis, block):
                if not errors or set(map(last_name, errors)) - ignored:
                    yield handler, errors


def _handlers_of(analysis: Analysis, block: ast.Try | ast.With) -> Iterator[tuple[ast.AST, Sequence[ast.expr]]]:
    if isinstance(block, ast.Try):
        for handler in block.handlers:
            if not isinstance(handler.body[-1], ast.Raise):
                yield handler, getattr(handler.type, "elts", [handler.type] if handler.type else [])
        return
    heap = analysis.heap
    for manager in (each.context_expr for each in block.items):
        for value in heap.values[manager]:
            if value.origin == "contextlib.suppress" and isinstance(value.node, ast.Call):
                yield manager, value.node.args
        for scope in heap.callees.get(manager, ()):
            # One of the project's own hears of the error at its `yield`, or in its `__exit__`.
            for node in scope.nodes:
                if isinstance(node, ast.Yield):
                    yield from _handlers_around(analysis, node)
                elif scope.name == "__exit__" and _may_return_true(node):
                    yield node, []


def _may_return_true(node: ast.AST) -> bool:
    if not isinstance(node, ast.Return) or node.value is None:
        return False
    return not isinstance(node.value, ast.Constant) or bool(node.value.value)
