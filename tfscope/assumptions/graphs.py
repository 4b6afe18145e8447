"""Judge whether eager code would do the same in a tf.function, and find the values on which to key its traces."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfscope.assumptions.wording import of_conflict, of_effects
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import origins
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.extent import LAYER_METHODS, Extent, library_entries
from tfscope.collectors.project.order import Future
from tfscope.collectors.project.scopes import Scope, dotted, root_of
from tfscope.collectors.project.state import Conflict, conflicts
from tfscope.collectors.project.values import ANY_KEY, PLAIN, UNKNOWN, Kind, Value
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

# In a graph these would happen once, while it is traced, or not at all.
NOT_IN_GRAPH = (Does.DRAW, Does.STORE, Does.OUTPUT, Does.READ_FILE, Does.LEAVE_GRAPH)
_TRAINED = ("trainable_variables", "trainable_weights")


@dataclass(frozen=True)
class Compiled:
    verdict: Verdict
    keys: tuple[str, ...] = ()
    """The items of a list that changes whenever the trace would be out of date, as code."""


@dataclass
class _Step:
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


def of_function(analysis: Analysis, function: Scope) -> Compiled:
    """Judge a function that is to be decorated."""
    assert function.parent is not None
    heap = analysis.heap
    code = analysis.extent(functions=[function], in_graph=True)
    given = [each for each in function.nodes if isinstance(each, ast.arg)]
    receiver = function.parameters[0].arg if function.is_method else None
    parameters = {each.arg: heap.values[each] for each in given if len(function.bindings[each.arg]) == 1}
    step = _Step(analysis, code, function.nodes[:1], "the step", function.parent, parameters, receiver)
    arguments = [argument for each in given for argument in heap.arguments[each]]
    return _judged(step, arguments)


def of_statements(analysis: Analysis, statements: Sequence[ast.AST], inputs: Collection[str]) -> Compiled:
    """Judge statements that are to be moved to a function of their own, which is passed the `inputs`."""
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    own = {*inputs, *(each.id for each in names if isinstance(each.ctx, ast.Store))}
    code = analysis.extent(statements, in_graph=True, own_names=own)
    read = [each for each in names if each.id in inputs and isinstance(each.ctx, ast.Load)]
    parameters = {each.id: analysis.heap.values[each] for each in reversed(read)}
    scope = analysis.files.file_of(statements[0]).top
    receiver = "self" if "self" in inputs else None
    return _judged(_Step(analysis, code, statements[:1], "the step", scope, parameters, receiver), read)


def of_model_call(analysis: Analysis, call: ast.Call) -> Compiled:
    """Judge a model that is to be wrapped where it is assigned."""
    heap = analysis.heap
    models = heap.values[call.func]
    assigned = origins(heap, call.func)
    if len(assigned) != 1 or assigned[0] is None:
        return Compiled(
            unsafe(f"{dotted(call.func)} is assigned in several places, and a wrapper would keep the first")
        )
    functions = {*library_entries(analysis.graph, models, LAYER_METHODS), *heap.watched.get(call, ())}
    code = analysis.extent(functions=functions, in_graph=True)
    scope = analysis.files.scope_of[assigned[0]]
    step = _Step(analysis, code, [call], "the model", scope, objects={call.func: models})
    compiled = _judged(step, [])
    if UNKNOWN in models and call not in heap.watched:
        doubt = unknown(
            f"{dotted(call.func)} could not be followed", "Does the model read no Python state that changes?"
        )
        return Compiled(worst([compiled.verdict, doubt]), compiled.keys)
    return compiled


def _judged(step: _Step, arguments: Sequence[ast.expr]) -> Compiled:
    files = step.analysis.files
    verdicts = list(of_effects(files, effects_of(step.code), NOT_IN_GRAPH, step.subject))
    keys = list(_passed_objects(step))
    for conflict in conflicts(step.code, step.future, step.objects, passed=True):
        found = _keys_for(step, conflict)
        if not found:
            verdicts.append(of_conflict(files, conflict, step.subject))
        elif _changes_in_each_step(step, conflict.store):
            verdicts.append(_traced_each_time(step, conflict.read, conflict.store))
        keys += found
    for argument in arguments:
        is_number = isinstance(argument, ast.Name) and step.analysis.heap.values[argument] == {PLAIN}
        for binding in (
            files.file_of(argument).reaching(argument) if isinstance(argument, ast.Name) and is_number else ()
        ):
            if _changes_in_each_step(step, binding):
                verdicts.append(_traced_each_time(step, argument, binding))
    if keys and step.receiver:
        keys.insert(0, step.receiver)
    return Compiled(worst(verdicts), tuple(dict.fromkeys(keys)))


def _traced_each_time(step: _Step, read: ast.AST, store: ast.AST) -> Verdict:
    place = step.analysis.files.shown(store)
    return unsafe(
        f"{step.subject} reads {dotted(read)}, which {place} changes in each step, and each value needs a trace"
    )


def _passed_objects(step: _Step) -> Iterator[str]:
    """A tf.function may make variables only in its first trace, so another model or optimizer needs another one."""
    heap = step.analysis.heap
    for name, values in step.parameters.items():
        objects = [each for each in values if each.kind is Kind.INSTANCE or (heap.is_keras(each) and not each.is_part)]
        makers = {maker for each in objects for maker in step.analysis.graph.makers(each)}
        is_own_self = name == step.receiver and bool(step.code.entries)
        if (not is_own_self and (len(makers) > 1 or any(each in step.future for each in makers))) or (
            values == {PLAIN} and _chooses_between_updates(step, name)
        ):
            yield name


def _chooses_between_updates(step: _Step, name: str) -> bool:
    """Tell whether a parameter decides on a branch that may use a layer or an optimizer for the first time."""
    heap = step.analysis.heap
    for branch in (each for each in step.code.nodes if isinstance(each, ast.If | ast.IfExp)):
        if any(getattr(each, "id", None) == name for each in ast.walk(branch.test)):
            calls = (each for each in ast.walk(branch) if isinstance(each, ast.Call))
            if any(heap.is_keras(value) for call in calls for value in heap.values[call.func]):
                return True
    return False


def _changes_in_each_step(step: _Step, store: ast.AST) -> bool:
    statement = step.analysis.files.file_of(store).statement_of(store)
    has_few_values = isinstance(statement, ast.Assign) and _has_few_values(statement.value)
    return not has_few_values and not isinstance(store, ast.arg) and _runs_in_each_step(step, store)


def _runs_in_each_step(step: _Step, node: ast.AST) -> bool:
    """Code under a test for equality, such as `step % 1000 == 0`, runs seldom."""
    pending = [node]
    for place in pending:  # which grows
        scope = step.analysis.files.scope_of[place]
        branches = (each for each in scope.file.ancestors(place) if isinstance(each, ast.If))
        comparisons = (part for each in branches for part in ast.walk(each.test) if isinstance(part, ast.Compare))
        if place not in step.each_step or any(isinstance(each.ops[0], ast.Eq | ast.In) for each in comparisons):
            continue
        if scope not in step.each_step.scopes or scope in step.analysis.heap.deferred:
            return True
        pending += [each for each in step.analysis.graph.callers[scope] if each not in pending]
    return False


def _has_few_values(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _has_few_values(value.body) and _has_few_values(value.orelse)
    return isinstance(value, ast.Constant | ast.Compare)


def _keys_for(step: _Step, conflict: Conflict) -> list[str]:
    """Return code for values that change when the store runs, or nothing if there is no such code."""
    if conflict.field == "trainable":
        return [f"*{ast.unparse(each)}.trainable_variables" for each in _models(step)]
    read = conflict.read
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


def _is_plain(step: _Step, node: ast.AST) -> bool:
    """An array that is changed in place is still the same object, so it cannot be a key."""
    owners = step.analysis.heap.values[getattr(node, "value", node)]
    return not any(map(libraries.is_data, owners))


def _items_of(step: _Step, read: ast.AST) -> str | None:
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


def _models(step: _Step) -> list[ast.AST]:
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


def _is_layer(step: _Step, value: Value) -> bool:
    name = step.analysis.heap.library_base(value) or ("" if value.is_part else value.origin)
    return name.startswith(("keras.Model", "keras.Sequential", "keras.models.", "keras.layers.", "keras.applications."))


def _is_visible(step: _Step, path: ast.AST, is_store: bool = False) -> bool:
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
        return root.id in step.parameters and (
            owner in step.code.entries or (not step.code.entries and scope not in step.code.scopes)
        )
    if owner is None or root.id in step.parameters or step.scope.owner_of(root.id) is not owner or owner.is_class:
        return False
    bindings = owner.bindings[root.id]
    return not is_store or (len(bindings) == 1 and not owner.file.loops_around(bindings[0]))


def _self_at(step: _Step) -> set[Value] | None:
    """Return what `self` is in the method that wraps a model."""
    return step.analysis.heap.values[step.scope.parameters[0]] if step.scope.is_method else None
