"""Find a call in the user's source, and gather the changes that one rule makes to it."""

from __future__ import annotations

import ast
import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import libcst as cst

from tfscope.assumptions.judge import SourceJudge
from tfscope.editing.calls import chained, name_of, unchained, with_argument
from tfscope.editing.guards import Guard
from tfscope.editing.parsed import ParsedFile, parsed
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import SAFE, Verdict, worst
from tfscope.report.findings import Where

BLANK = cst.EmptyLine(indent=False)
Rewrite = Callable[[Any], Any]
_TENSORFLOWS = ("tensorflow", "tensorflow.compat.v2", "tensorflow.compat.v1")
_AUTOTUNE = re.compile(r"\btf\.data\.(experimental\.)?AUTOTUNE\b")
_TF = re.compile(r"\btf(?=\.)")


class Obstacle(Exception):
    """Why an edit cannot be made."""


class Unsafe(Obstacle):
    """The edit would change what the job does."""


class PlaceNotFound(Obstacle):
    """The source does not show the call that an edit is about."""


def shown(place: CallPlace) -> str:
    """Return such as `train.py:17`."""
    return str(Where(place.file, place.line))


def statements_in(node: Any) -> list[Any]:
    """Return what a statement has become, after any earlier rewrite of it."""
    if isinstance(node, cst.RemovalSentinel):
        return []
    return list(node) if isinstance(node, cst.FlattenSentinel) else [node]


def spaced(node: Any) -> Any:
    """Return the statement with two blank lines above it and its comments."""
    lines = list(getattr(node, "leading_lines", ()))
    while lines and lines[0].comment is None:
        lines.pop(0)
    return node.with_changes(leading_lines=[BLANK, BLANK, *lines]) if hasattr(node, "leading_lines") else node


class Editor:
    def __init__(self, judge: SourceJudge) -> None:
        self.judge = judge
        self.verdict = SAFE
        """Whether all that the edits rely on holds."""
        self.guard: str | None = None
        """A sentence on what they add in order to stay right."""
        self._guards: dict[str, dict[str, cst.BaseStatement]] = {}
        self._files: dict[str, ParsedFile] = {}
        self._rewrites: dict[str, dict[cst.CSTNode, list[Rewrite]]] = {}
        self._done: set[Hashable] = set()

    def is_first(self, key: Hashable) -> bool:
        """Tell whether this is the first time of asking, for what several edits need but is to be done once."""
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def note_lifted(self, statements: Iterable[ast.AST]) -> None:
        self._done.update(each for statement in statements for each in ast.walk(statement))

    def has_lifted(self, statement: ast.AST) -> bool:
        """Tell whether an earlier edit has put the statement in a graph."""
        return statement in self._done

    def rely_on(self, verdict: Verdict) -> None:
        """Give the change up if what it relies on does not hold."""
        if verdict.is_unsafe:
            raise Unsafe(verdict.reason)
        self.verdict = worst([self.verdict, verdict])

    def define(self, place: CallPlace, guard: Guard, **values: object) -> str:
        """Add a guard's function to the file, after its imports, unless it is there. Return its name."""
        file = self.file(place)
        added = self._guards.setdefault(place.file, {})
        defined = {each.name.value: each for each in file.all(cst.FunctionDef)} | added
        for name in (each for each in defined if each.startswith(guard.name)):
            code = self.in_files_names(place, guard.source(name, **values))
            if cst.Module([]).code_for_node(defined[name]).split() == code.split():
                return name
        name = file.free_name(guard.name, taken=added)
        added[name] = cst.parse_statement(self.in_files_names(place, guard.source(name, **values)))
        imports = list(file.imports())
        for module in guard.imports:
            if all(each.alias != module for each in imports) and self.is_first((place.file, "import", module)):
                first = next((each.statement for each in imports if not each.module.startswith("__future__")), None)
                self.insert(place, first or _first_code(file), [f"import {module}"])
        return name

    def file(self, place: CallPlace) -> ParsedFile:
        if place.file not in self._files:
            content = self.judge.read(place.file)
            if content is None or place.file.endswith(".ipynb"):
                raise PlaceNotFound("its source is not in a Python file")
            try:
                self._files[place.file] = parsed(content)
            except (cst.ParserSyntaxError, SyntaxError, ValueError, RecursionError) as error:
                raise PlaceNotFound(f"{os.path.basename(place.file)} could not be parsed") from error
        return self._files[place.file]

    def call(self, place: CallPlace, *names: str) -> cst.Call:
        """Return the call that was running there. `names` are what it may be called."""
        file = self.file(place)
        found = [each for each in file.calls if file.covers(each, place.line) and (name_of(each) in names or not names)]
        if place.end:
            found = [each for each in found if file.ends_at(each, place.end)]
        elif len(found) > 1:
            found = [each for each in found if file.spans[each.func].end.line == place.line]
        if len(found) != 1:
            what = f"`{names[0]}()` call" if names else "call"
            raise PlaceNotFound(f"could not find a unique {what} at {shown(place)}")
        return found[0]

    def rewrite(self, place: CallPlace, node: cst.CSTNode, rewrite: Rewrite) -> None:
        self._rewrites.setdefault(place.file, {}).setdefault(node, []).append(rewrite)

    def set_argument(
        self, place: CallPlace, call: cst.Call, name: str, value: str, position: int | None = None
    ) -> None:
        self.rewrite(place, call, lambda node: with_argument(node, name, value, position))

    def append(self, place: CallPlace, call: cst.Call, method: cst.Call) -> None:
        self.rewrite(place, call, lambda node: chained(node, method))

    def remove_method(self, place: CallPlace, call: cst.Call) -> None:
        """Take a method out of its chain, or remove the whole statement if it is `data = data.method()`."""
        receiver = cst.ensure_type(call.func, cst.Attribute).value
        parent = self.file(place).parents[call]
        if isinstance(parent, cst.Assign) and parent.targets[0].target.deep_equals(receiver):
            self.remove_statement(place, call)
        else:
            self.rewrite(place, call, unchained)

    def remove_statement(self, place: CallPlace, call: cst.Call) -> None:
        file = self.file(place)
        statement = file.statement(call)
        if not isinstance(statement, cst.SimpleStatementLine) or len(statement.body) != 1:
            raise Obstacle(f"the call at {shown(place)} shares its line with another statement")
        if len(getattr(file.parents[statement], "body", ())) < 2:
            raise Obstacle(f"the call at {shown(place)} is all that its block does")
        self.rewrite(place, statement, lambda _: cst.RemoveFromParent())

    def insert(self, place: CallPlace, statement: cst.CSTNode, added: Sequence[Any], after: bool = False) -> None:
        """Add statements, given as code or as nodes. Comments above `statement` go above what is put before it."""
        nodes = [cst.parse_statement(each) if isinstance(each, str) else each for each in added]

        def with_added(node: Any) -> Any:
            own = statements_in(node)
            if after:
                return cst.FlattenSentinel([*own, *nodes])
            if nodes[0].leading_lines:
                return cst.FlattenSentinel([*nodes, *own])
            first = nodes[0].with_changes(leading_lines=own[0].leading_lines)
            return cst.FlattenSentinel([first, *nodes[1:], own[0].with_changes(leading_lines=()), *own[1:]])

        self.rewrite(place, statement, with_added)

    def in_files_names(self, place: CallPlace, code: str) -> str:
        """Return the code with the file's own names for TensorFlow and for AUTOTUNE."""
        if _AUTOTUNE.search(code) and self._defines_autotune(place):
            code = _AUTOTUNE.sub("AUTOTUNE", code)
        return _TF.sub(lambda _: self._tensorflow(place), code)

    def _defines_autotune(self, place: CallPlace) -> bool:
        file = self.file(place)
        return any(
            name_of(each.target) == "AUTOTUNE"
            and isinstance(each.target, cst.Name)
            and file.parents[file.statement(each)] is file.module
            and file.spans[each].end.line < place.line
            for each in file.all(cst.AssignTarget)
        )

    def _tensorflow(self, place: CallPlace) -> str:
        """Return what the file calls TensorFlow, and import it if the file does not."""
        file = self.file(place)
        imports = [each for each in file.imports() if file.spans[each.statement].end.line < place.line]
        for each in imports:
            if each.module in _TENSORFLOWS:
                return each.alias
        if any(each.value == "tf" for each in file.all(cst.Name)):
            if any(each.evaluated_alias == "tf" for each in file.all(cst.ImportAlias)):
                return "tf"
            raise Obstacle(f"{os.path.basename(place.file)} does not import TensorFlow, and uses the name tf")
        if self.is_first((place.file, "import tensorflow")):
            related = [each for each in imports if each.module.startswith(("keras", "tensorflow", "tf_keras"))]
            if imports:
                anchor = related[0] if related else imports[-1]
                self.insert(place, anchor.statement, ["import tensorflow as tf"], after=True)
            else:
                self.insert(place, file.module.body[0], ["import tensorflow as tf"])
        return "tf"

    def result(self) -> dict[str, bytes]:
        """Return the new content of each file that has changed."""
        for name, functions in self._guards.items():
            if functions:
                rewrite = partial(_after_functions, list(functions.values()))
                self.rewrite(CallPlace(name, 1), _first_code(self._files[name]), rewrite)
        edited = {}
        for name, rewrites in self._rewrites.items():
            file = self._files[name]
            edited[name] = file.content_of(file.module.visit(_Rewriter(rewrites)))
        return edited


def _first_code(file: ParsedFile) -> cst.BaseStatement:
    """Return the first top-level statement after the docstring and the imports that open the file."""
    importing = {each.statement for each in file.imports()}
    body = list(file.module.body[file.module.get_docstring() is not None :])
    opening = itertools.takewhile(lambda each: isinstance(each, cst.SimpleStatementLine), body[:-1])
    last_import = max((number for number, each in enumerate(opening) if each in importing), default=-1)
    return body[last_import + 1]


def _after_functions(functions: list[cst.BaseStatement], node: Any) -> Any:
    first, *rest = statements_in(node)
    return cst.FlattenSentinel([*map(spaced, functions), spaced(first), *rest])


class _Rewriter(cst.CSTTransformer):
    def __init__(self, rewrites: dict[cst.CSTNode, list[Rewrite]]) -> None:
        self._rewrites = rewrites

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for rewrite in self._rewrites.get(original_node, ()):
            updated_node = rewrite(updated_node)
        return updated_node
