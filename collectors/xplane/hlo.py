"""Maps XLA's instructions back to TensorFlow's ops, from the compiled programs that a trace may carry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.collectors.xplane.wire import Message, WireError, varint
from tfscope.recording.trace import Label

# Field numbers in xla/service/hlo.proto.
_MODULE, _MODULE_NAME, _COMPUTATIONS = 1, 1, 3
_INSTRUCTIONS, _COMPUTATION_ID = 2, 5
_NAME, _OPCODE, _METADATA, _CALLED = 1, 2, 7, 38
_OP_TYPE, _OP_NAME = 1, 2
_NO_WORK = {"parameter", "constant", "tuple", "get-tuple-element"}


def name_xla_ops(metadata_plane: Message, labels: list[Label]) -> None:
    """Fill in the members of each XLA label. An instruction that is one op, unfused, takes that op's type."""
    wanted: dict[str, dict[str, list[int]]] = {}
    for index, label in enumerate(labels):
        if "xla" in label.details:
            wanted.setdefault(str(label.details["xla"]), {}).setdefault(label.name, []).append(index)
    try:
        for module in _modules(metadata_plane) if wanted else ():
            if instructions := wanted.pop(module.text(_MODULE_NAME), None):
                _name_instructions(module, instructions, labels)
    except WireError:
        return  # a program in a form that is not known leaves its instructions under XLA's own names


def _modules(plane: Message) -> Iterator[Message]:
    for entry in plane.messages(4):
        for stat in entry.message(2).messages(5):
            for program in stat.messages(6):
                yield program.message(_MODULE)


def _name_instructions(module: Message, wanted: dict[str, list[int]], labels: list[Label]) -> None:
    bodies = {c.number(_COMPUTATION_ID): list(c.messages(_INSTRUCTIONS)) for c in module.messages(_COMPUTATIONS)}
    for instruction in (instruction for body in bodies.values() for instruction in body):
        for index in wanted.get(instruction.text(_NAME), ()):
            opcode = instruction.text(_OPCODE)
            fused = [part for called in _called(instruction) for part in bodies.get(called, ())]
            parts = [instruction, *(fused if opcode == "fusion" else ())]
            members = tuple(dict.fromkeys(op for part in parts if (op := _op_of(part))))
            if opcode in ("while", "conditional", "call"):
                op_type = opcode
            else:
                op_type = "fusion" if opcode == "fusion" else members[0].rpartition(":")[2] if members else opcode
            labels[index] = replace(labels[index], type=op_type or opcode, members=members or labels[index].members)


def _op_of(instruction: Message) -> str | None:
    metadata = instruction.message(_METADATA)
    name = metadata.text(_OP_NAME)
    return f"{name}:{metadata.text(_OP_TYPE)}" if name and instruction.text(_OPCODE) not in _NO_WORK else None


def _called(instruction: Message) -> Iterator[int]:
    for packed in instruction.extents(_CALLED):
        at = packed.start
        while at < packed.stop:
            computation, at = varint(instruction.data, at)
            yield computation
