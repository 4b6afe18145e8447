"""Judge the Python that makes a job's batches."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence

from tfscope.assumptions.keras_calls import may_hide_limits
from tfscope.assumptions.wording import not_found, of_conflict, of_effects
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import first_origins
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.extent import PYTHON_OPS, Extent
from tfscope.collectors.project.scopes import Scope, argument_of, last_name
from tfscope.collectors.project.state import conflicts
from tfscope.collectors.project.values import Kind, Value
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict, unknown, worst

# What rules out each use of a stage's Python. Running it early keeps the order of its draws.
AHEAD = (Does.STORE, Does.WRITE_FILE, Does.READ_WEIGHTS, Does.READ_PROGRESS)
IN_EVERY_PASS = (*AHEAD, Does.DRAW, Does.DRAW_IN_GRAPH)
IN_ANY_ORDER = (*IN_EVERY_PASS, Does.SHARE)
_SEEDING = ("seed", "set_random_seed", "set_state", "setstate")
_ORDERS = ("shuffle", "permutation", "arange")
_EPOCH_METHODS = ("on_epoch_begin", "on_epoch_end")


def draws_nothing(analysis: Analysis, place: CallPlace) -> Verdict:
    function = analysis.files.function_at(place)
    if function is None or function not in analysis.heap.running:
        return not_found(place)
    effects = effects_of(analysis.extent(functions=[function]))
    return worst(of_effects(analysis.files, effects, (Does.DRAW, Does.DRAW_IN_GRAPH), function.name))


def of_python(analysis: Analysis, place: CallPlace, wrong: Collection[Does]) -> Verdict:
    """Judge the Python of the stage that is made there."""
    call = analysis.files.call_at(place)
    code = python_of(analysis, call) if call else None
    if call is None or code is None:
        return not_found(place)
    if not code.entries:
        reason = f"the Python that the stage at {analysis.files.shown(call)} runs could not be followed"
        return unknown(reason, "Does that Python give the same results whenever it runs?")
    traced = [each for each in effects_of(traced_by(analysis, call)) if each.does is Does.DRAW_IN_GRAPH]
    return worst([*of_effects(analysis.files, traced, wrong, "the stage"), of_code(analysis, code, [call], wrong)])


def of_code(
    analysis: Analysis,
    code: Extent,
    starts: Sequence[ast.AST],
    wrong: Collection[Does],
    ignored: Collection[Scope] = (),
) -> Verdict:
    """Judge what the code does, and what it reads. The stores in the `ignored` functions come at a safe time."""
    files = analysis.files
    subject = code.entries[0].name if code.entries and code.entries[0].name != "<lambda>" else "the stage"
    changes = [each for each in conflicts(code, analysis.after(*starts)) if files.scope_of[each.store] not in ignored]
    of_state = (of_conflict(files, each, subject) for each in changes)
    effects = effects_of(code)
    of_seeds = _reseedings(analysis, code, starts, subject) if any(each.does is Does.DRAW for each in effects) else ()
    return worst([*of_effects(files, effects, wrong, subject), *of_state, *of_seeds])


def _reseedings(analysis: Analysis, code: Extent, starts: Sequence[ast.AST], subject: str) -> Iterator[Verdict]:
    """A stage that runs early draws before a seed that is meant for it, and takes numbers that other code would get."""
    future = analysis.after(*starts)
    own = {_generator_of(each) for _, each in code.library_calls() if libraries.draws_in_python(each)}
    for call in (each for each in analysis.heap.calls() if each in future and each not in code):
        place = analysis.files.shown(call)
        others = {_generator_of(each) for each in analysis.heap.called(call) if libraries.draws_in_python(each)}
        if own & others:
            question = f"May {place} get other random numbers than it does now?"
            yield unknown(f"{subject} draws from the same generator as {place}", question)
        if last_name(call.func) in _SEEDING:
            question = f"May {subject} draw a few batches before {place} sets the seed?"
            yield unknown(f"{subject} draws at random, and {place} sets a seed later", question)


def _generator_of(draw: Value) -> object:
    """Return the call that made the generator, or else the package whose global one it is."""
    return draw.node if libraries.is_generator(draw) else draw.package


def traced_by(analysis: Analysis, call: ast.Call) -> Extent:
    """Return the functions that the call itself runs, as `map` does in order to trace them."""
    heap = analysis.heap
    given = [heap.values[each] for each in (*call.args, *(each.value for each in call.keywords))]
    functions = [scope for value in heap.within(set().union(*given), datasets=False) for scope in heap.entries(value)]
    return analysis.extent(functions=[] if last_name(call.func) == "from_generator" else functions, in_graph=True)


def python_of(analysis: Analysis, call: ast.Call) -> Extent:
    """Return the Python that runs for each element: a generator, or what a traced function gives `tf.py_function`."""
    heap = analysis.heap
    traced = traced_by(analysis, call)
    handing = [each for each in (call, *traced.calls) if last_name(each.func) in (*PYTHON_OPS, "from_generator")]
    given = {value for each in handing for node in (*each.args, *each.keywords) for value in _values(analysis, node)}
    functions = [scope for value in heap.within(given, datasets=False) for scope in heap.entries(value)]
    decorated = {scope for node in (call, *traced.nodes) for scope in heap.callees.get(node, ())}
    functions += [scope for scope in decorated if not scope.decorators.isdisjoint(PYTHON_OPS)]
    returned = {value for scope in functions if not scope.is_generator for value in heap.returned[scope]}
    functions += [scope for value in returned if value.kind is Kind.INSTANCE for scope in heap.entries(value)]
    return analysis.extent(functions=sorted(set(functions), key=lambda each: getattr(each.node, "lineno", 0)))


def _values(analysis: Analysis, node: ast.AST) -> set[Value]:
    return analysis.heap.values[node.value if isinstance(node, ast.keyword) else node]


def of_sequence(analysis: Analysis, getitem: CallPlace, fit: CallPlace | None) -> Verdict:
    """Keras stops its workers before a Sequence's `on_epoch_end`, so what that changes is seen in time."""
    function = analysis.files.function_at(getitem)
    if function is None or function not in analysis.heap.running:
        return not_found(getitem)
    heap = analysis.heap
    receivers = [each for each in heap.values[function.parameters[0]] if each.kind is Kind.INSTANCE]
    hooks = [scope for each in receivers for name, scope in heap.methods(each).items() if name in _EPOCH_METHODS]
    between_epochs = analysis.extent(functions=hooks).scopes
    between_epochs = {each for each in between_epochs if _only_called_from(analysis, each, between_epochs)}
    start = analysis.files.call_at(fit, "fit") if fit else None
    if start and (argument_of(start, None, "steps_per_epoch") or may_hide_limits(analysis, start)):
        # Then the workers go on from one epoch to the next
        between_epochs = set()
    code = analysis.extent(functions=[function])
    verdict = of_code(analysis, code, [start or function.nodes[0]], IN_ANY_ORDER, between_epochs)
    verdict = worst([verdict, *_of_larger_batches(analysis, code, start or function.nodes[0], between_epochs)])
    if start is None or times_made(analysis, getitem) <= 1 or analysis.graph.times_reached(start) <= 1:
        return verdict
    place = analysis.files.shown(start)
    question = f"Is there memory to make several batches at once in every fit at {place}?"
    return worst([verdict, unknown(f"a later fit at {place} may have larger batches", question)])


def _of_larger_batches(analysis: Analysis, code: Extent, start: ast.AST, hooks: Collection[Scope]) -> Iterator[Verdict]:
    """Workers hold a dozen batches at once. Any change between epochs but a new order may make those larger."""
    for conflict in conflicts(code, analysis.after(start)):
        if analysis.files.scope_of[conflict.store] in hooks and not _only_reorders(analysis, conflict.store):
            place = analysis.files.shown(conflict.store)
            question = f"Is there memory for a dozen batches at once, whatever {place} changes?"
            yield unknown(f"{place} changes the batches between epochs, and may make them larger", question)


def _only_reorders(analysis: Analysis, store: ast.AST) -> bool:
    statement = analysis.files.file_of(store).statement_of(store)
    value = getattr(statement, "value", None)
    parts = getattr(value, "elts", [value])
    indices = (origin for each in parts for origin in first_origins(analysis.heap, getattr(each, "slice", each)))
    return all(isinstance(each, ast.Call) and last_name(each.func) in _ORDERS for each in indices)


def times_made(analysis: Analysis, method: CallPlace) -> float:
    """Return how many objects the job can make that have the method."""
    function = analysis.files.function_at(method)
    receivers = analysis.heap.values[function.parameters[0]] if function and function.parameters else ()
    return sum(analysis.graph.times_reached(maker) for each in receivers for maker in analysis.graph.makers(each))


def _only_called_from(analysis: Analysis, function: Scope, scopes: set[Scope]) -> bool:
    callers = (analysis.files.scope_of[each] for each in analysis.graph.callers[function])
    return all(each in scopes or analysis.graph.only_constructs(each) for each in callers)


def of_unseen_datasets(analysis: Analysis, call: ast.Call, seen: Collection[CallPlace]) -> Verdict:
    """Judge a cache after a call that will also make datasets that were not seen. `seen` are the stages that were."""
    return worst(_unseen_stages(analysis, call, seen))


def _unseen_stages(analysis: Analysis, call: ast.Call, seen: Collection[CallPlace]) -> Iterator[Verdict]:
    heap = analysis.heap
    files = analysis.files
    known = {files.call_at(each) for each in seen}
    question = f"Does every dataset that {files.shown(call)} makes give the same elements in each pass?"
    for value in heap.within(heap.values[call]):
        stage = value.node
        if value.kind is Kind.UNKNOWN:
            yield unknown(f"the datasets that reach {files.shown(call)} could not be followed", question)
        if not value.name.startswith(libraries.DATASET) or not isinstance(stage, ast.Call):
            continue
        is_tf_data = all(each.name.startswith("tensorflow.data.") for each in heap.called(stage))
        draws = any(each.does is Does.DRAW_IN_GRAPH for each in effects_of(traced_by(analysis, stage)))
        is_plain_source = last_name(stage.func) in ("from_tensor_slices", "range")
        if draws or not is_tf_data or not (stage in known or is_plain_source):
            yield unknown(f"{files.shown(call)} also makes a dataset that was not seen", question)
