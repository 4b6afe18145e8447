"""Write the expressions by which a compiled step can tell that its trace is out of date."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.order import Future
from tfscope.collectors.project.reads import READS_BY_NAME
from tfscope.collectors.project.scopes import Scope, root_of
from tfscope.collectors.project.state import Conflict
from tfscope.collectors.project.values import ANY_KEY, Value

_TRAINED = ("trainable_variables", "trainable_weights")


@dataclass
class Step:
    """Code that is to be traced, and the place where its keys would be written."""

    analysis: Analysis
    code: Extent
    starts: Sequence[ast.AST]
    subject: str
    scope: Scope
    parameters: dict[str, set[Value]] = field(default_factory=dict)
    """What it is passed in each call."""
    receiver: str | None = None
    """The name of `self`, where the keys can use that."""
    objects: dict[ast.AST, set[Value]] = field(default_factory=dict)
    arguments: Sequence[ast.expr] = ()
    """The expressions that give its parameters their values."""
    converted: Collection[str] = ()
    """The parameters that the edit makes tensors of, in one type."""
    rewritten: Collection[ast.AST] = ()
    """The calls that the edit replaces with ones that a graph can run."""

    @cached_property
    def future(self) -> Future:
        return self.analysis.after(*self.starts)

    @cached_property
    def each_step(self) -> Extent:
        """Return the innermost loops that run the step, with all that they call."""
        files = self.analysis.files
        loops = []
        pending = list(self.starts)
        for node in pending:  # which grows
            if around := files.file_of(node).loops_around(node):
                loops.append(around[0])
            else:
                pending += [each for each in self.analysis.graph.callers[files.scope_of[node]] if each not in pending]
        return self.analysis.extent(loops)


def keys_for(step: Step, conflict: Conflict) -> list[str]:
    """Return code for values that change when the store runs, or nothing if there is no such code."""
    if conflict.field == "trainable":
        return [f"*{ast.unparse(each)}.trainable_variables" for each in _models(step)]
    read = conflict.read
    if isinstance(read, ast.Call) and any(each.name in READS_BY_NAME for each in step.analysis.heap.called(read)):
        is_spelt_out = all(isinstance(each, ast.Constant) for each in read.args[1:])
        return [ast.unparse(read)] if is_spelt_out and _is_visible(step, read.args[0]) else []
    names_field = getattr(read, "id", getattr(read, "attr", None)) == conflict.field
    has_key = isinstance(read, ast.Subscript) and isinstance(read.slice, ast.Constant)
    if not conflict.by_library and (names_field or (has_key and _is_plain(step, read))) and _is_visible(step, read):
        return [ast.unparse(read)]
    if not conflict.by_library and (items := _items_of(step, read)):
        return [items]
    is_field = isinstance(conflict.store, ast.Attribute) and conflict.field != ANY_KEY
    if is_field and _is_visible(step, conflict.store, is_store=True):
        return [ast.unparse(conflict.store)]
    return []


def kept_apart(keys: list[str]) -> tuple[str, ...]:
    """Without their lengths, two lists would give the same values after an item has moved from one to the other."""
    lists = [each for each in keys if each.startswith("*") and not each.endswith(_TRAINED)]
    return (*keys, *(f"len({each[1:].split(', *')[0]})" for each in lists[1:]))


def _is_plain(step: Step, node: ast.AST) -> bool:
    """An array that is changed in place is still the same object, so it cannot be a key."""
    owners = step.analysis.heap.values[getattr(node, "value", node)]
    return not any(map(libraries.is_data, owners))


def _items_of(step: Step, read: ast.AST) -> str | None:
    """Return code for all the items of a list or a dict that has no containers or arrays in it."""
    heap = step.analysis.heap
    whole = read if all(map(libraries.is_container, heap.values[read])) else getattr(read, "value", read)
    containers = heap.values[whole]
    items = {item for each in containers for item in heap.get(each, ANY_KEY)}
    is_flat = not any(libraries.is_container(each) or (libraries.is_data(each) and each.node) for each in items)
    kinds = {each.origin for each in containers}
    if not (is_flat and all(map(libraries.is_container, containers)) and _is_visible(step, whole)):
        return None
    if kinds <= libraries.MAPPINGS:
        return f"*{ast.unparse(whole)}, *{ast.unparse(whole)}.values()"
    return None if kinds & libraries.MAPPINGS else f"*{ast.unparse(whole)}"


def _models(step: Step) -> list[ast.AST]:
    """Return the expressions for the models that the step trains or calls, if each that it trains has one."""
    heap = step.analysis.heap
    trained = [each.value for each in step.code.nodes if isinstance(each, ast.Attribute) and each.attr in _TRAINED]
    if not all(_is_visible(step, each) for each in trained):
        return []
    called = [*step.objects, *(call.func for call in step.code.calls)]
    called = [
        each for each in called if heap.values[each] and all(_is_layer(step, value) for value in heap.values[each])
    ]
    return [*trained, *(each for each in called if _is_visible(step, each))]


def _is_layer(step: Step, value: Value) -> bool:
    name = step.analysis.heap.library_base(value) or ("" if value.is_part else value.origin)
    return name.startswith(("keras.Model", "keras.Sequential", "keras.models.", "keras.layers.", "keras.applications."))


def _is_visible(step: Step, path: ast.AST, is_store: bool = False) -> bool:
    """Tell whether an expression such as `config.rate` means the same where the keys are written."""
    root = root_of(path)
    subscripts = [each for each in ast.walk(path) if isinstance(each, ast.Subscript)]
    if not isinstance(root, ast.Name) or not all(isinstance(each.slice, ast.Constant) for each in subscripts):
        return False
    files = step.analysis.files
    scope = files.scope_of[root]
    owner = scope.owner_of(root.id)
    if owner is not None and owner.is_method and owner.parameters[0].arg == root.id:
        own = step.parameters.get(root.id) if root.id == step.receiver else _self_at(step)
        return (own == step.analysis.heap.values[root] and not is_store) or owner in (*step.code.entries, step.scope)
    if step.code.is_local(root):
        is_in_step_itself = owner in step.code.entries if step.code.entries else scope not in step.code.scopes
        return is_in_step_itself and root.id in step.parameters
    if owner is None or root.id in step.parameters or step.scope.owner_of(root.id) is not owner or owner.is_class:
        return False
    bindings = owner.bindings[root.id]
    return not is_store or (len(bindings) == 1 and not owner.file.loops_around(bindings[0]))


def _self_at(step: Step) -> set[Value] | None:
    """Return what `self` is in the method that wraps a model."""
    return step.analysis.heap.values[step.scope.parameters[0]] if step.scope.is_method else None
