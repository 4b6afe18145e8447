"""Find where the shape of a batch is set by a value that changes. Each new shape needs a trace, or XLA's compiling."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import origins
from tfscope.collectors.project.scopes import dotted, last_name

_TAKES_SHAPE = re.compile(
    r"zeros|ones|empty|full|fill|rand|randn|random|normal|uniform|standard_normal|resize|tile|pad\w*"
)
_DRAWS_SIZE = ("randint", "randrange", "integers", "choice", "poisson", "geometric")


def first_varying(analysis: Analysis, arguments: Iterable[ast.AST]) -> ast.AST | None:
    """Look through all that the arguments are worked out from."""
    heap = analysis.heap
    pending = list(arguments)
    seen = set(pending)
    for node in pending:  # which grows
        if any(_changes(analysis, each) for each in _sizes_in(node)):
            return node
        sources: list[ast.AST | None] = [*ast.iter_child_nodes(node)]
        if isinstance(node, ast.Name | ast.Attribute):
            sources += origins(heap, node)
        scopes = {*heap.callees.get(node, ()), *(s for each in heap.values.get(node, ()) for s in heap.entries(each))}
        for scope in (each for each in scopes if each.is_function and not each.name.startswith("on_")):
            sources += [each for each in scope.nodes if isinstance(each, ast.Return | ast.Yield)]
            sources += [scope.node.body] if isinstance(scope.node, ast.Lambda) else []
        new = [each for each in dict.fromkeys(sources) if each in analysis.files.scope_of and each not in seen]
        seen.update(filter(None, new))
        pending += filter(None, new)
    return None


def _sizes_in(node: ast.AST) -> Iterator[ast.AST]:
    """The size of `x[start : start + count]` is set by `count` alone."""
    if isinstance(node, ast.Slice) and node.upper:
        in_lower = {dotted(each) for each in ast.walk(node.lower)} if node.lower else set()
        yield from (each for each in _names_in(node.upper) if dotted(each) not in in_lower)
    if isinstance(node, ast.Call) and _TAKES_SHAPE.fullmatch(last_name(node.func)):
        is_spread = last_name(node.func) in ("rand", "randn")
        shapes = [each for each in node.args if is_spread or isinstance(each, ast.Tuple | ast.List)]
        named = [each.value for each in node.keywords if each.arg in ("size", "shape", "maxlen")]
        yield from (name for each in (*shapes, *named) for name in _names_in(each))


def _names_in(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the names and the random draws that a size is worked out from."""
    is_draw = isinstance(node, ast.Call) and last_name(node.func) in _DRAWS_SIZE
    if is_draw or isinstance(node, ast.Name | ast.Attribute):
        yield node
    elif not (isinstance(node, ast.Call) and last_name(node.func) == "len"):
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _names_in(child)


def _changes(analysis: Analysis, size: ast.AST) -> bool:
    """It does if it is a loop's variable, is drawn or chosen anew, or has several sources."""
    pending = [size]
    for name in pending:  # which grows
        sources = origins(analysis.heap, name)
        if len(sources) > 1 or (isinstance(name, ast.Call) and analysis.graph.times_reached(name) > 1):
            return True
        if (source := sources[0]) is None:
            continue
        is_anew = isinstance(source, ast.Call | ast.IfExp) and analysis.graph.times_reached(source) > 1
        is_anew = is_anew and last_name(getattr(source, "func", source)) != "len"
        if is_anew or source is getattr(analysis.files.parent(source), "iter", None):
            return True
        pending += [each for each in _names_in(source) if each not in pending]
    return False
