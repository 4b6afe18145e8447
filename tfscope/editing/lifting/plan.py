"""Plan the function that some statements are to become, and judge it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tfscope.analyzers.facts.survey import SeenValue
from tfscope.assumptions import graphs
from tfscope.assumptions.graphs import Compiled
from tfscope.assumptions.wording import of_effects
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import PRIVATE_MARK, bound_name, dotted, last_name, root_of
from tfscope.collectors.project.values import GIVEN, Value
from tfscope.editing.lifting.arguments import Arguments, Conversion
from tfscope.editing.lifting.moves import Moves
from tfscope.editing.lifting.statements import Statement, runs_ops, statements_of, tapes_in
from tfscope.recording.verdicts import Verdict, unsafe, worst

_LEAVES_EARLY = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)
_PAIRS_ITEMS = ("zip", "enumerate", "reversed")


@dataclass(frozen=True)
class Parameter:
    name: str
    uses: tuple[ast.expr, ...]
    """The places that read it. Unless they are its name, the first is worked out at the call."""
    conversion: Conversion


@dataclass(frozen=True)
class Plan:
    step: Sequence[ast.stmt]
    compiled: Compiled
    ahead: Sequence[ast.stmt] = ()
    behind: Sequence[ast.stmt] = ()
    parameters: Sequence[Parameter] = ()
    outputs: Sequence[str] = ()
    shapes_vary: bool = False
    """Whether its arguments were seen in several shapes."""
    detached: Sequence[ast.Call] = ()
    """The calls of `numpy` that only keep a gradient from flowing."""
    before: ast.stmt | None = None
    """The loop before which the function is defined, if it has to see the variables of the function that it is in."""

    @property
    def rewrites_nothing(self) -> bool:
        is_plain = all(
            each.conversion is Conversion.NONE and isinstance(each.uses[0], ast.Name) for each in self.parameters
        )
        return is_plain and not self.detached


def plan_for(
    analysis: Analysis, step: Sequence[ast.stmt], seen: Sequence[SeenValue], rewritten: Collection[ast.AST] = ()
) -> Plan:
    """`rewritten` are nodes to which the caller gives a form that a graph can run."""
    nodes = [each for statement in step for each in ast.walk(statement)]
    if any(each not in analysis.files.scope_of for each in step) or _leaves_early(analysis, step):
        return Plan(step, Compiled(unsafe("the step can leave its loop or its function early")))
    unpassable = {each.name for each in seen if each.kind == "keras_variables"}
    variables = _variables_of(analysis, step[0])
    loops = [each for each in analysis.files.file_of(step[0]).loops_around(step[0]) if isinstance(each, ast.stmt)]
    is_in_function = analysis.files.scope_of[step[0]].is_function
    needs_closure = is_in_function and not unpassable.isdisjoint(_inputs(analysis, step, variables, ()))
    if loops and (needs_closure or not is_in_function):
        variables = {name for each in ast.walk(loops[-1]) if (name := bound_name(each))}
    assigned = {name for name in map(bound_name, nodes) if name}
    arguments = Arguments(graphs.step_of(analysis, step, _inputs(analysis, step, variables, ())), seen)
    statements = statements_of(analysis, step, variables | assigned)
    tapes = tapes_in(step)
    detached = [each for each in nodes if isinstance(each, ast.Call) and _only_detaches(analysis, each)]
    rewritten = {*rewritten, *detached}
    moves = Moves(statements, arguments, tapes, _watched(nodes, tapes), rewritten)
    kept = moves.kept
    passed = [expression for each in kept for expression in moves.first[each]]
    outside = [*(each.node for each in (*moves.ahead, *moves.behind)), *passed]
    left_out = {each for node in outside for each in ast.walk(node)}
    inputs = _inputs(analysis, step, variables, left_out)
    taken = {each.id for each in nodes if isinstance(each, ast.Name) and each not in left_out}
    found = [*inputs.items(), *_named(passed, statements, taken)]
    conversions = {name: arguments.conversion_of(uses) for name, uses in found}
    parameters = [Parameter(name, tuple(uses), conversions[name] or Conversion.NONE) for name, uses in found]
    converted = [each.name for each in parameters if each.conversion is not Conversion.NONE]
    lifted = replace(graphs.step_of(analysis, step, dict(found), left_out, converted), rewritten=rewritten)
    outputs = _outputs(analysis, nodes, left_out, inputs)

    def verdicts() -> Iterator[Verdict]:
        for statement in moves.stuck:
            effects = [each for each in statement.effects if each.node in lifted.code and each.node not in rewritten]
            yield from of_effects(analysis.files, effects, graphs.NOT_IN_GRAPH, "the step")
            yield unsafe(f"the step needs numpy between its ops ({analysis.files.shown(statement.node)})")
        for name, uses in found:
            if conversions[name] is None:
                place = analysis.files.shown(uses[0])
                yield unsafe(f"the step uses {dotted(uses[0])} in Python ({place}), and each value needs a trace")
        for name in unpassable.intersection(inputs):
            yield unsafe(f"{name} holds Keras's variables, which a tf.function would make tensors of")
        yield from _of_variables_by_name(analysis, step[0])
        yield from _of_loops(lifted, parameters, arguments)
        yield from _of_outputs(analysis, outputs, [each for each in step if each not in left_out], left_out, inputs)

    compiled = Compiled(worst(verdicts()))
    if not compiled.verdict.is_unsafe:
        compiled = graphs.of_lifted(lifted)
    if any(each.conversion is Conversion.NONE and arguments.needs_traces(each.uses[0]) for each in parameters):
        compiled = replace(compiled, may_vary=True, needs_sizes=True)  # which limits the traces
    return Plan(
        step,
        compiled,
        [each.node for each in moves.ahead],
        [each.node for each in moves.behind],
        parameters,
        sorted(outputs),
        any(arguments.varies_in_shape(each.uses[0]) for each in parameters),
        [each for each in detached if each not in left_out],
        loops[-1] if loops and needs_closure else None,
    )


def _leaves_early(analysis: Analysis, step: Sequence[ast.stmt]) -> bool:
    own = set(analysis.extent(step).nodes) & {each for node in step for each in ast.walk(node)}
    return any(isinstance(each, _LEAVES_EARLY) for each in own)


def _variables_of(analysis: Analysis, statement: ast.stmt) -> set[str]:
    """Return the variables of the functions round a statement."""
    scope = analysis.files.scope_of[statement]
    names: set[str] = set()
    while scope.parent is not None:
        names.update(scope.bindings if scope.is_function else ())
        scope = scope.parent
    return names


def _inputs(
    analysis: Analysis, step: Sequence[ast.stmt], variables: Collection[str], left_out: Collection[ast.AST]
) -> dict[str, list[ast.expr]]:
    """Return the variables that may be read before the step assigns them, in order, each with those reads."""
    file = analysis.files.file_of(step[0])
    found: dict[str, list[ast.expr]] = {}

    def visit(node: ast.AST, assigned: set[str]) -> None:
        if node in left_out:
            return
        if isinstance(node, ast.Name):
            is_read = not isinstance(node.ctx, ast.Store) or isinstance(file.parents[node], ast.AugAssign)
            is_outer = file.scope_of[node].owner_of(node.id) not in inner_scopes
            if is_read and is_outer and node.id in variables and node.id not in assigned:
                found.setdefault(node.id, []).append(node)
            if isinstance(node.ctx, ast.Store):
                assigned.add(node.id)
        elif isinstance(node, ast.If):
            visit(node.test, assigned)
            branches = [set(assigned), set(assigned)]
            for block, own in zip((node.body, node.orelse), branches, strict=True):
                for each in block:
                    visit(each, own)
            assigned |= branches[0] & branches[1]
        else:
            children = list(ast.iter_child_nodes(node))
            for child in children[::-1] if isinstance(node, ast.Assign | ast.AugAssign) else children:
                visit(child, assigned)

    inner_scopes = {file.scopes.get(each) for node in step for each in ast.walk(node)} - {None}
    assigned: set[str] = set()
    for statement in step:
        visit(statement, assigned)
    return {name: uses for name, uses in found.items() if PRIVATE_MARK not in name}


def _watched(nodes: Iterable[ast.AST], tapes: Collection[str]) -> set[str]:
    """Return the variables that a tape is told to watch."""
    calls = (each for each in nodes if isinstance(each, ast.Call) and last_name(each.func) == "watch")
    given = (each for call in calls if last_name(root_of(call.func)) in tapes for each in ast.walk(call))
    return {each.id for each in given if isinstance(each, ast.Name)} - {"self"}


def _only_detaches(analysis: Analysis, node: ast.Call) -> bool:
    """Tell whether it is a `.numpy()` whose array goes, through arithmetic at most, straight back to TensorFlow."""
    if not (last_name(node.func) == "numpy" and isinstance(node.func, ast.Attribute)):
        return False
    heap = analysis.heap
    value: ast.AST = node
    while isinstance(user := analysis.files.parent(value), ast.BinOp):
        if GIVEN in heap.values[user.left if user.right is value else user.right]:
            return True
        value = user
    if not isinstance(user, ast.Call):
        return False
    return last_name(user.func) == "assign" or any(
        each.package == "tensorflow" and runs_ops(each) for each in heap.called(user)
    )


def _named(
    passed: Sequence[ast.expr], statements: Sequence[Statement], taken: set[str]
) -> Iterator[tuple[str, list[ast.expr]]]:
    """Give each expression a parameter's name. Those that read the same and do nothing else share one."""
    acting = {effect.node for each in statements for effect in each.effects}
    alike: dict[object, list[ast.expr]] = {}
    for each in passed:
        has_call = any(node in acting or isinstance(node, ast.Call) for node in ast.walk(each))
        alike.setdefault(each if has_call else ast.dump(each), []).append(each)
    for uses in alike.values():
        stem = _stem_of(uses[0], statements[0])
        names = (stem, f"{stem}_value", *(f"{stem}_{number}" for number in range(2, len(taken) + 4)))
        name = next(each for each in names if each not in taken)
        taken.add(name)
        yield name, uses


def _stem_of(expression: ast.expr, statement: Statement) -> str:
    heap = statement.code.heap
    if isinstance(expression, ast.Call) and any(map(libraries.draws_in_python, heap.called(expression))):
        return "drawn"
    named = [each for each in ast.walk(expression) if isinstance(each, ast.Name | ast.Attribute)]
    named.sort(key=lambda each: (each.lineno, each.col_offset, -(each.end_col_offset or 0)))
    methods = {each.func for each in ast.walk(expression) if isinstance(each, ast.Call)}
    data = [each for each in named if each not in methods and last_name(each) != "self"]
    data = [each for each in data if not any(value.name and not value.origin for value in heap.values[each])]
    stem = last_name(data[-1 if isinstance(expression, ast.BinOp) else 0]).strip("_") if data else ""
    stem = stem.partition(PRIVATE_MARK)[0] or "value"
    return f"{stem}_term" if isinstance(expression, ast.BinOp | ast.UnaryOp) else stem


def _outputs(
    analysis: Analysis, nodes: Sequence[ast.AST], left_out: Collection[ast.AST], inputs: dict[str, list[ast.expr]]
) -> dict[str, ast.AST]:
    """Return the variables whose value from the graph can be read outside it or in its next call."""
    file = analysis.files.file_of(nodes[0])
    scope = file.scope_of[nodes[0]]
    inside = {each for each in nodes if each not in left_out}
    bindings = {each for each in inside if file.scope_of.get(each) is scope and bound_name(each)}
    carried = {use for uses in inputs.values() for use in uses}
    found: dict[str, ast.AST] = {}
    for node in file.scope_of:
        if isinstance(node, ast.Name) and (node not in inside or node in carried) and PRIVATE_MARK not in node.id:
            is_read = not isinstance(node.ctx, ast.Store) or isinstance(file.parents[node], ast.AugAssign)
            for binding in bindings.intersection(file.reaching(node)) if is_read else ():
                found[node.id] = binding
    return found


def _of_outputs(
    analysis: Analysis,
    outputs: dict[str, ast.AST],
    kept: Sequence[ast.stmt],
    left_out: Collection[ast.AST],
    inputs: Collection[str],
) -> Iterator[Verdict]:
    heap = analysis.heap
    always = _always_assigned(kept, left_out)
    for name, binding in outputs.items():
        values = heap.with_items(heap.values[binding])
        is_object = GIVEN not in values and any(_is_frameworks_object(analysis, each) for each in values)
        is_variables = _lists_variables(getattr(analysis.files.parent(binding), "value", binding))
        if is_object or is_variables or not isinstance(binding, ast.Name):
            yield unsafe(f"other code uses {name} ({analysis.files.shown(binding)}), which a graph cannot return")
        if name not in always and name not in inputs:
            yield unsafe(f"the step assigns {name} only in some of its branches, and other code reads it")


def _of_variables_by_name(analysis: Analysis, statement: ast.stmt) -> Iterator[Verdict]:
    scope = analysis.files.scope_of[statement]
    for call in (each for each in scope.file.scope_of if isinstance(each, ast.Call) and not each.args):
        name = getattr(call.func, "id", "")
        is_here = analysis.files.scope_of[call] is scope
        if (is_here and name in ("locals", "vars")) or (name == "globals" and not scope.is_function):
            yield unsafe(f"{analysis.files.shown(call)} may read any of the step's variables")


def _lists_variables(value: ast.AST) -> bool:
    if isinstance(value, ast.BinOp):
        return _lists_variables(value.left)
    return isinstance(value, ast.Attribute) and value.attr.endswith(("variables", "weights"))


def _is_frameworks_object(analysis: Analysis, value: Value) -> bool:
    """Such as a tape, a distribution or a model's variables. What one of their methods gives is taken for a tensor."""
    is_made_by_class = value.package.startswith("tensorflow") and value.origin.rpartition(".")[2][:1].isupper()
    return is_made_by_class or analysis.heap.is_keras(value)


def _always_assigned(statements: Sequence[ast.stmt], left_out: Collection[ast.AST]) -> set[str]:
    """A `for` is taken to go round at least once."""
    names: set[str] = set()
    for statement in (each for each in statements if each not in left_out):
        if isinstance(statement, ast.If):
            names |= _always_assigned(statement.body, left_out) & _always_assigned(statement.orelse, left_out)
        elif isinstance(statement, ast.With | ast.For):
            heads = statement.items if isinstance(statement, ast.With) else [statement.target]
            names |= _always_assigned(statement.body, left_out)
            names |= {bound_name(each) or "" for head in heads for each in ast.walk(head)}
        else:
            names |= {bound_name(each) or "" for each in ast.walk(statement)}
    return names


def _of_loops(step: graphs.Step, parameters: Sequence[Parameter], arguments: Arguments) -> Iterator[Verdict]:
    """A graph cannot go through the rows of a tensor as Python does, and would unroll a loop for each length."""
    heap = step.analysis.heap
    data = [each for each in parameters if arguments.kind_of(each.uses[0]) in ("array", "list", "tensor")]
    uses = {use: each for each in data for use in each.uses}
    arrays = {value for use in uses for value in heap.values[use] if value != GIVEN and value.origin}
    for loop in (each for each in step.code.nodes if isinstance(each, ast.For | ast.comprehension)):
        for items in _iterated(loop.iter):
            is_counted = isinstance(items, ast.Call) and last_name(items.func) == "range"
            sizes = [each for each in ast.walk(items) if is_counted and each in uses]
            if items in uses or arrays & heap.values[items] or any(map(arguments.varies_in_shape, sizes)):
                yield unsafe(f"the step loops over its data in Python ({step.analysis.files.shown(items)})")


def _iterated(items: ast.expr) -> Iterator[ast.expr]:
    if isinstance(items, ast.Call) and last_name(items.func) in _PAIRS_ITEMS:
        for each in items.args:
            yield from _iterated(each)
    else:
        yield items
