"""Choose the statements of a step that stay in Python, and whether each runs before the graph or after it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from tfscope.collectors.project import libraries
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.values import GIVEN, PLAIN
from tfscope.editing.lifting.arguments import Arguments
from tfscope.editing.lifting.statements import Statement


class Moves:
    def __init__(
        self,
        statements: Sequence[Statement],
        arguments: Arguments,
        tapes: Collection[str],
        watched: Collection[str],
        rewritten: Collection[ast.AST],
    ) -> None:
        """The tapes record what is done with `watched` variables. `rewritten` nodes get a form that a graph can run."""
        self._all = list(statements)
        self._arguments = arguments
        self._tapes = set(tapes)
        self._watched = set(watched)
        self._rewritten = set(rewritten)
        self.ahead: list[Statement] = []
        self.behind: list[Statement] = []
        self.first: dict[Statement, list[ast.expr]] = {}
        """The expressions in each statement that are worked out before the call, and passed."""
        self._stuck: list[Statement] = []
        self._survey()
        tried: set[Statement] = set()
        while untried := [each for each in self._wanted_ahead() if each not in tried]:
            tried.add(untried[0])
            self._move_ahead(untried[0])

    @property
    def kept(self) -> list[Statement]:
        return [each for each in self._all if each not in self.ahead and each not in self.behind]

    @property
    def stuck(self) -> list[Statement]:
        """Return those that need Python, and can be moved neither way."""
        return [each for each in self._stuck if each not in self.behind]

    def _survey(self) -> None:
        """Work out what follows from the statements that have been moved ahead so far."""
        rest = [each for each in self._all if each not in self.ahead]
        in_graph = self._tapes | self._watched
        self._stuck = []
        leaving: list[Statement] = []
        for statement in rest:
            own = statement.writes if hasattr(statement.node, "body") else set()  # a loop may assign them first
            self.first[statement] = self._arguments.worked_out_first(statement, in_graph | own)
            left_out = set(self._rewritten)
            for expression in self.first[statement]:
                left_out.update(ast.walk(expression), statement.code.graph.nodes_run_by(expression))
            if statement.needs_python(left_out):
                self._stuck.append(statement)
            follows = any(each.writes & statement.reads for each in leaving)
            is_total = isinstance(statement.node, ast.AugAssign) and not statement.uses_tensorflow
            if statement in self._stuck or follows or is_total:
                leaving.append(statement)
            in_graph |= statement.writes
        self.behind = []
        for statement in reversed(leaving):
            later = [each for each in rest[rest.index(statement) + 1 :] if each not in self.behind]
            is_needed = statement.updates_weights or not self._tapes.isdisjoint(statement.reads)
            if not is_needed and all(map(statement.may_pass, later)):
                self.behind.insert(0, statement)

    def _wanted_ahead(self) -> list[Statement]:
        """Return those that are stuck, and those that only prepare data."""
        wanted = []
        in_graph = self._tapes | self._watched
        for statement in self.kept:
            prepares = not statement.uses_tensorflow and in_graph.isdisjoint(statement.reads)
            if statement in self._stuck or (prepares and not _only_starts_value(statement.node)):
                wanted.append(statement)
            in_graph |= statement.writes
        return wanted

    def _move_ahead(self, statement: Statement) -> None:
        """It takes along every earlier statement that it cannot pass, unless the gradient needs one of those."""
        rest = [each for each in self._all if each not in self.ahead]
        moved = [statement]
        for earlier in reversed(rest[: rest.index(statement)]):
            if not all(map(earlier.may_pass, moved)):
                moved.insert(0, earlier)
        staying = [each for each in rest if each not in moved]
        if any(each.updates_weights or self._tapes & (each.reads | each.writes) for each in moved):
            return
        if not any(self._cuts_gradient(each, moved, staying) for each in moved):
            self.ahead = [each for each in self._all if each in self.ahead or each in moved]
            self._survey()

    def _cuts_gradient(self, statement: Statement, moved: Sequence[Statement], staying: Sequence[Statement]) -> bool:
        so_far = moved[: moved.index(statement) + 1]
        has_gradient = any(
            each.uses_weights or each.reads & self._watched or self._arguments.may_read_weights(each.code)
            for each in so_far
        )
        if not (statement.is_under_tape and has_gradient):
            return False
        read = (each for reader in staying for each in ast.walk(reader.node) if isinstance(each, ast.Name))
        handed_on = [each for each in read if isinstance(each.ctx, ast.Load) and each.id in statement.writes]
        passes_tensors_on = any(each.name in libraries.KEEPS_TENSORS for _, each in statement.code.library_calls())
        if handed_on and (passes_tensors_on or any(self._arguments.kind_of(each) == "tensor" for each in handed_on)):
            return True
        return not all(_is_plain_data(statement.code.heap, each) for each in handed_on)


def _is_plain_data(heap: Heap, name: ast.Name) -> bool:
    """Tell whether it is known to hold only numbers and numpy's arrays."""
    values = heap.with_items(heap.values[name])
    arrays = {each for each in values if libraries.is_data(each) or libraries.is_container(each)} - {GIVEN}
    return bool(values) and values <= {PLAIN, *arrays}


def _only_starts_value(node: ast.stmt) -> bool:
    """Such as `loss = 0` or `outputs = []`."""
    value = getattr(node, "value", None)
    return isinstance(value, ast.Constant | None) or (isinstance(value, ast.List) and not value.elts)
