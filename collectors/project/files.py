"""Find the project's files by following imports from those that the job is known to run."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from importlib.metadata import Distribution
from pathlib import Path

from tfscope.collectors.project.scopes import FUNCTIONS, Scope, SourceFile, end_of, last_name, source_file
from tfscope.recording.notes import CallPlace
from tfscope.recording.ownership import FRAMEWORK_PACKAGES, NUMERIC_PACKAGES, is_installed

Reader = Callable[[str], bytes | str | None]
"""Is given a file's name, and returns its content."""
# The analysis takes about a second for each 100,000 nodes, which is some 15,000 lines.
MAX_NODES = 1_000_000
_NEVER_LOCAL = FRAMEWORK_PACKAGES | NUMERIC_PACKAGES | sys.stdlib_module_names


class Files:
    def __init__(self, read: Reader, known: Iterable[str], directory: str = "", in_packages: bool = False) -> None:
        self._read = read
        self._directory = directory
        self._by_path: dict[str, SourceFile | None] = {}
        self.scope_of: dict[ast.AST, Scope] = {}
        self.scopes: dict[ast.AST, Scope] = {}
        self.unread: list[str] = []
        """The names of the files that could not be parsed, or that the analysis had no room for."""
        paths = [path for path in map(self._path, known) if in_packages or not is_in_a_package(path)]
        self._roots = list(dict.fromkeys([*filter(None, [directory]), *(r for p in paths for r in _roots_of(p))]))
        self.known = [file for file in map(self._load, paths) if file]
        self.unread += [os.path.basename(path) for path in paths if self._by_path[path] is None]

    def _path(self, name: str) -> str:
        return name if name.startswith("<") else os.path.normpath(os.path.join(self._directory, name))

    def _load(self, path: str) -> SourceFile | None:
        if path not in self._by_path:
            self._by_path[path] = self._parse(path)
        return self._by_path[path]

    def _parse(self, path: str) -> SourceFile | None:
        content = self._read(path)
        if content is None:
            return None
        try:
            file = source_file(path, content) if len(self.scope_of) < MAX_NODES else None
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            file = None
        if file is None:
            self.unread.append(os.path.basename(path))
            return None
        self.scope_of |= file.scope_of
        self.scopes |= file.scopes
        return file

    def get(self, name: str) -> SourceFile | None:
        return self._by_path.get(self._path(name))

    def module(self, name: str, importer: SourceFile, level: int = 0) -> SourceFile | None:
        """Return the project's file that an import names. `level` counts its leading dots."""
        if not level and name.partition(".")[0] in _NEVER_LOCAL:
            return None
        folder = os.path.dirname(importer.path)
        roots = [os.path.join(folder, *[os.pardir] * (level - 1))] if level else [*self._roots, folder]
        for root in roots:
            stem = os.path.normpath(os.path.join(root, *name.split(".")))
            if file := self._load(stem + ".py") or self._load(os.path.join(stem, "__init__.py")):
                return file
        return None

    def file_of(self, node: ast.AST) -> SourceFile:
        return self.scope_of[node].file

    def parent(self, node: ast.AST) -> ast.AST:
        return self.file_of(node).parents[node]

    def shown(self, node: ast.AST) -> str:
        """Return such as `train.py:17`."""
        return f"{os.path.basename(self.file_of(node).path)}:{getattr(node, 'lineno', 1)}"

    def place_of(self, call: ast.Call) -> CallPlace:
        return CallPlace(self.file_of(call).path, end_of(call.func)[0], end_of(call))

    def nodes_at(self, place: CallPlace) -> list[ast.AST]:
        """Return the statements and expressions that reach the line, outer ones first."""
        file = self.get(place.file)
        nodes = file.scope_of if file else ()
        return [each for each in nodes if getattr(each, "lineno", 0) <= place.line <= end_of(each)[0]]

    def call_at(self, place: CallPlace, *names: str) -> ast.Call | None:
        """Return the one call that can have been running there. `names` are what it may be called."""
        calls = [each for each in self.nodes_at(place) if isinstance(each, ast.Call)]
        calls = [each for each in calls if not names or last_name(each.func) in names]
        if place.end:
            calls = [each for each in calls if end_of(each) == tuple(place.end)]
        elif len(calls) > 1:
            calls = [each for each in calls if end_of(each.func)[0] == place.line]
        return calls[0] if len(calls) == 1 else None

    def function_at(self, place: CallPlace) -> Scope | None:
        """Return the innermost function that has the line, which may be that of a decorator."""
        file = self.get(place.file)
        found = None
        for node, scope in file.scopes.items() if file else ():
            if isinstance(node, FUNCTIONS):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                if first <= place.line <= end_of(node)[0]:
                    found = scope
        return found


def is_in_a_package(path: str) -> bool:
    """Tell whether pip installed it, be that in site-packages or, with --target, elsewhere."""
    folders = Path(path).parents if os.path.isabs(path) else ()
    return is_installed(path) or any(Path(path) in _installed_in(folder) for folder in folders)


@lru_cache(maxsize=1024)
def _installed_in(folder: Path) -> frozenset[Path]:
    distributions = map(Distribution.at, folder.glob("*.dist-info"))
    return frozenset(folder / file for each in distributions for file in each.files or ())


def _roots_of(path: str) -> list[str]:
    """Return the folders from which a file may have been imported: its own, and the two above that."""
    if path.startswith("<"):
        return []
    folder = os.path.dirname(path)
    return [folder, os.path.dirname(folder), os.path.dirname(os.path.dirname(folder))]
