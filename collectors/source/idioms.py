"""Find in a line's syntax tree what advice rests on: its calls, the loops around it, and shapes that are known to cost.

grows        `kept = np.append(kept, new)`: everything so far is copied to add to it.
converts     `np.array(memory)`: a list or deque that outlives the call is converted whole.
searches     `word in words`, `words.index(word)`: a list is read from its start.
slices_late  `(images / 255)[rows]`: work is done on a whole array, and a part of the result is kept.
permutes     `np.random.choice(n, size, replace=False)`: all n are shuffled in order to draw a few.
invariant    The line reads only names that the file never changes, so its result is the same each time.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from functools import cached_property
from typing import Any

from tfscope.collectors.source.statements import Function, Statements, last_name, nodes_on
from tfscope.recording.notes import SourceLoop
from tfscope.recording.ownership import NUMERIC_PACKAGES

MAX_CALLS = 12
_JOINS = frozenset({"append", "concatenate", "concat", "vstack", "hstack", "row_stack", "insert", "delete", "_append"})
_CONVERSIONS = frozenset({"array", "asarray", "stack", "vstack", "concatenate", "list", "DataFrame", "constant"})
_CONVERSIONS |= {"convert_to_tensor"}
_MUTATORS = frozenset({"append", "appendleft", "extend", "insert", "pop", "popleft", "remove", "add", "update", "sort"})
_RANDOM_CALLS = frozenset({"shuffle", "choice", "choices", "permutation", "integers", "sample", "normal", "uniform"})
_RANDOM_CALLS |= {"standard_normal", "poisson", "binomial", "gauss", "beta", "time", "next"}
_WRAPPERS = frozenset({"enumerate", "zip", "reversed", "tqdm", "list"})
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
Key = tuple[Function | None, str]


class Idioms:
    def __init__(self, file: Statements) -> None:
        self._file = file

    def facts_at(self, line: int) -> dict[str, Any]:
        """Fields of a SourceLine."""
        if (found := self._file.at(line)) is None:
            return {}
        statement, scope = found
        try:
            nodes = nodes_on(statement, line)
            calls = [self._file.called(node.func, scope) for node in nodes if isinstance(node, ast.Call)]
            idiom, subject = self._idiom(statement, scope, nodes)
            return {
                "calls": tuple(dict.fromkeys(filter(None, calls)))[:MAX_CALLS],
                "loops": self._loops(line, scope, nodes),
                "idiom": idiom,
                "subject": subject,
            }
        except RecursionError:
            return {}

    def _loops(self, line: int, scope: Function | None, nodes: list[ast.AST]) -> tuple[SourceLoop, ...]:
        loops = []
        for each, its_scope in self._file.statements:
            if its_scope is scope and isinstance(each, ast.For | ast.While) and each.lineno <= line <= _end(each):
                yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(each))
                over = _over(each.iter) if isinstance(each, ast.For) else None
                loops.append(SourceLoop(each.lineno, _end(each), over, yields))
        for node in nodes:
            if isinstance(node, _COMPREHENSIONS):
                loops.append(SourceLoop(node.lineno, _end(node), _over(node.generators[0].iter)))
        return tuple(reversed(loops))

    def _idiom(self, statement: ast.stmt, scope: Function | None, nodes: list[ast.AST]) -> tuple[Any, str | None]:
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        target = _dotted(statement.targets[0]) if isinstance(statement, ast.Assign) else None
        for call in calls:
            if target and last_name(call.func) in _JOINS and target in map(_dotted, _operands(call)):
                return "grows", target
            replaces = [getattr(each.value, "value", None) for each in call.keywords if each.arg == "replace"]
            if last_name(call.func) == "choice" and replaces == [False]:
                return "permutes", None
        for node in nodes:
            for searched in _searched(node):
                if "list" in self._kinds(searched, scope):
                    return "searches", _dotted(searched)
        for call in calls:
            if last_name(call.func) in _CONVERSIONS and call.args:
                for each in _alternatives(call.args[0]):
                    if self._outlives(each, scope, statement) and self._kinds(each, scope) & {"list", "deque"}:
                        return "converts", _dotted(each)
        for node in nodes:
            if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Call | ast.BinOp):
                names = self._invariant(list(ast.walk(node.value)), scope)
                if names and not isinstance(node.slice, ast.Constant) and self._file.library_of(node.value, scope):
                    return "slices_late", names[0]
            match node:  # `images[order][:size]`
                case ast.Subscript(ast.Subscript(whole, ast.Name() as order), ast.Slice()):
                    if self._kinds(order, scope) & {"permutation", "argsort"} and (name := _dotted(whole)):
                        return "slices_late", name
        if isinstance(statement, ast.Assign | ast.Return) and statement.value is not None:
            names = self._invariant(list(ast.walk(statement.value)), scope)
            if names and self._file.library_of(statement.value, scope) in NUMERIC_PACKAGES:
                return "invariant", names[0]
        return None, None

    def _key(self, node: ast.AST, scope: Function | None) -> Key | None:
        match node:
            case ast.Attribute(ast.Name("self"), name):
                return None, "." + name
            case ast.Name(name):
                return (scope, name) if (scope, name) in self._bindings else (None, name)
        return None

    @cached_property
    def _bindings(self) -> dict[Key, list[tuple[ast.expr | None, Function | None, int]]]:
        """Each value that a name is given, with its scope and line. It is None where it cannot be told."""
        found: dict[Key, list[tuple[ast.expr | None, Function | None, int]]] = defaultdict(list)
        for statement, scope in self._file.statements:
            values = _assigned(statement)
            if isinstance(statement, Function):
                for parameter in ast.walk(statement.args):
                    if isinstance(parameter, ast.arg):
                        found[statement, parameter.arg].append((None, scope, 0))
            for node in nodes_on(statement):
                if isinstance(getattr(node, "ctx", None), ast.Store) and (name := _dotted(node)):
                    key = (None, name.removeprefix("self")) if name.startswith("self.") else (scope, name)
                    found[key].append((values.get(node), scope, statement.lineno))
        return dict(found)

    @cached_property
    def _changing(self) -> set[str]:
        """The last names of whatever is changed in place, or bound in a loop or from inside a function."""
        found: set[str] = set()
        for statement, _ in self._file.statements:
            if isinstance(statement, ast.Global | ast.Nonlocal):
                found.update(statement.names)
            for node in ast.walk(statement) if isinstance(statement, ast.For | ast.While | ast.AugAssign) else ():
                if isinstance(getattr(node, "ctx", None), ast.Store):
                    found.add(last_name(node))
            for node in nodes_on(statement):
                if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                    found.add(last_name(node.value))
                elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                    changed = [node.func.value] if node.func.attr in _MUTATORS else []
                    found.update(map(last_name, node.args[:1] if node.func.attr == "shuffle" else changed))
        return found

    def _kinds(self, node: ast.AST, scope: Function | None, depth: int = 3) -> set[str]:
        """`list`, `deque` or the name of another function, for each way in which the value may have been made."""
        match node:
            case ast.List() | ast.ListComp():
                return {"list"}
            case ast.Call(function):
                name = last_name(function)
                return {"list" if name in ("sorted", "tolist", "split", "splitlines", "readlines") else name}
            case ast.IfExp(_, one, other):
                return self._kinds(one, scope, depth) | self._kinds(other, scope, depth)
        key = self._key(node, scope)
        if key is None or not depth:
            return set()
        values = [(value, its_scope) for value, its_scope, _ in self._bindings.get(key, ()) if value is not None]
        return {
            kind
            for value, its_scope in values + self._arguments(key)
            for kind in self._kinds(value, its_scope, depth - 1)
        }

    def _arguments(self, key: Key) -> list[tuple[ast.expr, Function | None]]:
        """What the file passes for a parameter."""
        function, name = key
        names = [each.arg for each in function.args.args if each.arg != "self"] if function else []
        if function is None or name not in names:
            return []
        return [
            (argument, scope)
            for statement, scope in self._file.statements
            for call in nodes_on(statement)
            if isinstance(call, ast.Call) and last_name(call.func) == function.name
            for argument in call.args[names.index(name) :][:1]
        ]

    def _outlives(self, node: ast.AST, scope: Function | None, statement: ast.stmt) -> bool:
        """Whether the name was bound before the call, or the loop, that this statement is in."""
        if (key := self._key(node, scope)) is None:
            return False
        loops = self._loops(statement.lineno, scope, [])
        since = loops[-1].first_line if loops else scope.lineno if scope else 0
        return not any(
            own is scope and since <= line <= statement.lineno for _, own, line in self._bindings.get(key, ())
        )

    def _invariant(self, nodes: list[ast.AST], scope: Function | None) -> list[str]:
        """The names that these nodes read, if all are bound once, elsewhere, to what is never changed."""
        names = []
        for node in nodes:
            if isinstance(node, ast.Call):
                called = self._file.called(node.func, scope)
                if _draws(node) or called.partition(".")[0] not in ("", "len", "range", *NUMERIC_PACKAGES):
                    return []
                if called.startswith(".") and self._file.library_of(node.func, scope) != "numpy":
                    return []
            key = self._key(node, scope)
            if key is None or key[1] in ("self", "len", "range") or self._file.is_imported(key[1]):
                continue
            bound = self._bindings.get(key, ())
            local = scope is not None and key[0] is scope
            if local or len(bound) != 1 or last_name(node) in self._changing:
                return []
            if self._file.library_of(node, scope) not in (None, *NUMERIC_PACKAGES):  # type: ignore[arg-type]
                return []
            names.append(_dotted(node) or "")
        return names


def _assigned(statement: ast.stmt) -> dict[ast.AST, ast.expr]:
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            return dict(zip(targets, values, strict=False))
        case ast.Assign(targets, value):
            return dict.fromkeys(targets, value)
    return {}


def _draws(call: ast.Call) -> bool:
    names = [last_name(node).lower() for node in ast.walk(call.func)]
    return names[0] in _RANDOM_CALLS or any(name.startswith("rand") or name == "rng" for name in names)


def _searched(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare(_, [ast.In() | ast.NotIn()], [ast.Name() | ast.Attribute() as searched]):
            return [searched]
        case ast.Call(ast.Attribute(ast.Name() | ast.Attribute() as searched, "index")):
            return [searched]
    return []


def _operands(call: ast.Call) -> list[ast.expr]:
    given = [each for argument in call.args for each in getattr(argument, "elts", [argument])]
    return given + ([call.func.value] if isinstance(call.func, ast.Attribute) else [])


def _alternatives(node: ast.expr) -> list[ast.expr]:
    return [node.body, node.orelse] if isinstance(node, ast.IfExp) else [node]


def _over(node: ast.expr) -> str | None:
    if isinstance(node, ast.Call):
        return _over(node.args[0]) if last_name(node.func) in _WRAPPERS and node.args else _dotted(node.func)
    return _over(node.value) if isinstance(node, ast.Subscript) else _dotted(node)


def _dotted(node: ast.AST) -> str | None:
    """Names alone, so that no literal is stored."""
    if isinstance(node, ast.Attribute):
        return (outer := _dotted(node.value)) and f"{outer}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _end(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno
