"""Judge what a graph would do otherwise than eager code only later, for other inputs or in another branch."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from tfscope.assumptions import handlers
from tfscope.assumptions.trace_keys import Step
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import constants, first_origins
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import dotted, last_name
from tfscope.collectors.project.values import GIVEN, PLAIN
from tfscope.recording.verdicts import Verdict, unknown

# A handler of one of these catches whatever a step raises, eagerly or as a graph.
_ANY_ERROR = ("builtins.Exception", "builtins.BaseException")
# In a graph, the shape of what these give is not known.
_UNKNOWN_SHAPE = re.compile(r"(tensorflow|keras\.ops)\.(boolean_mask|unique\w*|nonzero|dynamic_partition|Variable)")
_NEEDS_VALUES = re.compile(r"builtins\.(max|min|sum|sorted|bool|round|any|all|list|tuple|str)")
_OF_TWO_TENSORS = re.compile(
    r"tensorflow\.(\w+\.)?(matmul|add|subtract|multiply|divide|m(ax|in)imum|where|concat|stack|tensordot|einsum|pow"
    r"|squared_difference|\w*cross_entropy\w*|(not_)?equal)"
)


def of_caught_errors(analysis: Analysis, starts: Sequence[ast.AST]) -> Iterator[Verdict]:
    """Eager ops raise InvalidArgumentError for a batch of the wrong shape, where tracing raises ValueError."""
    for handler, errors in handlers.around_step(analysis, starts):
        if errors and not any(each.name in _ANY_ERROR for each in errors):
            place = analysis.files.shown(handler)
            reason = f"{place} catches errors of the step, and a graph may raise them as another kind"
            yield unknown(reason, f"Does the job do without {place} catching a bad batch?")


def of_losses_read_outside(step: Step) -> Iterator[Verdict]:
    """The losses that a layer adds in a graph's run are not there for eager code to read."""
    heap = step.analysis.heap
    for node in (node for scope in heap.running for node in scope.nodes if isinstance(node, ast.Attribute)):
        is_of_model = node.attr == "losses" and any(map(heap.is_keras, heap.values[node.value]))
        if (
            is_of_model
            and node not in step.code
            and node in step.future
            and (step.objects or not _is_in_a_step(step.analysis, node))
        ):
            place = step.code.files.shown(node)
            reason = f"{place} reads {dotted(node)}, which a graph does not leave behind"
            yield unknown(reason, f"Does {place} read only losses of weights, or of a call that stays eager?")


def _is_in_a_step(analysis: Analysis, node: ast.AST) -> bool:
    """Another function that takes gradients calls the model itself."""
    scope = analysis.files.scope_of[node]
    return scope.is_function and any(last_name(each) == "GradientTape" for each in scope.nodes)


def of_static_shapes(code: Extent, is_run_again: bool) -> Iterator[Verdict]:
    """Keras forgets a dimension once it has had two sizes. `x.shape[0]` is then None, which equals no number."""
    for node in code.nodes:
        if _is_dimension(code.heap, node) and code.files.scope_of[node].name not in libraries.CONSTRUCTORS:
            is_tested = isinstance(code.files.parent(node), ast.Compare | ast.BoolOp | ast.If | ast.IfExp)
            if is_tested or is_run_again:
                place = code.files.shown(node)
                reason = f"the step reads {dotted(node)} ({place}), which a graph no longer knows once it has varied"
                yield unknown(reason, f"Does the size that {place} reads stay the same in every batch?")


def _is_dimension(heap: Heap, node: ast.AST) -> bool:
    """The last dimension is left out, since a layer's weights fix it."""
    match node:
        case ast.Subscript(ast.Attribute(tensor, "shape"), index):
            return GIVEN in heap.values[tensor] and not isinstance(index, ast.UnaryOp)
        case ast.Attribute(tensor, "shape"):
            return GIVEN in heap.values[tensor] and isinstance(heap.files.parent(node), ast.Assign)
    return False


def of_untraced_branches(step: Step, keys: Collection[str]) -> Iterator[Verdict]:
    """A trial traces only the branches that Python takes at first."""
    code, heap = step.code, step.analysis.heap
    chosen = [each for each in code.nodes if isinstance(each, ast.If | ast.IfExp) and _may_turn(step, each.test, keys)]
    tests = {part for each in chosen for part in ast.walk(each.test)}
    inside = [part for each in chosen for part in ast.walk(each) if part not in tests and part not in chosen]
    for node in (*inside, *(node for scope in code.graph.called_from(inside) for node in scope.nodes)):
        if node in code and _may_not_trace(heap, node):
            yield _untraced(code, node, step.subject)


def untried(code: Extent, has_later_models: bool) -> set[ast.AST]:
    """Return what a trial may not have run. It has the first model's training step, in its first branches."""
    if has_later_models:
        return set(code.nodes)
    branches = [each for each in code.nodes if isinstance(each, ast.If | ast.IfExp)]
    nodes = [part for each in branches for part in ast.walk(each) if part is not each]
    nodes += [node for each in code.scopes if each.name in ("test_step", "predict_step") for node in each.nodes]
    return {*nodes, *(node for scope in code.graph.called_from(nodes) for node in scope.nodes)}


def of_untried_keras_code(code: Extent, has_later_models: bool) -> Iterator[Verdict]:
    nodes = untried(code, has_later_models)
    for node in code.nodes:
        if (
            node in nodes
            and code.files.scope_of[node].name not in libraries.CONSTRUCTORS
            and _may_not_trace(code.heap, node)
        ):
            yield _untraced(code, node, "the step")


def _untraced(code: Extent, node: ast.AST, subject: str) -> Verdict:
    place = code.files.shown(node)
    reason = f"{subject} may come to {place} only later, and that may not work in a graph"
    return unknown(reason, f"Does the code at {place} work inside a tf.function?")


def _is_decided_by_python(test: ast.expr) -> bool:
    """Keras passes `training` as a truth value, and whether something is None is known as it is traced."""
    match test:
        case ast.BoolOp(_, parts):
            return all(map(_is_decided_by_python, parts))
        case ast.UnaryOp(ast.Not(), inner):
            return _is_decided_by_python(inner)
        case ast.Compare(_, [ast.Is() | ast.IsNot()]):
            return True
    return last_name(test).endswith(("training", "variables", "weights"))


def _may_turn(step: Step, test: ast.expr, keys: Collection[str]) -> bool:
    heap = step.analysis.heap
    names = [each for each in ast.walk(test) if isinstance(each, ast.Name) and each.id in step.parameters]
    varies = any(len(constants(heap, each) or "??") > 1 and heap.values[each] == {PLAIN} for each in names)
    return GIVEN not in heap.values[test] and (bool(keys) or varies)


def _may_not_trace(heap: Heap, node: ast.AST) -> bool:
    match node:
        case ast.If(test) | ast.While(test) | ast.Assert(test) | ast.For(_, test) | ast.comprehension(_, test):
            return GIVEN in heap.values[test] and not _is_decided_by_python(test)
        case ast.Subscript(whole, index):
            return GIVEN in heap.values[whole] and GIVEN in heap.values[index]
        case ast.Call(_, given):
            names = [each.name for each in heap.called(node)]
            has_tensor = any(GIVEN in heap.values[each] for each in given)
            return any(_UNKNOWN_SHAPE.fullmatch(n) or (has_tensor and _NEEDS_VALUES.fullmatch(n)) for n in names)
    return False


def of_mixed_types(step: Step) -> Iterator[Verdict]:
    """An eager op converts an array to the type of the tensor beside it. As an argument it keeps its own type."""
    heap = step.analysis.heap
    for node in step.code.nodes:
        name = getattr(node, "id", "")
        is_argument = isinstance(node, ast.Name) and name in step.parameters and step.code.is_local(node)
        if is_argument and _has_several_sources(heap, node) and (_meets_tensor(heap, node) or _is_number(heap, node)):
            place = step.code.files.shown(node)
            reason = f"{step.subject} is given {name} from several sources, and {place} needs one type in a graph"
            yield unknown(reason, f"Does {name} have the same dtype in every step?")


def _has_several_sources(heap: Heap, argument: ast.AST) -> bool:
    """Rows that were picked from an array have its type. A Python number becomes a float32, and numpy's a float64."""
    arrays = [each for each in heap.values[argument] if libraries.is_data(each) and each != GIVEN]
    for each in arrays:  # which grows
        arrays += heap.held.get(each.node, set()).difference(arrays) if isinstance(each.node, ast.Subscript) else ()
    sources = [each.node for each in arrays if each != GIVEN and not isinstance(each.node, ast.Subscript)]
    return len(sources) + _is_number(heap, argument) > 1 and not all(map(_is_float32, sources))


def _is_number(heap: Heap, argument: ast.AST) -> bool:
    """Python's own number stays one in a graph, and can be an index. One of numpy's becomes a tensor."""
    constant = (each.value for each in first_origins(heap, argument) if isinstance(each, ast.Constant))
    return any(isinstance(each, int | float) for each in constant)


def _is_float32(maker: ast.AST | None) -> bool:
    given = (*maker.args, *(each.value for each in maker.keywords)) if isinstance(maker, ast.Call) else ()
    return any(last_name(each) == "float32" or getattr(each, "value", None) == "float32" for each in given)


def _meets_tensor(heap: Heap, operand: ast.AST) -> bool:
    user = heap.files.parent(operand)
    while isinstance(user, ast.List | ast.Tuple | ast.keyword | ast.Subscript):
        user = heap.files.parent(user)
    if isinstance(user, ast.Call):
        return any(_OF_TWO_TENSORS.fullmatch(each.name) for each in heap.called(user))
    return isinstance(user, ast.BinOp | ast.Compare | ast.AugAssign)
