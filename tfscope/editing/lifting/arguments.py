"""Decide what is worked out before the call of a lifted step, and how each argument becomes a tensor."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto

from tfscope.analyzers.facts.survey import SeenValue
from tfscope.assumptions import sizes
from tfscope.assumptions.graphs import NOT_IN_GRAPH, changes_in_each_step
from tfscope.assumptions.later_traces import meets_tensor
from tfscope.assumptions.trace_keys import Step
from tfscope.collectors.project import libraries
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.scopes import COMPREHENSIONS, PRIVATE_MARK, dotted, last_name
from tfscope.collectors.project.state import conflicts
from tfscope.collectors.project.values import GIVEN, PLAIN, UNKNOWN
from tfscope.editing.lifting.statements import CONVERSIONS, Statement, may_hide_model, runs_ops

# A value that was new in this share of the steps would be traced again and again.
OFTEN = 0.25
# What stands inside one of these may run more than once, or not at all.
_CONDITIONAL = (ast.If, ast.For, ast.While, ast.Try, ast.IfExp, ast.BoolOp, ast.Lambda, ast.Match, *COMPREHENSIONS)
_CAN_BE_PASSED = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute, ast.ListComp)
_GIVES_INTEGERS = ("range", "argmax", "argmin", "shape", "size")


class Conversion(Enum):
    NONE = auto()
    TENSOR = auto()
    """It becomes a tensor of its own type, so that a new value needs no new trace."""
    FLOAT = auto()
    """It is cast, as an eager op casts an array to the type of the tensor beside it."""


class Arguments:
    def __init__(self, step: Step, seen: Sequence[SeenValue]) -> None:
        self._step = step
        self._heap = step.analysis.heap
        self._seen = {each.name: each for each in seen}
        self._stores: dict[ast.AST, list[ast.AST]] = {}
        """What later changes each thing that the step reads."""
        for conflict in conflicts(step.code, step.future):
            self._stores.setdefault(conflict.read, []).append(conflict.store)
        for store in (each for each in self._heap.stores if each.node in step.code):
            for read in (each for each in step.analysis.graph.readers(store.field) if each in step.code):
                self._stores.setdefault(read, []).append(store.node)

    def worked_out_first(self, statement: Statement, in_graph: Collection[str]) -> list[ast.expr]:
        """Return the largest expressions that need Python, and need none of the variables that are `in_graph`."""

        def search(node: ast.AST, is_certain: bool) -> Iterator[ast.expr]:
            is_attribute = isinstance(node, ast.Attribute) and "(" not in dotted(node)
            may_be_passed = isinstance(node, _CAN_BE_PASSED) and (is_certain or is_attribute) and self._is_value(node)
            if may_be_passed and self._is_on_host(node, in_graph) and self._needs_python(node, statement):
                assert isinstance(node, ast.expr)
                yield node
                return
            for child in ast.iter_child_nodes(node):
                if child in self._step.code:
                    yield from search(child, is_certain and not isinstance(node, _CONDITIONAL))

        return list(search(statement.node, is_certain=True))

    def _is_value(self, node: ast.AST) -> bool:
        """A method, a target and a whole statement are not. Nor is a size, which a graph has to know."""
        parent = self._heap.files.parent(node)
        if getattr(parent, "func", None) is node or isinstance(parent, ast.Expr):
            return False
        is_size = any(last_name(each) in ("shape", "len") for each in ast.walk(node))
        is_plain = is_size and (
            self._heap.values[node] == {PLAIN} or last_name(getattr(node, "value", node)) == "shape"
        )
        return isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and not is_plain and last_name(node) != "shape"

    def _is_on_host(self, expression: ast.AST, in_graph: Collection[str]) -> bool:
        """Tell whether no gradient can flow through it, and it has no op that a graph would run faster."""
        code = self._step.analysis.extent([expression])
        if any(runs_ops(function) and function.last != "numpy" for _, function in code.library_calls()):
            return False
        if may_hide_model(code):
            return False
        own = list(ast.walk(expression))
        if any(isinstance(each, ast.Lambda | ast.NamedExpr) or getattr(each, "id", "") in in_graph for each in own):
            return False
        return not self.may_read_weights(code)

    def may_read_weights(self, code: Extent) -> bool:
        return any(map(self._may_be_weights, _whole_names(code.nodes)))

    def _may_be_weights(self, node: ast.AST) -> bool:
        if seen := self._seen.get(dotted(node)):
            return seen.kind in ("variables", "keras_variables")
        values = self._heap.with_items(self._heap.values[node])
        if any(self._heap.is_keras(each) or each.origin == "tensorflow.Variable" for each in values):
            return True
        if isinstance(node, ast.Name):
            return UNKNOWN in values and isinstance(node.ctx, ast.Load)
        return node not in self._stores and not values.isdisjoint({GIVEN, UNKNOWN})

    def _needs_python(self, expression: ast.AST, statement: Statement) -> bool:
        code = self._step.analysis.extent([expression])
        if any(each.does in NOT_IN_GRAPH and each.node in code for each in statement.effects):
            return True
        return any(map(self._is_new_data, _whole_names(list(ast.walk(expression)))))

    def _is_new_data(self, node: ast.AST) -> bool:
        """Tell whether it is something that a graph would have to be passed, and not a tensor that already is."""
        if isinstance(node, ast.Name) and node.id not in self._step.parameters:
            return False
        if isinstance(node, ast.Attribute):
            root = node.value
            if node not in self._stores:
                return isinstance(root, ast.Name | ast.Attribute) and self._is_new_data(root)
        kind = self.kind_of(node)
        if kind == "number":
            is_flag = getattr(self._seen.get(dotted(node)), "dtype", "") == "bool" and isinstance(node, ast.Name)
            return is_flag or self._is_new_number(node)
        return kind in ("array", "list") or (kind == "tensor" and isinstance(node, ast.Attribute))

    def kind_of(self, node: ast.AST) -> str:
        """A name that the step assigns again was seen only with its later value."""
        values = self._heap.values[node]
        seen = self._seen.get(dotted(node)) if isinstance(node, ast.Name | ast.Attribute) else None
        if seen and not (seen.kind == "tensor" and values and GIVEN not in values and UNKNOWN not in values):
            return seen.kind
        if values == {PLAIN}:
            return "number"
        if values and all(libraries.is_data(each) for each in values):
            return "tensor" if GIVEN in values else "array"
        return "list" if seen and all(map(libraries.is_container, values)) else "other"

    def _is_new_number(self, node: ast.AST) -> bool:
        seen = self._seen.get(dotted(node))
        if seen and seen.dtype == "bool":
            return False
        if seen and (seen.changed or (seen.dtype == "float" and sizes.changes(self._step.analysis, node))):
            return True
        stores = self._stores.get(node, [])
        if isinstance(node, ast.Name) and PRIVATE_MARK not in node.id:
            stores = self._heap.files.file_of(node).reaching(node)
        return any(changes_in_each_step(self._step, each) for each in stores)

    def conversion_of(self, uses: Sequence[ast.expr]) -> Conversion | None:
        """Return None if it cannot be a tensor, and each of its values would need a trace."""
        first = uses[0]
        if isinstance(first, ast.Call) and any(each.name in CONVERSIONS for each in self._heap.called(first)):
            return Conversion.NONE
        kind = self.kind_of(first)
        is_named = isinstance(first, ast.Name | ast.Attribute)
        seen = self._seen.get(dotted(first)) if is_named else None
        ends = [end for use in uses for end in self._final_uses(use, set())]
        meeting = [each for each in ends if meets_tensor(self._heap, each) and not self._meets_integers(each)]
        is_float = seen is not None and seen.dtype.startswith("float")
        may_cast = bool(meeting) and (is_float or len(meeting) == len(ends))
        if is_named and kind == "array":
            return Conversion.FLOAT if seen and seen.dtype != "float32" and may_cast else Conversion.NONE
        if kind == "tensor" or (is_named and kind != "list" and not (kind == "number" and self._is_new_number(first))):
            return Conversion.NONE
        if kind == "list" and any(map(self._may_join_lists, ends)):
            return None
        if not all(map(self._may_be_tensor, ends)):
            is_seldom_new = seen and kind == "number" and seen.changed < OFTEN and isinstance(first, ast.Name)
            return Conversion.NONE if kind == "array" or is_seldom_new else None
        if may_cast:
            return Conversion.FLOAT
        return Conversion.NONE if kind == "array" and not self._may_come_from_list(first) else Conversion.TENSOR

    def _may_come_from_list(self, expression: ast.expr) -> bool:
        """An item or a slice of a list is no array, though the analysis may take it for one."""
        names = [each for each in ast.walk(expression) if isinstance(each, ast.Name)]
        return not isinstance(expression, ast.Call) and any(self.kind_of(each) == "list" for each in names)

    def needs_traces(self, use: ast.expr) -> bool:
        """Tell whether it is a number that takes new values, each of which needs a trace unless it is converted."""
        return self.kind_of(use) == "number" and self._is_new_number(use)

    def _final_uses(self, use: ast.AST, followed: set[ast.AST]) -> Iterator[ast.AST]:
        """Follow an argument into the project's own functions."""
        parameters = [each for each, given in self._heap.arguments.items() if use in given and each in self._step.code]
        if not parameters:
            yield use
        for parameter in (each for each in parameters if each not in followed):
            followed.add(parameter)
            scope = self._heap.files.scope_of[parameter]
            for node in scope.nodes:
                is_load = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
                if is_load and parameter in scope.file.reaching(node):  # type: ignore[arg-type]
                    yield from self._final_uses(node, followed)

    def _meets_integers(self, use: ast.AST) -> bool:
        operation = self._heap.files.parent(use)
        while isinstance(operation, ast.List | ast.Tuple | ast.keyword):
            operation = self._heap.files.parent(operation)
        is_index = isinstance(operation, ast.Subscript) and operation.value is not use
        return is_index or any(last_name(each) in _GIVES_INTEGERS for each in ast.walk(operation))

    def _may_be_tensor(self, use: ast.AST) -> bool:
        """Tell whether the code there takes a tensor as well as a number or a list."""
        user = self._heap.files.parent(use)
        while isinstance(user, ast.List | ast.Tuple | ast.keyword):
            user = self._heap.files.parent(user)
        if isinstance(user, ast.Call):
            called = self._heap.called(user)
            return bool(called) and all(runs_ops(each) or each.name in CONVERSIONS[1:] for each in called)
        return isinstance(user, ast.BinOp | ast.UnaryOp | ast.AugAssign) or (
            isinstance(user, ast.Subscript) and user.value is not use and GIVEN in self._heap.values[user.value]
        )

    def _may_join_lists(self, use: ast.AST) -> bool:
        """`+` and `*` make a list longer unless an array is beside it, where they would do arithmetic on a tensor."""
        match self._heap.files.parent(use):
            case ast.BinOp(left, ast.Add() | ast.Mult(), right) | ast.AugAssign(left, ast.Add() | ast.Mult(), right):
                other = right if left is use else left
                return self.kind_of(other) not in ("tensor", "array") and not self._is_arithmetic(other)
        return False

    def _is_arithmetic(self, node: ast.AST) -> bool:
        values = self._heap.values[node]
        return GIVEN in values and not any(map(libraries.is_container, values))

    def varies_in_shape(self, expression: ast.AST) -> bool:
        seen = (self._seen.get(dotted(each)) for each in _whole_names(list(ast.walk(expression))))
        return any(each and each.changed and each.kind != "number" for each in seen)


def _whole_names(nodes: Sequence[ast.AST]) -> list[ast.AST]:
    """Return each name with all the attributes after it, and for a method the object that it is called on."""
    methods = {each.func for each in nodes if isinstance(each, ast.Call)}
    inner = {each.value for each in nodes if isinstance(each, ast.Attribute) and each not in methods}
    inner |= {each.value for each in methods if isinstance(each, ast.Attribute) and last_name(each.value) == "self"}
    return [each for each in nodes if isinstance(each, ast.Name | ast.Attribute) and each not in {*inner, *methods}]


def float_type_of(seen: Sequence[SeenValue], *kinds: str) -> str:
    """Return the type in which a model computes, going by the values of these kinds."""
    return "float64" if any(each.kind in kinds and each.dtype == "float64" for each in seen) else "float32"
