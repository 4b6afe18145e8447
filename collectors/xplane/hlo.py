"""Maps XLA's instructions back to the framework's ops, from the compiled programs that a trace may carry."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tfscope.collectors.xplane.hlo_costs import CONTROL_FLOW, Program
from tfscope.collectors.xplane.hlo_proto import Instruction, Module
from tfscope.recording.protos import DamagedMessageError
from tfscope.recording.trace import Label, Role

_NO_WORK = {"parameter", "constant", "tuple", "get-tuple-element"}


def name_xla_ops(programs: Iterable[tuple[str, bytes]], labels: list[Label]) -> None:
    """Fill in the members and cost of each XLA label. An instruction that is one op, unfused, takes that op's type.

    `programs` has the title and the serialised `HloProto` of each program.
    """
    wanted: dict[str, dict[str, list[int]]] = {}
    for index, label in enumerate(labels):
        if label.program and label.role is not Role.PROGRAM and label.cost is None:
            wanted.setdefault(label.program, {}).setdefault(label.name, []).append(index)
    if not wanted:
        return
    try:
        for title, hlo_proto in programs:
            module = Module(hlo_proto)
            # Older traces do not number their programs.
            if instructions := wanted.pop(title, None) or wanted.pop(module.name, None):
                _name_instructions(Program(module), instructions, labels)
    except (DamagedMessageError, IndexError, RecursionError):
        return  # a program in a form that is not known leaves its instructions under XLA's own names


def tell_programs_apart(labels: list[Label]) -> None:
    """Each program numbers its instructions anew, so a name that several use gets its program's before it."""
    titles = {re.sub(r".*\(", "(", label.program): label.program for label in labels if label.role is Role.PROGRAM}
    programs: dict[str, set[str]] = defaultdict(set)
    for index, label in enumerate(labels):
        if label.program in titles:  # a TPU's ops have only their program's number
            label = labels[index] = replace(label, program=titles[label.program])
        if label.program and label.role is not Role.PROGRAM:
            programs[label.name].add(label.program)
    for index, label in enumerate(labels):
        if label.program and label.role is not Role.PROGRAM and len(programs[label.name]) > 1:
            generated = label.kernel.removesuffix(".kd") in (label.name, re.sub(r"\W", "_", label.name))
            kernel = f"{label.program}/{label.kernel}" if generated else label.kernel
            labels[index] = replace(label, name=f"{label.program}/{label.name}", kernel=kernel)


def _name_instructions(program: Program, wanted: dict[str, list[int]], labels: list[Label]) -> None:
    for instruction in program.instructions:
        if not (indices := wanted.get(instruction.name)):
            continue
        cost = program.cost_of(instruction)
        members = _framework_ops(program, instruction)
        op_type = instruction.opcode
        if members and op_type not in (*CONTROL_FLOW, "fusion"):
            op_type = members[0].rpartition(":")[2] or op_type
        for index in indices:
            label = labels[index]
            details = {**label.details, "once": True} if program.runs_once(instruction) else label.details
            labels[index] = replace(label, type=op_type, members=members or label.members, details=details, cost=cost)


def _framework_ops(program: Program, instruction: Instruction) -> tuple[str, ...]:
    """Return the distinct ops whose work the instruction does."""
    parts = [instruction]
    if instruction.opcode == "fusion":
        parts += program.called_by(instruction)
    ops = (part.framework_op() for part in parts if part.opcode not in _NO_WORK)
    return tuple(dict.fromkeys(filter(None, ops)))
