"""Judge whether eager code would do the same in a tf.function, and find the values on which to key its traces."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfscope.assumptions import boundaries, later_traces, sizes, untried
from tfscope.assumptions.files import open_files_stay
from tfscope.assumptions.trace_keys import Step, kept_apart, keys_for
from tfscope.assumptions.wording import of_conflict, of_effects
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import origins
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.extent import LAYER_METHODS, Extent, library_entries
from tfscope.collectors.project.order import Future
from tfscope.collectors.project.scopes import Scope, dotted, root_of
from tfscope.collectors.project.state import conflicts
from tfscope.collectors.project.values import GIVEN, PLAIN, UNKNOWN, Kind, Value
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

# In a graph these would happen once, while it is traced, or not at all.
NOT_IN_GRAPH = (
    Does.DRAW,
    Does.STORE,
    Does.OUTPUT,
    Does.WRITE_FILE,
    Does.READ_FILE,
    Does.READ_PROGRESS,
    Does.LEAVE_GRAPH,
)
_GLOBAL_SETTINGS = re.compile(
    r"keras\.(backend|config)\.set_(epsilon|floatx|learning_phase|image_data_format)|keras\..*\.get_custom_objects"
)
_SEEDING = ("tensorflow.random.set_seed", "keras.utils.set_random_seed", "tensorflow.random.set_global_generator")


@dataclass(frozen=True)
class Compiled:
    verdict: Verdict
    keys: tuple[str, ...] = ()
    """The items of a list that changes whenever the trace would be out of date, as code."""
    is_assigned_once: bool = False
    """For a model, whether its name has the same one throughout."""
    may_vary: bool = False
    """Whether its arguments may come in ever new shapes."""
    needs_sizes: bool = False
    """Whether its Python reads the size of a dimension, which a graph for any shape would not know."""
    owner: str | None = None
    """The name of `self` in a method. Each object needs graphs of its own, since it has its own variables."""


def of_function(analysis: Analysis, function: Scope) -> Compiled:
    """Judge a function that is to be decorated."""
    assert function.parent is not None
    heap = analysis.heap
    code = analysis.extent(functions=[function], in_graph=True)
    given = [each for each in function.nodes if isinstance(each, ast.arg)]
    receiver = function.parameters[0].arg if function.is_method else None
    parameters = {each.arg: heap.values[each] for each in given if len(function.bindings[each.arg]) == 1}
    arguments = [argument for each in given for argument in heap.arguments[each]]
    return _judged(
        Step(analysis, code, function.nodes[:1], "the step", function.parent, parameters, receiver, {}, arguments)
    )


def step_of(
    analysis: Analysis,
    statements: Sequence[ast.AST],
    inputs: Mapping[str, Sequence[ast.expr]],
    left_out: Collection[ast.AST] = (),
    converted: Collection[str] = (),
) -> Step:
    """Describe statements that are to be a function of their own, without the nodes that are `left_out`.

    `inputs` are its parameters, each with the expressions that it stands for.
    """
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    own = {*inputs, *(each.id for each in names if isinstance(each.ctx, ast.Store) and each not in left_out)}
    code = analysis.extent(statements, in_graph=True, own_names=own, left_out=left_out)
    parameters = {name: analysis.heap.values[uses[0]] for name, uses in inputs.items()}
    scope = analysis.files.file_of(statements[0]).top
    receiver = "self" if "self" in inputs else None
    arguments = [use for name, uses in inputs.items() for use in uses if name not in converted]
    return Step(analysis, code, statements[:1], "the step", scope, parameters, receiver, {}, arguments, converted)


def of_lifted(step: Step) -> Compiled:
    compiled = _judged(step)
    scope = step.analysis.files.scope_of[step.starts[0]]
    names = [each for each in step.code.nodes if isinstance(each, ast.Name) and step.code.files.scope_of[each] is scope]
    return replace(compiled, verdict=worst([compiled.verdict, *_reads_from_outside(step.code, names)]))


def _reads_from_outside(code: Extent, names: Sequence[ast.Name]) -> Iterator[Verdict]:
    """A function that the statements call would no longer see the variables that they assign."""
    scope_of = code.files.scope_of
    assigned = {(scope_of[each].owner_of(each.id), each.id) for each in names if isinstance(each.ctx, ast.Store)}
    for node in code.nodes:
        if isinstance(node, ast.Name) and node not in names and (scope_of[node].owner_of(node.id), node.id) in assigned:
            yield unsafe(f"{code.files.shown(node)} reads {node.id}, which would become the step's own variable")


def of_model_call(analysis: Analysis, call: ast.Call) -> Compiled:
    """Judge a model that is to be wrapped. Its keys are for the place where it is assigned."""
    heap = analysis.heap
    models = heap.values[call.func]
    assigned, *others = origins(heap, call.func)
    functions = {*library_entries(analysis.graph, models, LAYER_METHODS), *heap.watched.get(call, ())}
    code = analysis.extent(functions=functions, in_graph=True)
    scope = analysis.files.scope_of[assigned or call]
    compiled = _judged(Step(analysis, code, [call], "the model", scope, objects={call.func: models}))
    verdicts = [compiled.verdict, *boundaries.of_outputs_left_out(analysis, call)]
    if UNKNOWN in models and call not in heap.watched:
        question = "Does the model read no Python state that changes?"
        verdicts.append(unknown(f"{dotted(call.func)} could not be followed", question))
    may_vary = sizes.first_varying(analysis, call.args) is not None
    is_assigned_once = assigned is not None and not others
    return replace(compiled, verdict=worst(verdicts), is_assigned_once=is_assigned_once, may_vary=may_vary)


def of_update(analysis: Analysis, call: ast.Call) -> Verdict:
    """Judge a call of `apply_gradients` that is to have a graph for each optimizer and set of variables."""
    optimizer = getattr(call.func, "value", call.func)
    keywords = (each for other in analysis.heap.calls() for each in other.keywords)
    constraints = [each.value for each in keywords if (each.arg or "").endswith("constraint")]  # which it applies
    objects: dict[ast.AST, set[Value]] = {each: analysis.heap.values[each] for each in (optimizer, *constraints)}
    functions = library_entries(analysis.graph, set().union(*objects.values()), libraries.STEP_METHODS)
    code = analysis.extent(functions=set(functions), in_graph=True)
    verdicts = list(of_effects(analysis.files, effects_of(code), NOT_IN_GRAPH, "the optimizer"))
    changes = conflicts(code, analysis.after(call), objects)
    verdicts += [of_conflict(analysis.files, each, "the update") for each in changes if each.field != "trainable"]
    for store in (each for each in analysis.heap.stores if each.field == "constraint"):
        if store.node in analysis.after(call):
            verdicts.append(unsafe(f"{analysis.files.shown(store.node)} changes a constraint later"))
    if any(each.kind is Kind.METHOD for each in analysis.heap.values[call.func]):
        verdicts.append(unsafe(f"{analysis.files.shown(call)} may call the project's own apply_gradients"))
    return worst(verdicts)


def _judged(step: Step) -> Compiled:
    arguments = step.arguments
    files = step.analysis.files
    effects = [each for each in effects_of(step.code) if each.node not in step.rewritten]
    verdicts = list(of_effects(files, effects, NOT_IN_GRAPH, step.subject))
    keys = list(_passed_objects(step))
    verdicts += _of_new_objects(step, keys)
    given = [step.analysis.heap.values[each] for each in arguments]
    passed = set().union(*step.parameters.values(), *given)
    verdicts += [*_numpy_on_arguments(step, passed), *changes_to_tensorflow(step.code, step.future, step.subject)]
    verdicts.append(open_files_stay(step.analysis, step.code, step.starts))
    for conflict in conflicts(step.code, step.future, step.objects, passed):
        found = keys_for(step, conflict)
        if not found:
            verdicts.append(of_conflict(files, conflict, step.subject))
        elif changes_in_each_step(step, conflict.store):
            verdicts.append(_traced_each_time(step, conflict.read, conflict.store))
        keys += found
    for number in (each for each in arguments if step.analysis.heap.values[each] == {PLAIN}):
        bindings = files.file_of(number).reaching(number) if isinstance(number, ast.Name) else []
        verdicts += [_traced_each_time(step, number, each) for each in bindings if changes_in_each_step(step, each)]
    verdicts += [*later_traces.of_caught_errors(step.analysis, step.starts), *later_traces.of_losses_read_outside(step)]
    verdicts += [*untried.of_graph(step.code, step.subject, is_all=bool(keys)), *later_traces.of_mixed_types(step)]
    verdicts += boundaries.of_masks(step)
    if keys and step.receiver:
        keys.insert(0, step.receiver)
    may_vary = sizes.first_varying(step.analysis, arguments) is not None
    return Compiled(
        worst(verdicts),
        kept_apart(list(dict.fromkeys(keys))),
        may_vary=may_vary,
        needs_sizes=any(later_traces.of_static_shapes(step.code, is_run_again=True)) or _counts_rows(step),
        owner=step.receiver,
    )


def _counts_rows(step: Step) -> bool:
    """Tell whether it calls `len` on an array or a tensor, or unpacks one along a dimension."""
    heap = step.analysis.heap
    calls = [call for call, function in step.code.library_calls() if function.last in ("len", "unstack", "get_shape")]
    sized = (getattr(call.func, "value", None) if not call.args else call.args[0] for call in calls)
    shapes = (each.value for each in step.code.nodes if isinstance(each, ast.Attribute) and each.attr == "shape")
    arrays = [
        each for each in shapes if GIVEN not in heap.values[each] and step.code.files.scope_of[each].name != "build"
    ]
    return any(libraries.is_data(value) for each in (*sized, *arrays) if each for value in heap.values[each])


def _numpy_on_arguments(step: Step, passed: set[Value]) -> Iterator[Verdict]:
    """An array that is passed in becomes a tensor. A trial shows that only for the branches that it takes."""
    heap = step.analysis.heap
    arrays = {each for each in passed if libraries.is_data(each) and each != GIVEN}
    for call, function in step.code.library_calls():
        takes_arrays = libraries.needs_arrays(function) or (libraries.has_settings(function) and not function.origin)
        used = [*call.args, *(each.value for each in call.keywords)] if takes_arrays else []
        if libraries.is_data(function) and isinstance(call.func, ast.Attribute):
            used = [call.func.value]
        own = [each for each in used if isinstance(root := root_of(each), ast.Name) and step.code.is_local(root)]
        if function.last != "get_shape" and any(not arrays.isdisjoint(heap.values[each]) for each in own):
            place = step.analysis.files.shown(call)
            yield unsafe(f"{step.subject} calls {dotted(call.func)} on an array that would become a tensor ({place})")


def changes_to_tensorflow(code: Extent, future: Future, subject: str) -> Iterator[Verdict]:
    """A graph keeps the global settings and the seed that it was traced with."""
    draws = any(function.name.startswith("tensorflow.random") for _, function in code.library_calls())
    for call in code.heap.calls():
        names = [each.name for each in code.heap.called(call)] if call in future else []
        if any(_GLOBAL_SETTINGS.fullmatch(name) or (draws and name in _SEEDING) for name in names):
            place = code.files.shown(call)
            question = f"Does {subject} do without what {place} sets?"
            yield unknown(f"{place} calls {dotted(call.func)} later, which a graph would not notice", question)


def _traced_each_time(step: Step, read: ast.AST, store: ast.AST) -> Verdict:
    place = step.analysis.files.shown(store)
    return unsafe(
        f"{step.subject} reads {dotted(read)}, which {place} changes in each step, and each value needs a trace"
    )


def _passed_objects(step: Step) -> Iterator[str]:
    """A tf.function may make variables only in its first trace, so another model or optimizer needs another one."""
    heap = step.analysis.heap
    for name, values in step.parameters.items():
        objects = [each for each in values if each.kind is Kind.INSTANCE or (heap.is_keras(each) and not each.is_part)]
        makers = {maker for each in objects for maker in step.analysis.graph.makers(each)}
        is_own_self = name == step.receiver and bool(step.code.entries)
        is_one_of_several = not is_own_self and (len(makers) > 1 or any(each in step.future for each in makers))
        if is_one_of_several or (values == {PLAIN} and _chooses_between_updates(step, name)):
            yield name


def _of_new_objects(step: Step, names: Sequence[str]) -> Iterator[Verdict]:
    for name in names:
        made = [step.analysis.graph.makers(value) for value in step.parameters[name]]
        for maker in (each for makers in made for each in makers if _runs_in_each_step(step, each)):
            place = step.analysis.files.shown(maker)
            yield unsafe(f"{step.subject} is given a new {name} in each step ({place}), and each needs a trace")


def _chooses_between_updates(step: Step, name: str) -> bool:
    """Tell whether a parameter decides on a branch that may use a layer or an optimizer for the first time."""
    heap = step.analysis.heap
    for branch in (each for each in step.code.nodes if isinstance(each, ast.If | ast.IfExp)):
        if any(getattr(each, "id", None) == name for each in ast.walk(branch.test)):
            calls = (each for each in ast.walk(branch) if isinstance(each, ast.Call))
            if any(heap.is_keras(value) for call in calls for value in heap.values[call.func]):
                return True
    return False


def changes_in_each_step(step: Step, store: ast.AST) -> bool:
    statement = step.analysis.files.file_of(store).statement_of(store)
    has_few_values = isinstance(statement, ast.Assign) and _has_few_values(statement.value)
    return not has_few_values and not isinstance(store, ast.arg) and _runs_in_each_step(step, store)


def _runs_in_each_step(step: Step, node: ast.AST) -> bool:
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
