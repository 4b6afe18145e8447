"""Find a code object's loops and their counters. Bytecode, unlike source, is always there and never out of date."""

from __future__ import annotations

import dis
import re
import sys
from types import CodeType
from typing import NamedTuple

_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
# Not `step_in_epoch` or `bad_epochs`.
_EPOCH = re.compile(
    r"_?((cur|curr|current|n|i|num)_?)?epochs?(_?(i|idx|index|no|num|number|count|counter|done))?", re.I
)


class LoopCode(NamedTuple):
    first: int
    last: int
    """Offsets of the first and last instruction."""
    first_line: int
    last_line: int
    counters: tuple[str, ...]
    """Variables that change once in each iteration, and nowhere else in the loop."""
    epoch: tuple[str, ...]
    """The variable with which the loop counts epochs by itself (`epoch += 1`), if it does."""


def loops_of(code: CodeType) -> list[LoopCode]:
    """Outermost first."""
    instructions = list(dis.get_instructions(code))
    ranges = [(i.offset, i.argval - 2) for i in instructions if i.opname == "FOR_ITER"]
    fors = set(ranges)
    ranges += _while_ranges(instructions, fors)
    lines = [(offset, line) for offset, line in dis.findlinestarts(code) if line]
    loops = []
    for first, last in sorted(ranges, key=lambda span: (span[0], -span[1])):
        body = [i for i in instructions if first <= i.offset <= last]
        inner = [span for span in ranges if span != (first, last) and first <= span[0] and span[1] <= last]
        names = _targets(body) if (first, last) in fors else _incremented(body, inner)
        stores = [name for i in body for name in _stored(i)]
        spanned = [line for offset, line in lines if offset <= first][-1:]
        spanned += [line for offset, line in lines if first <= offset <= last]
        counters = tuple(name for name in names if stores.count(name) == 1)
        epoch = tuple(filter(_EPOCH.fullmatch, _incremented(body, inner)))[:1]
        loops.append(LoopCode(first, last, min(spanned, default=0), max(spanned, default=0), counters, epoch))
    return loops


def _while_ranges(instructions: list[dis.Instruction], fors: set[tuple[int, int]]) -> list[tuple[int, int]]:
    # A jump to a `for` lands on its FOR_ITER, or on the EXTENDED_ARG before it.
    for_heads = {first for first, _ in fors}
    for_heads |= {i.offset for i in instructions if i.opname == "EXTENDED_ARG" and i.offset + 2 in for_heads}
    ranges: list[tuple[int, int]] = []
    for i in instructions:
        if i.opname == "PUSH_EXC_INFO" and sys.hexversion >= 0x030C0000:
            break  # handlers come last, and jump back without being loops
        jumps = i.opcode in dis.hasjrel or i.opcode in dis.hasjabs
        if jumps and i.argval <= i.offset and i.argval not in for_heads and "NO_INTERRUPT" not in i.opname:
            first = i.argval
            # `continue` and the test at the bottom belong to one loop: their ranges overlap without nesting.
            for other in [span for span in ranges if span[0] <= first <= span[1]]:
                ranges.remove(other)
                first = min(first, other[0])
            ranges.append((first, i.offset))
    return ranges


def _stored(instruction: dis.Instruction) -> tuple[str, ...]:
    if not instruction.opname.startswith(_STORES):
        return ()
    if isinstance(instruction.argval, tuple):  # two instructions in one, from Python 3.13
        return instruction.argval[: instruction.opname.count("STORE")]
    return (instruction.argval,)


def _targets(body: list[dis.Instruction]) -> list[str]:
    names: list[str] = []
    for instruction in body[1:]:
        names += _stored(instruction)
        if "LOAD" in instruction.opname or not instruction.opname.startswith(("STORE", "UNPACK", "EXTENDED")):
            break
    return names


def _incremented(body: list[dis.Instruction], inner: list[tuple[int, int]]) -> list[str]:
    return [
        name
        for constant, add, store in zip(body, body[1:], body[2:])
        if constant.argval == 1 and (add.opname == "INPLACE_ADD" or add.argrepr == "+=")
        if not any(first <= store.offset <= last for first, last in inner)
        for name in _stored(store)
    ]
