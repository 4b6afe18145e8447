"""Judge what a graph would do otherwise than eager code only later, for other inputs."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from tfscope.assumptions import handlers
from tfscope.assumptions.trace_keys import Step
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import first_origins
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import dotted, last_name
from tfscope.collectors.project.values import GIVEN
from tfscope.recording.verdicts import Verdict, unknown

# A handler of one of these catches whatever a step raises, eagerly or as a graph.
_ANY_ERROR = ("builtins.Exception", "builtins.BaseException")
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


def of_mixed_types(step: Step) -> Iterator[Verdict]:
    """An eager op converts an array to the type of the tensor beside it. As an argument it keeps its own type."""
    heap = step.analysis.heap
    for node in step.code.nodes:
        name = getattr(node, "id", "")
        is_argument = isinstance(node, ast.Name) and name in step.parameters and step.code.is_local(node)
        is_argument = is_argument and name not in step.converted and step.parameters[name] != {GIVEN}
        if is_argument and _has_several_sources(heap, node) and (meets_tensor(heap, node) or _is_number(heap, node)):
            place = step.code.files.shown(node)
            reason = f"{step.subject} is given {name} from several sources, and {place} needs one type in a graph"
            yield unknown(reason, f"Does {name} have the same dtype in every step?")


def _has_several_sources(heap: Heap, argument: ast.AST) -> bool:
    """Rows that were picked from an array have its type. A Python number becomes a float32, and numpy's a float64."""
    arrays = [each for each in heap.values[argument] if libraries.is_data(each) and each != GIVEN]
    for each in arrays:  # which grows
        arrays += heap.held.get(each.node, set()).difference(arrays) if isinstance(each.node, ast.Subscript) else ()
    sources = [each.node for each in arrays if each != GIVEN and not isinstance(each.node, ast.Subscript)]
    operands = (node for each in sources if isinstance(each, ast.BinOp) for node in ast.walk(each))
    if any(isinstance(each, ast.Name) and _becomes_numpys_number(heap, each) for each in operands):
        return True
    return len(sources) + _is_number(heap, argument) > 1 and not all(map(_is_float32, sources))


def _becomes_numpys_number(heap: Heap, name: ast.Name) -> bool:
    """A float32 array stays one beside a number of Python's, and becomes a float64 beside one of numpy's."""
    return _is_number(heap, name) and any(libraries.is_data(each) and each != GIVEN for each in heap.values[name])


def _is_number(heap: Heap, argument: ast.AST) -> bool:
    """Python's own number stays one in a graph, and can be an index. One of numpy's becomes a tensor."""
    constant = (each.value for each in first_origins(heap, argument) if isinstance(each, ast.Constant))
    return any(isinstance(each, int | float) for each in constant)


def _is_float32(maker: ast.AST | None) -> bool:
    given = (*maker.args, *(each.value for each in maker.keywords)) if isinstance(maker, ast.Call) else ()
    return any(last_name(each) == "float32" or getattr(each, "value", None) == "float32" for each in given)


def meets_tensor(heap: Heap, operand: ast.AST) -> bool:
    user = heap.files.parent(operand)
    while isinstance(user, ast.List | ast.Tuple | ast.keyword | ast.Subscript):
        user = heap.files.parent(user)
    if isinstance(user, ast.Call):
        return any(_OF_TWO_TENSORS.fullmatch(each.name) for each in heap.called(user))
    return isinstance(user, ast.BinOp | ast.Compare | ast.AugAssign)
