"""Work out the numbers and the paths that the source spells out."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator

from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import COMPREHENSIONS, last_name
from tfscope.collectors.project.values import Kind

ANYTHING = "*"
# A path that has more forms than this is taken to be any.
MAX_FORMS = 16
_FIELDS = re.compile(r"\{[^{}]*\}|%[-+0-9.]*[sdif]")
_SAME_PATH = {
    "str",
    "Path",
    "abspath",
    "realpath",
    "expanduser",
    "normpath",
    "sorted",
    "list",
    "glob",
    "array",
    "tuple",
}
_SAME_PATH_METHODS = {"decode", "numpy", "resolve", "as_posix", "absolute", "expanduser"}


def origins(heap: Heap, node: ast.AST) -> list[ast.AST | None]:
    """Return the expressions that a name or an attribute gets its value from. None stands for one that is not known.

    A loop's variable gets it from the whole collection.
    """
    files = heap.files
    bindings: list[ast.AST] = []
    found: list[ast.AST | None] = []
    if isinstance(node, ast.Name):
        bindings = files.file_of(node).reaching(node)
        top = Kind.MODULE, files.file_of(node).tree
        found = [v for s, v in heap.stores.items() if s.field == node.id and (s.owner.kind, s.owner.node) == top]
    elif isinstance(node, ast.Attribute):
        owners = heap.values[node.value]
        found = [value for store, value in heap.stores.items() if store.field == node.attr and store.owner in owners]
        for owner in owners:
            is_own = owner.kind in (Kind.MODULE, Kind.CLASS, Kind.INSTANCE) and owner.node
            members = heap.members(heap.lineage(owner.node), node.attr) if is_own else []
            bindings += members
            is_record = owner.kind is Kind.INSTANCE and "__init__" not in heap.methods(owner)
            found += [None] if not is_own or is_record else []
    for binding in bindings:
        found += _assigned(heap, binding)
    return found or [None]


def _assigned(heap: Heap, binding: ast.AST) -> list[ast.AST | None]:
    parent = heap.files.parent(binding)
    if isinstance(binding, ast.arg):
        is_from_library = heap.files.scope_of[binding] in {*heap.deferred, *heap.repeated}
        return [None] if is_from_library or not heap.arguments[binding] else list(heap.arguments[binding])
    if isinstance(binding, ast.alias) and isinstance(parent, ast.ImportFrom):
        modules = [scope for scope in heap.callees[parent] if binding.name in scope.bindings]
        inner = [each for scope in modules for each in scope.bindings[binding.name] if not isinstance(each, ast.alias)]
        return [value for each in inner for value in _assigned(heap, each)] or [None]
    match parent:
        case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
            return [parent.value]
        case ast.For() | ast.comprehension():
            return [parent.iter]
        case ast.Tuple(targets):
            whole = getattr(heap.files.parent(parent), "value", None)
            if isinstance(whole, ast.Tuple) and len(whole.elts) == len(targets):
                return [whole.elts[targets.index(binding)]]  # type: ignore[arg-type]
    return [None]


def first_origins(heap: Heap, node: ast.AST | None) -> list[ast.AST | None]:
    """Follow `origins` through any number of names and attributes."""
    pending = [node]
    for each in pending:  # which grows
        if isinstance(each, ast.Name | ast.Attribute):
            pending += [origin for origin in origins(heap, each) if origin not in pending]
    return [each for each in pending if not isinstance(each, ast.Name | ast.Attribute)]


def constants(heap: Heap, node: ast.AST | None) -> set[object] | None:
    """Return every value that the expression can have, or None if the source does not spell them all out."""
    found = first_origins(heap, node)
    spelt_out = [each for each in found if isinstance(each, ast.Constant)]
    return {each.value for each in spelt_out} if len(spelt_out) == len(found) else None


def patterns(heap: Heap, node: ast.AST | None, known: dict[ast.AST, set[str]] | None = None) -> set[str]:
    """Return the forms of a path, or of the paths in a collection, with `*` for each part that is not spelt out."""
    known = {} if known is None else known
    if node is None:
        return {ANYTHING}
    if node not in known:
        known[node] = {ANYTHING}  # what a path that is built from itself finds
        if 0 < len(found := _patterns(heap, node, known)) <= MAX_FORMS:
            known[node] = {re.sub(r"\*+", ANYTHING, each) for each in found}
    return known[node]


def _patterns(heap: Heap, node: ast.AST, known: dict[ast.AST, set[str]]) -> set[str]:
    def of(*parts: ast.AST | None) -> set[str]:
        return set().union(*(patterns(heap, part, known) for part in parts))

    def joined(parts: list[ast.expr], separator: str = "") -> set[str]:
        forms = itertools.islice(itertools.product(*map(of, parts)), MAX_FORMS + 1)
        return {separator.join(each) for each in forms}

    match node:
        case ast.Constant(str() as text):
            return {text}
        case ast.Name() | ast.Attribute():
            return of(*origins(heap, node))
        case ast.JoinedStr(parts):
            return joined(parts)
        case ast.FormattedValue(value):
            return of(value)
        case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
            return joined([left, right], "/" if isinstance(operator, ast.Div) else "")
        case ast.BinOp(template, ast.Mod()) | ast.Call(ast.Attribute(template, "format")):
            return {_FIELDS.sub(ANYTHING, each) for each in of(template)}
        case ast.IfExp(_, one, other):
            return of(one, other)
        case ast.Call(function, parts) if any(each.name == "os.path.join" for each in heap.values[function]):
            return joined(parts, "/")
        case ast.Call(ast.Attribute(path, method), []) if method in _SAME_PATH_METHODS:
            return of(path)
        case ast.Call(function, [path]) if last_name(function) in _SAME_PATH:
            return of(path)
        case ast.Call():
            returns = [each for scope in heap.callees[node] for each in scope.nodes if isinstance(each, ast.Return)]
            return of(*(each.value for each in returns))
        case ast.List([_, *_] as parts) | ast.Tuple([_, *_] as parts):
            return of(*parts)
        case ast.Subscript(whole) if any(each.name == "builtins.list()" for each in heap.values[whole]):
            return of(whole)
    return of(node.elt) if isinstance(node, COMPREHENSIONS) and not isinstance(node, ast.DictComp) else set()


def sources_of(heap: Heap, arguments: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield all that the arguments are worked out from."""
    pending = list(arguments)
    seen = set(pending)
    for node in pending:  # which grows
        yield node
        sources: list[ast.AST | None] = [*ast.iter_child_nodes(node)]
        if isinstance(node, ast.Name | ast.Attribute):
            sources += [*origins(heap, node), *_unpacked_from(heap, node)]
        scopes = {*heap.callees.get(node, ()), *(s for each in heap.values.get(node, ()) for s in heap.entries(each))}
        for scope in (each for each in scopes if each.is_function and not each.name.startswith("on_")):
            sources += [each for each in scope.nodes if isinstance(each, ast.Return | ast.Yield)]
            sources += [scope.node.body] if isinstance(scope.node, ast.Lambda) else []
        new = [each for each in dict.fromkeys(sources) if each in heap.files.scope_of and each not in seen]
        seen.update(filter(None, new))
        pending += filter(None, new)


def _unpacked_from(heap: Heap, name: ast.AST) -> Iterator[ast.AST]:
    """Yield such as the `batches` of `for x, y in batches`, which `origins` cannot give for `x` alone."""
    for binding in heap.files.file_of(name).reaching(name) if isinstance(name, ast.Name) else ():
        holder = binding
        while isinstance(parent := heap.files.parent(holder), ast.Tuple):
            holder = parent
        whole = getattr(parent, "iter", None) or getattr(parent, "value", None)
        if holder is not binding and whole and not isinstance(whole, ast.Tuple):
            yield whole
