"""Lead from each op to the part of the step, the layer and the user's line that made it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfscope.analyzers.graph.dataflow import Dataflow, built_name
from tfscope.analyzers.trace.op_types import pass_of
from tfscope.recording.model_notes import BuiltLayer
from tfscope.recording.notes import Graph, GraphNode, OpStack
from tfscope.report.findings import Where
from tfscope.report.machine import Op
from tfscope.report.training import StepPart

# A table is worth telling apart from this many elements.
LARGE_TABLE = 100_000
# A line that makes each of its ops this many times is in a loop that tracing unrolled.
MIN_REPEATS = 16
_GRADIENT = re.compile(r"(?:^|(?<=/))(?:gradient_tape|gradients(?:_\d+)?)/")
_UPDATE = re.compile(r"(Resource)?(Sparse)?Apply|Assign|(Resource)?Scatter(Add|Sub|Update)")
# These take a whole table, but work only on the rows in use.
_BY_ROWS = re.compile(r"Gather|Scatter|SparseApply|ReadVariableOp")
_RESHAPING = frozenset({"Reshape", "Transpose", "Cast", "Identity", "ExpandDims", "Squeeze"})
MAX_RESHAPES = 8
_LOOP = re.compile(r"(Stateless)?While|ReduceDataset")


@dataclass(frozen=True)
class Origin:
    """A gradient's is that of the op which it is the gradient of, but for its part."""

    part: StepPart = "other"
    frames: tuple[Where, ...] = ()
    """The user's, innermost first."""
    layer: BuiltLayer | None = None
    through: str | None = None
    """As in OpStack."""
    dtype: str | None = None
    loop: Where | None = None
    """The line that made the loop in the graph which it is part of."""
    table: int | None = None
    """The elements of a lookup table, if it reads or writes as many."""
    looks_up: int | None = None
    """The elements of the table in which it looks rows up."""
    one_hot: bool = False
    """Whether it makes or reads a one-hot tensor."""
    unapplied: bool = False
    """Whether it is part of a gradient that no weight is updated with."""
    outer: bool = False
    """Whether its line broadcasts two sets of vectors into a vector for every pair."""

    @property
    def where(self) -> Where:
        """A layer that none of the user's `call` methods runs is named by the line that made it."""
        if self.layer and self.layer.file and not any(frame.function == "call" for frame in self.frames):
            return Where(self.layer.file, self.layer.line, self.layer.function)
        return self.frames[0] if self.frames else Where()


@dataclass(frozen=True)
class Unrolled:
    """A line that put the same ops into a graph many times."""

    frames: tuple[Where, ...]
    repeats: int
    share: float
    """Of the graph's forward ops."""
    graph_ops: int
    through: str | None = None


def _by_name(layers: Sequence[BuiltLayer]) -> dict[str, BuiltLayer]:
    """Every LSTM calls its cell `lstm_cell`. Where several lines made one, the layer around it is named instead."""
    places = {(layer.name, layer.file, layer.line) for layer in layers}
    counts = Counter(name for name, _, _ in places)
    return {layer.name: layer for layer in layers if counts[layer.name] == 1 or not layer.kind.endswith("Cell")}


def origins_of(ops: Iterable[Op], graphs: Sequence[Graph], layers: Sequence[BuiltLayer]) -> dict[str, Origin]:
    """By `name:type`, as blame names an op. A fusion goes by the first of its members that the graphs know."""
    readers = [_Reader(graph, _by_name(layers)) for graph in graphs]
    found = {}
    for op in ops:
        label = f"{op.name}:{op.type}"
        names = [built_name(member.partition(":")[0]) for member in op.members or (op.name,)]
        known = [reader.origin(name) for name in names for reader in readers if name in reader.flow.nodes]
        known = known or [origin for reader in readers if (origin := reader.nearest(names[0]))]
        if known:  # a GAN's two steps have ops of one name, and the one that no weight needs is never run
            found[label] = min(known, key=lambda each: each.unapplied)
        elif "/" in names[0]:
            layer = readers[0].layer(names[0], may_guess=False) if readers else None  # as of a later model
            found[label] = Origin(pass_of((op.members or (label,))[0]), layer=layer)
    return found


def unrolled_in(graph: Graph) -> Iterator[Unrolled]:
    nodes = [node for body in (graph.nodes, *graph.functions.values()) for node in body]
    by_stack: dict[OpStack, Counter[str]] = defaultdict(Counter)
    for node in nodes:
        if (stack := _stack(graph, node)).part == "forward" and stack.frames:
            by_stack[stack][node.type] += 1
    forward = sum(types.total() for types in by_stack.values())
    for stack, types in by_stack.items():
        if (repeats := min(types.values())) >= MIN_REPEATS:
            yield Unrolled(_frames(stack), repeats, types.total() / forward, len(nodes), stack.through)


def _stack(graph: Graph, node: GraphNode) -> OpStack:
    if node.stack is not None and 0 <= node.stack < len(graph.stacks):
        return graph.stacks[node.stack]
    return OpStack(((node.file, node.line or 0, ""),) if node.file else (), pass_of(f"{node.name}:{node.type}"))


def _frames(stack: OpStack) -> tuple[Where, ...]:
    return tuple(Where(file, line, function or None) for file, line, function in stack.frames)


class _Reader:
    def __init__(self, graph: Graph, layers: dict[str, BuiltLayer]) -> None:
        self._graph, self._layers, self.flow = graph, layers, Dataflow(graph)

    def origin(self, name: str) -> Origin:
        node = self.flow.nodes[name]
        stack = _stack(self._graph, node)
        inputs = [self.flow.nodes[each] for each in self.flow.inputs_of(name) if each in self.flow.nodes]
        sizes = [each.size for each in (node, *inputs) if each.size]
        own = Origin(
            stack.part,
            _frames(stack),
            self.layer(name),
            stack.through,
            node.dtype,
            table=None if _BY_ROWS.search(node.type) else next(filter(self._tables.__contains__, sizes), None),
            looks_up=node.table,
            one_hot=any(map(self._is_one_hot, (node, *inputs))),
            unapplied=stack.part == "backward" and bool(self._applied) and name not in self._applied,
        )
        source = self._differentiated(name) if stack.part == "backward" else None
        if source is not None:
            made = _stack(self._graph, self.flow.nodes[source])
            own = replace(own, frames=_frames(made), through=own.through or made.through)
        own = replace(own, outer=own.frames[:1] in self._outer_lines)
        loop = next((each for each in _prefixes(source or name) if each in self._loops), None)
        if loop is None:
            return own
        made = _stack(self._graph, self.flow.nodes[loop])
        return replace(own, loop=(*_frames(made), Where())[0], through=made.through or own.through)

    def nearest(self, name: str) -> Origin | None:
        """For an op that TensorFlow's rewrites added: that of the loop which it steers, or of its scope."""
        loop = next(
            (each for each in _prefixes(name) if _LOOP.match(getattr(self.flow.nodes.get(each), "type", ""))), None
        )
        sibling = loop or next((self._scopes[each] for each in _prefixes(name) if each in self._scopes), None)
        if sibling is None or not (loop or self.layer(name) or pass_of(name) != "forward"):
            return None
        return replace(self.origin(sibling), table=None, looks_up=None, one_hot=False, unapplied=False)

    def _differentiated(self, name: str) -> str | None:
        """A gradient's scope holds the name, or the scope, of its forward op."""
        found = _GRADIENT.search(name)
        if found is None:
            return None
        outer, rest = name[: found.start()], re.sub(r"_grad(?=/|$)", "", name[found.end() :])
        for each in _prefixes(rest):
            source = outer + each if outer + each in self.flow.nodes else self._scopes.get(outer + each)
            if source and _stack(self._graph, self.flow.nodes[source]).part != "backward":
                return source
        return None

    def _is_one_hot(self, node: GraphNode | None) -> bool:
        for _ in range(MAX_RESHAPES):
            if node is None or node.type not in _RESHAPING:
                break
            node = self.flow.nodes.get(next(iter(self.flow.inputs_of(node.name)), ""))
        return node is not None and node.type == "OneHot"

    def layer(self, name: str, may_guess: bool = True) -> BuiltLayer | None:
        scopes = name.split("/")[:-1]
        # Some releases of Keras 3 number every scope, so that `dense` is `dense_1`, and `dense_1` is `dense_1_2`.
        names = [re.sub(r"_\d+$", "", scope) for scope in scopes] if self._numbered else scopes
        if may_guess and not set(names) & self._layers.keys():
            names = [re.sub(r"_\d+$", "", scope) for scope in scopes]
        layers = [self._layers[each] for each in names if each in self._layers]
        # `tf.nn.dropout` opens a scope `dropout` inside each Dropout layer, and that is also the first layer's name.
        is_own_scope = len(layers) > 1 and layers[-1].kind == layers[-2].kind and not layers[-1].name[-1].isdigit()
        return layers[-1 - is_own_scope] if layers else None

    @cached_property
    def _numbered(self) -> bool:
        scopes = {scope for name in self.flow.nodes for scope in name.split("/")[:-1]}
        stripped = {re.sub(r"_\d+$", "", scope) for scope in scopes if re.search(r"_\d+$", scope)}
        return len(stripped & self._layers.keys()) > len(scopes & self._layers.keys())

    @cached_property
    def _scopes(self) -> dict[str, str]:
        """An op of each scope."""
        made = [name for name, node in self.flow.nodes.items() if node.stack is not None or node.file]
        return {name.rpartition("/")[0]: name for name in made if "/" in name}

    @cached_property
    def _outer_lines(self) -> set[tuple[Where, ...]]:
        stacks = [_stack(self._graph, node) for node in self.flow.nodes.values() if node.outer]
        return {_frames(stack)[:1] for stack in stacks if stack.frames and stack.part == "forward"}

    @cached_property
    def _tables(self) -> set[int]:
        return {node.table for node in self.flow.nodes.values() if node.table and node.table >= LARGE_TABLE}

    @cached_property
    def _updates(self) -> list[str]:
        nodes = self.flow.nodes.items()
        return [
            name for name, node in nodes if _UPDATE.match(node.type) and _stack(self._graph, node).part != "metrics"
        ]

    @cached_property
    def _loops(self) -> set[str]:
        """But for one around the whole step."""
        stepping = {each for name in self._updates for each in _prefixes(name)}
        return {name for name, node in self.flow.nodes.items() if _LOOP.match(node.type)} - stepping

    @cached_property
    def _applied(self) -> set[str]:
        """Empty unless the graph itself updates weights with a gradient."""
        found, pending = set(self._updates), list(self._updates)
        while pending:
            fresh = set(self.flow.inputs_of(pending.pop())) - found
            found |= fresh
            pending += fresh
        nodes = self.flow.nodes
        return found if any(_stack(self._graph, nodes[n]).part == "backward" for n in found if n in nodes) else set()


def _prefixes(name: str) -> Iterator[str]:
    """`a/b/c`, `a/b`, `a`."""
    while name:
        yield name
        name = name.rpartition("/")[0]
