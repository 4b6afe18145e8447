"""What each statement of a step reads, writes and does, and whether two of them may change places."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from tfscope.assumptions.graphs import NOT_IN_GRAPH
from tfscope.assumptions.handlers import may_go_on_after_error
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import Does, Effect, effects_of
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.reads import has_items
from tfscope.collectors.project.scopes import argument_of, last_name, opens_tape, root_of
from tfscope.collectors.project.values import Value

CONVERSIONS = ("tensorflow.constant", "tensorflow.convert_to_tensor", "keras.ops.convert_to_tensor")
UPDATES = ("apply_gradients", "apply", "minimize", "assign", "assign_add", "assign_sub", "set_weights")
_OF_ARRAYS = ("numpy", "astype", "reshape", "copy", "item", "tolist", "append", "extend", "format")
# The order of two statements matters if both do one of these.
_IN_ORDER = {Does.DRAW, Does.OUTPUT, Does.WRITE_FILE, Does.READ_FILE, Does.UNKNOWN}


class Statement:
    """One of the step's own statements, or of those directly under its tapes."""

    def __init__(
        self, node: ast.stmt, code: Extent, effects: Iterable[Effect], is_under_tape: bool, is_caught: bool
    ) -> None:
        """`is_caught` says that the job goes on after an error in the step."""
        self.node = node
        self.code = code
        self.effects = [each for each in effects if each.node in code]
        self.is_under_tape = is_under_tape
        self._is_caught = is_caught
        self._does = {each.does for each in self.effects}

    @cached_property
    def reads(self) -> set[str]:
        own = set(ast.walk(self.node))
        names = [each for each in self.code.nodes if isinstance(each, ast.Name)]
        read = [each for each in (*names, *own) if isinstance(each, ast.Name) and is_read(self.code, each)]
        return {each.id for each in read if each in own or not self.code.is_local(each)}

    @cached_property
    def writes(self) -> set[str]:
        """Return the variables that it assigns, and those whose items it changes."""
        own = list(ast.walk(self.node))
        names = {each.id for each in own if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
        names |= {each.node.id for each in self.effects if each.does is Does.STORE and isinstance(each.node, ast.Name)}
        for store in self.code.heap.stores:
            if store.node in own and has_items(store.owner):
                target = getattr(store.node, "target", store.node)
                root = root_of(target.func if isinstance(target, ast.Call) else target)
                names |= {last_name(root)} - {"self"}
        return names

    @cached_property
    def uses_weights(self) -> bool:
        return Does.READ_WEIGHTS in self._does or may_hide_model(self.code)

    @cached_property
    def updates_weights(self) -> bool:
        names = {last_name(call.func) for call in self.code.calls}
        return not names.isdisjoint({*UPDATES, "fit", "train_on_batch"})

    @cached_property
    def uses_tensorflow(self) -> bool:
        return self.uses_weights or any(runs_ops(function) for _, function in self.code.library_calls())

    def needs_python(self, left_out: Collection[ast.AST]) -> bool:
        """Tell whether it could not be in a graph, even without the nodes that are `left_out`."""
        if any(each.does in NOT_IN_GRAPH and each.node not in left_out for each in self.effects):
            return True
        own = [each for each in ast.walk(self.node) if each not in left_out]
        changed = [each.owner for each in self.code.heap.stores if each.node in own]
        changes_array = any(libraries.is_data(each) and each.node not in left_out for each in changed)
        return changes_array or any(self._calls_numpy_on_variable(each) for each in own)

    def _calls_numpy_on_variable(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call) or not any(map(libraries.needs_arrays, self.code.heap.called(node))):
            return False
        given = [each for argument in (*node.args, *node.keywords) for each in ast.walk(argument)]
        return any(isinstance(each, ast.Name) and self.code.is_local(each) and self._is_data(each) for each in given)

    def _is_data(self, name: ast.Name) -> bool:
        """The size of a tensor is a plain number in a graph too."""
        parent = self.code.files.parent(name)
        return last_name(parent) != "shape" and any(map(has_items, self.code.heap.values[name]))

    def may_pass(self, other: Statement) -> bool:
        """Tell whether the two give the same in either order."""
        if self.writes & (other.reads | other.writes) or other.writes & self.reads:
            return False
        if (self._may_stop and other.updates_weights) or (other._may_stop and self.updates_weights):
            return False
        if self._does & other._does & _IN_ORDER or self._stores_to(other) or other._stores_to(self):
            return False
        return not (self.uses_weights and other.uses_weights and (self._changes_variables or other._changes_variables))

    @cached_property
    def _may_stop(self) -> bool:
        """A job that checks its loss before the update relies on a bad update never being made."""
        exits = any(last_name(call.func) in ("exit", "quit") for call in self.code.calls)
        return self._is_caught or exits or any(isinstance(each, ast.Raise | ast.Assert) for each in self.code.nodes)

    @cached_property
    def _changes_variables(self) -> bool:
        """In training mode, a model moves its averages, and a metric does so whenever it is called."""
        modes = (argument_of(call, None, "training") for call in self.code.calls)
        is_training = any(each and getattr(each, "value", None) is not False for each in modes)
        has_metric = any(each.origin.startswith("keras.metrics.") for _, each in self.code.library_calls())
        return self.updates_weights or is_training or has_metric

    def _stores_to(self, other: Statement) -> bool:
        """Tell whether it changes an object, or an attribute of any, that the other statement uses."""
        heap = self.code.heap
        attributes = {each.attr for each in other.code.nodes if isinstance(each, ast.Attribute)}
        objects = {value for each in other.code.nodes for value in heap.values.get(each, ())}
        for store in (each for each in heap.stores if each.node in self.code and not self.code.makes(each.owner)):
            is_whole = has_items(store.owner) or libraries.is_opaque(store.owner)
            if store.field in attributes or (is_whole and store.owner in objects):
                return True
        return False


def statements_of(analysis: Analysis, step: Sequence[ast.stmt], own_names: Collection[str]) -> list[Statement]:
    """`own_names` are the variables that the step assigns or is passed."""
    effects = effects_of(analysis.extent(step, own_names=own_names))
    is_caught = may_go_on_after_error(analysis, step[:1])
    return [
        Statement(node, analysis.extent([node], own_names=own_names), effects, is_under_tape, is_caught)
        for node, is_under_tape in _opened(step, is_under_tape=False)
    ]


def _opened(block: Sequence[ast.stmt], is_under_tape: bool) -> Iterator[tuple[ast.stmt, bool]]:
    for node in block:
        if isinstance(node, ast.With) and opens_tape(node):
            yield from _opened(node.body, is_under_tape=True)
        else:
            yield node, is_under_tape


def tapes_in(step: Sequence[ast.stmt]) -> set[str]:
    blocks = [each for node in step for each in ast.walk(node) if isinstance(each, ast.With) and opens_tape(each)]
    return {last_name(item.optional_vars) for each in blocks for item in each.items if item.optional_vars}


def may_hide_model(code: Extent) -> bool:
    """Tell whether it makes a call that could not be followed, or one of an unknown library."""
    is_foreign = any(libraries.may_run_ops(function) for _, function in code.library_calls())
    unfollowed = [call for call in code.calls if code.heap.is_unfollowed(call)]
    return is_foreign or any(last_name(call.func) not in _OF_ARRAYS for call in unfollowed)


def runs_ops(function: Value) -> bool:
    is_frameworks = function.package == "keras" or function.package.startswith("tensorflow")
    return is_frameworks and function.name not in CONVERSIONS


def is_read(code: Extent, name: ast.Name) -> bool:
    if name not in code.files.scope_of:
        return False
    return not isinstance(name.ctx, ast.Store) or isinstance(code.files.parent(name), ast.AugAssign)
