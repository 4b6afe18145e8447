"""Look into TensorFlow graphs: what a call, or a dataset's function, does."""

from __future__ import annotations

import re
from typing import Any, Iterable, NamedTuple

from .guard import attempt

_GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients)(_\d+)?/")
_UPDATE = re.compile(r"(Resource)?(Sparse)?Apply")
_INPUT = re.compile(r"(MultiDevice)?IteratorGetNext|QueueDequeue|Unstage|ReaderRead")
_PYTHON = re.compile(r"(Eager)?PyFunc")
_VARIABLE = re.compile(r"Variable|VarHandleOp|ReadVariableOp|ResourceGather")
_SAVE = re.compile(r"Save|Restore|MergeV2Checkpoints")
_WRITE = re.compile(r"Assign|ResourceScatter|LookupTableInsert")
_FILES = re.compile(r"ReadFile|MatchingFiles|(TextLine|TFRecord|FixedLengthRecord|CSV|Load)Dataset")


class Traits(NamedTuple):
    kind: str
    """A Site.kind."""
    reads_input: bool = False
    jit: bool = False
    backward_passes: int = 0


def bodies(graph: Any) -> dict[str, Any]:
    """The graphs of the functions that a function's graph calls, by name."""
    found: dict[str, Any] = {}
    pending = [graph]
    while pending:
        for name, function in list(getattr(pending.pop(), "_functions", {}).items()):
            name = name.decode() if isinstance(name, bytes) else name
            if name not in found and getattr(function, "graph", None) is not None:
                found[name] = function.graph
                pending.append(function.graph)
    return found


def all_ops(graph: Any) -> list[Any]:
    return [op for each in (graph, *bodies(graph).values()) for op in each.get_operations()]


def ancestors(fetches: Iterable[Any]) -> list[Any]:
    """The ops that a Session must run for these ops."""
    found = {id(op): op for op in fetches}
    pending = list(found.values())
    while pending:
        for op in predecessors(pending.pop()):
            if id(op) not in found:
                found[id(op)] = op
                pending.append(op)
    return list(found.values())


def predecessors(op: Any) -> list[Any]:
    # Up to TensorFlow 2.12, the op that a loop's gradient rebuilds is only half an Operation.
    return attempt(lambda: [tensor.op for tensor in op.inputs] + list(op.control_inputs)) or []


def traits(ops: list[Any]) -> Traits:
    types = {op.type for op in ops}

    def has(pattern: re.Pattern[str]) -> bool:
        return any(pattern.match(name) for name in types)

    if has(_UPDATE) or any(_GRADIENT_SCOPE.search(op.name) for op in ops):
        kind = "train"
    elif has(_SAVE):
        kind = "io"
    elif has(_VARIABLE) and (has(_INPUT) or "Placeholder" in types):
        kind = "model"
    else:
        kind = "input" if has(_INPUT) else "other"
    return Traits(kind, has(_INPUT) or has(_PYTHON), any(map(_is_jit_call, ops)))


def mostly_jit(graph: Any, ops: list[Any]) -> bool:
    """Keras compiles a few layers with XLA by itself, which does not make that the step's setting."""
    called = {op.get_attr("f").name for op in ops if _is_jit_call(op)}
    return 2 * sum(len(all_ops(body)) for name, body in bodies(graph).items() if name in called) > len(ops)


def _is_jit_call(op: Any) -> bool:
    return op.type.endswith("PartitionedCall") and bool(attribute(op, "_XlaMustCompile"))


def is_random(ops: list[Any]) -> bool:
    """Whether a dataset function may give other results for the same input. Python can do anything."""
    return any(
        re.search("Random|Sample|Multinomial|TruncatedNormal|Rng|Shuffle|Timestamp|PyFunc", op.type) for op in ops
    )


def crops(ops: list[Any]) -> bool:
    return any(op.type in ("Slice", "CropAndResize") or op.type.startswith("Resize") for op in ops)


def runs_python(ops: list[Any]) -> bool:
    return any(_PYTHON.match(op.type) for op in ops)


def attribute(op: Any, name: str) -> Any:
    return attempt(op.get_attr, name)


def writes_state(ops: list[Any]) -> bool:
    return any(_WRITE.match(op.type) for op in ops)


def reads_state(ops: list[Any]) -> bool:
    """Tell whether it reads a variable that it does not also write, as a random layer does its seed."""
    written = {id(op.inputs[0]) for op in ops if _WRITE.match(op.type)}
    return any(_reads_state(op) and id(op.inputs[0]) not in written for op in ops)


def _reads_state(op: Any) -> bool:
    """Only its name shows that a lookup is in a table that can change."""
    is_mutable_lookup = op.type.startswith("LookupTableFind") and "lookup_table_find" in op.name
    return is_mutable_lookup or op.type in ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")


def reads_files(ops: list[Any]) -> bool:
    return any(_FILES.match(op.type) for op in ops)
