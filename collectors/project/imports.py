"""Follow imports, and look up the variables of modules and functions."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict

from tfscope.collectors.project import libraries
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import SourceFile
from tfscope.collectors.project.values import PLAIN, Kind, Value


class Imports:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._files = heap.files
        self._starred: dict[ast.AST, set[Value]] = defaultdict(set)
        """The modules from which a file imports every name."""

    def run(self, statement: ast.Import | ast.ImportFrom) -> None:
        heap = self._heap
        importer = self._files.file_of(statement)
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                whole = self._module(alias.name, importer, statement)
                top = self._module(alias.name.partition(".")[0], importer, statement)
                is_package = whole.kind is Kind.MODULE and top.kind is Kind.LIBRARY
                if is_package:  # a folder of the project's that has no __init__.py
                    top = Value(Kind.MODULE, top.name)
                heap.add(heap.values, alias, [whole if alias.asname else top])
                continue
            package = statement.module or ""
            source = self._module(package, importer, statement, statement.level)
            if alias.name == "*":
                heap.add(self._starred, importer.tree, [source])
                continue
            inner = self._module(f"{package}.{alias.name}".lstrip("."), importer, statement, statement.level)
            if inner.kind is Kind.MODULE or source.kind is Kind.LIBRARY:
                heap.add(heap.values, alias, [inner])
            if source.kind is Kind.MODULE:
                heap.add(heap.values, alias, self._global(source.node, alias.name))

    def _module(self, name: str, importer: SourceFile, statement: ast.AST, level: int = 0) -> Value:
        file = self._files.module(name, importer, level)
        if file is None:
            return Value(Kind.LIBRARY, libraries.canonical(name))
        self._heap.callees[statement].add(file.top)
        self._heap.run(file.top)
        return module_value(file)

    def variable(self, name: ast.Name) -> set[Value]:
        heap = self._heap
        file = self._files.file_of(name)
        found: set[Value] = set()
        for binding in file.reaching(name):
            found |= heap.values[binding]
        owner = file.scope_of[name].owner_of(name.id)
        if owner is file.top:
            return found | heap.get(module_value(file), name.id)
        if owner is not None:
            return found
        if name.id.startswith("__"):
            return {PLAIN}
        if hasattr(builtins, name.id):
            return {Value(Kind.LIBRARY, f"builtins.{name.id}")}
        return self._global(file.tree, name.id)

    def member(self, module: Value, name: str, node: ast.AST) -> set[Value]:
        """Return a variable of one of the project's modules, or a module of one of its packages."""
        importer = self._files.file_of(node)
        if module.node is None:
            inner = self._files.module(f"{module.name}.{name}", importer)
            return {module_value(inner) if inner else module._replace(name=f"{module.name}.{name}")}
        found = self._global(module.node, name)
        file = self._files.scopes[module.node].file
        if not found and file.path.endswith("__init__.py") and (inner := self._files.module(name, file, level=1)):
            return {module_value(inner)}
        return found

    def _global(self, module: ast.AST | None, name: str, asked: tuple[ast.AST, ...] = ()) -> set[Value]:
        if module is None or module in asked:
            return set()
        scope = self._files.scopes[module]
        found = self._heap.get(module_value(scope.file), name)
        for binding in scope.bindings.get(name, ()):
            found |= self._heap.values[binding]
        sources = () if name in scope.bindings else self._starred.get(module, ())
        for source in sources:
            found |= self._global(source.node, name, (*asked, module))
        if not any(self._defines(source.node, name) for source in sources):
            found |= {Value(Kind.LIBRARY, f"{each.name}.{name}") for each in sources if each.kind is Kind.LIBRARY}
        return found

    def _defines(self, module: ast.AST | None, name: str) -> bool:
        return module is not None and name in self._files.scopes[module].bindings


def module_value(file: SourceFile) -> Value:
    return Value(Kind.MODULE, node=file.tree)
