"""Split one file into scopes, and find the assignments that each use of a name can see."""

from __future__ import annotations

import ast
import itertools
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)
# A comprehension's variables are renamed with this mark, so that they hide no other of the same name.
PRIVATE_MARK = "@"
Position = tuple[int, int]


class Scope:
    """A module, a class or a function."""

    def __init__(self, node: ast.AST, parent: Scope | None, file: SourceFile) -> None:
        self.node = node
        self.parent = parent
        self.file = file
        self.nodes: list[ast.AST] = []
        """Its own, without those in the bodies of the functions and classes that it defines."""
        self.bindings: dict[str, list[ast.AST]] = {}
        self.declared: dict[str, ast.Global | ast.Nonlocal] = {}

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>" if self.is_function else "<module>")

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, FUNCTIONS)

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    @cached_property
    def is_generator(self) -> bool:
        return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in self.nodes)

    @cached_property
    def decorators(self) -> set[str]:
        """Return the last name of each."""
        return {last_name(getattr(each, "func", each)) for each in getattr(self.node, "decorator_list", ())}

    @cached_property
    def parameters(self) -> list[ast.arg]:
        """Return those that can be given by position."""
        return [*self.node.args.posonlyargs, *self.node.args.args] if isinstance(self.node, FUNCTIONS) else []

    @cached_property
    def assigned_attributes(self) -> set[str]:
        """Return the names that a class's methods set on `self`."""
        targets = (each for each in ast.walk(self.node) if isinstance(each, ast.Attribute))
        return {each.attr for each in targets if isinstance(each.ctx, ast.Store) and last_name(each.value) == "self"}

    @property
    def is_method(self) -> bool:
        in_class = self.parent is not None and self.parent.is_class
        return in_class and bool(self.parameters) and "staticmethod" not in self.decorators

    @cached_property
    def lacks_self(self) -> bool:
        """Tell whether it is a method that uses `self` without taking it. A job that works never runs one."""
        uses_self = any(isinstance(each, ast.Name) and each.id == "self" for each in self.nodes)
        return uses_self and self.is_method and self.owner_of("self") is None

    def owner_of(self, name: str) -> Scope | None:
        """Return the scope whose variable the name is, as seen from here. A built-in has none."""
        scope: Scope | None = self
        while scope is not None:
            if isinstance(scope.declared.get(name), ast.Global):
                return self.file.top
            if name in scope.bindings and (scope is self or not scope.is_class):
                return scope
            scope = scope.parent
        return None


class SourceFile:
    def __init__(self, path: str, content: bytes | str) -> None:
        self.path = path
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(content)
        _rename_comprehension_variables(self.tree)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.scope_of: dict[ast.AST, Scope] = {}
        self.top = Scope(self.tree, None, self)
        self.scopes: dict[ast.AST, Scope] = {self.tree: self.top}
        """By the node that defines each."""
        self._reaching: dict[ast.Name, list[ast.AST]] = {}
        self._index(self.tree, self.top)
        self._bind()

    def _index(self, node: ast.AST, scope: Scope) -> None:
        inner = scope
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            inner = self.scopes[node] = Scope(node, scope, self)
        for field, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else [value]:
                if not isinstance(child, ast.AST) or isinstance(child, ast.expr_context | ast.operator | ast.cmpop):
                    continue
                own = inner if field == "body" else scope
                if isinstance(child, ast.arg):
                    own = self.scopes[self.parents[node]]
                self.parents[child] = node
                self.scope_of[child] = own
                own.nodes.append(child)
                if isinstance(child, ast.Global | ast.Nonlocal):
                    own.declared.update(dict.fromkeys(child.names, child))
                self._index(child, own)

    def _bind(self) -> None:
        """Outer scopes come first, so that `nonlocal` finds its variable."""
        for scope in self.scopes.values():
            for node in scope.nodes:
                if name := bound_name(node):
                    owner = scope.owner_of(name) if name in scope.declared else scope
                    (owner or scope).bindings.setdefault(name, []).append(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes around this one, innermost first, as far as its own scope goes."""
        top = self.scope_of[node].node
        while (node := self.parents[node]) is not top:
            yield node

    def loops_around(self, node: ast.AST) -> list[ast.AST]:
        """Return the loops that run the node again and again, innermost first."""
        path = [node, *self.ancestors(node)]
        return [
            outer
            for inner, outer in itertools.pairwise(path)
            if isinstance(outer, LOOPS) and inner is not getattr(outer, "iter", None)
        ]

    def reaching(self, name: ast.Name) -> list[ast.AST]:
        """Return the bindings whose value the name may have there."""
        if name not in self._reaching:
            self._reaching[name] = self._find_reaching(name)
        return self._reaching[name]

    def _find_reaching(self, name: ast.Name) -> list[ast.AST]:
        scope = self.scope_of[name]
        owner = scope.owner_of(name.id)
        bindings = owner.bindings.get(name.id, []) if owner else []
        if owner is not scope or PRIVATE_MARK in name.id or (len(bindings) == 1 and not scope.is_class):
            return bindings
        own = sorted((each for each in bindings if self.scope_of[each] is scope), key=self._takes_effect)
        earlier = [each for each in own if self._takes_effect(each) <= start_of(name)]
        later = own[len(earlier) :]
        loops = self.loops_around(name)
        certain = next((each for each in reversed(earlier) if self._always_precedes(each, name)), None)
        if certain is not None:
            earlier = earlier[earlier.index(certain) :]
            loops = [loop for loop in loops if loop not in self.loops_around(certain)]
        found = earlier + [each for each in later if loops and loops[-1] in self.loops_around(each)]
        if not found and scope.is_class:
            return self.top.bindings.get(name.id, [])
        return found + [each for each in bindings if self.scope_of[each] is not scope]

    def statement_of(self, node: ast.AST) -> ast.AST:
        return next((each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt)), node)

    def _takes_effect(self, binding: ast.AST) -> Position:
        if isinstance(binding, ast.arg):
            return 0, 0
        if isinstance(self.parents[binding], ast.NamedExpr):
            return end_of(self.parents[binding])
        if isinstance(binding, ast.ExceptHandler):
            return start_of(binding)
        statement = self.statement_of(binding)
        if isinstance(statement, ast.For | ast.AsyncFor):
            return end_of(statement.iter)
        return end_of(binding if isinstance(statement, ast.With | ast.Match) else statement)

    def _always_precedes(self, binding: ast.AST, name: ast.Name) -> bool:
        if isinstance(binding, ast.arg):
            return True
        statement = self.statement_of(binding)
        around = set(self.ancestors(name))
        if isinstance(statement, ast.For | ast.AsyncFor):
            return not around.isdisjoint(statement.body)
        while around.isdisjoint(self.block_of(statement)):
            statement = self.parents[statement]
            if not opens_tape(statement):  # another context manager may swallow an error, and skip the rest
                return False
        return True

    def block_of(self, statement: ast.AST) -> list[ast.AST]:
        """Return the list of statements that holds this one."""
        blocks = (value for _, value in ast.iter_fields(self.parents[statement]) if isinstance(value, list))
        return next((block for block in blocks if statement in block), [statement])


@lru_cache(maxsize=512)
def source_file(path: str, content: bytes | str) -> SourceFile:
    return SourceFile(path, content)


def bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler() | ast.MatchAs():
            return node.name
        case ast.alias(name, asname):
            return asname or name.partition(".")[0]
    return None


def _rename_comprehension_variables(tree: ast.AST) -> None:
    comprehensions = [node for node in ast.walk(tree) if isinstance(node, COMPREHENSIONS)]
    for number, node in enumerate(reversed(comprehensions)):
        targets = [each for loop in node.generators for each in ast.walk(loop.target)]
        own = {each.id for each in targets if isinstance(each, ast.Name)}
        outside = set(ast.walk(node.generators[0].iter))
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and each.id in own and each not in outside:
                each.id = f"{each.id}{PRIVATE_MARK}{number}"


def start_of(node: ast.AST) -> Position:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end_of(node: ast.AST) -> Position:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def root_of(node: ast.AST) -> ast.AST:
    """Return `a` for `a.b[c].d`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node


def dotted(node: ast.AST) -> str:
    """Return what a message calls an expression. It has names alone, so that no secret is quoted."""
    match node:
        case ast.Name(name):
            return name.partition(PRIVATE_MARK)[0]
        case ast.Attribute(value, name):
            return f"{dotted(value)}.{name}"
        case ast.Subscript(value):
            return dotted(value)
        case ast.Call(function):
            return f"{dotted(function)}()"
    return "a value"


def argument_of(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((each.value for each in call.keywords if each.arg == name), None)


def opens_tape(node: ast.AST) -> bool:
    items = [each.context_expr for each in getattr(node, "items", ())]
    return bool(items) and all(last_name(getattr(each, "func", each)) == "GradientTape" for each in items)
