"""Counts the arithmetic and the memory traffic of XLA's instructions, from their shapes."""

from __future__ import annotations

import re
from math import prod

import numpy as np

from tfscope.collectors.xplane.hlo_proto import Instruction, Module, Shape
from tfscope.recording.trace import Cost

# The width of each of XLA's PrimitiveTypes. Any other is taken to be a byte.
_BITS = {2: 8, 3: 16, 4: 32, 5: 64, 7: 16, 8: 32, 9: 64, 10: 16, 11: 32, 12: 64, 15: 64, 16: 16, 18: 128}
_ELEMENTWISE = re.compile(
    r"add|subtract|multiply|divide|maximum|minimum|negate|abs|compare|select|clamp|convert|and|or"
)
CONTROL_FLOW = ("while", "conditional", "call")
# These read only as much of their first operand as they give.
_PARTIAL = ("gather", "slice", "dynamic-slice")
_CONTRACTED = re.compile(r'"lhs_contracting_dimensions": ?\[([^\]]*)\]')
_MAX_POSITIONS = 1 << 20  # along one axis of a convolution


class Program:
    def __init__(self, module: Module) -> None:
        self._bodies = module.computations()
        self.instructions = [instruction for body in self._bodies.values() for instruction in body]
        self._by_id = {instruction.id: instruction for instruction in self.instructions}
        self._outermost = {instruction.id for instruction in self._bodies.get(module.entry_computation_id, ())}

    def runs_once(self, instruction: Instruction) -> bool:
        """Return whether the instruction runs exactly once in each run of the program."""
        return instruction.id in self._outermost

    def called_by(self, instruction: Instruction) -> list[Instruction]:
        return [part for called in instruction.called_computation_ids for part in self._bodies.get(called, ())]

    def cost_of(self, instruction: Instruction) -> Cost | None:
        """Return the cost, or None for control flow, whose ops have events of their own."""
        operands = self._operands(instruction)
        if instruction.opcode in CONTROL_FLOW or len(operands) < len(instruction.operand_ids):
            return None
        parts = self.called_by(instruction) if instruction.opcode == "fusion" else [instruction]
        traffic = _traffic_bytes(instruction, operands, parts)
        counts = []
        for part in parts:
            count = self._flops(part)
            if count is None:
                return Cost(None, traffic)
            counts.append(count)
        bits = None
        if parts and (inputs := self._operands(parts[counts.index(max(counts))])):
            bits = _bits(inputs[0])
        return Cost(sum(counts), traffic, bits)

    def _operands(self, instruction: Instruction) -> list[Shape]:
        return [self._by_id[each].shape for each in instruction.operand_ids if each in self._by_id]

    def _flops(self, instruction: Instruction) -> int | None:
        """Count the arithmetic, or return None for a library's routine that is not known."""
        opcode = instruction.opcode
        target = instruction.custom_call_target
        if _ELEMENTWISE.fullmatch(opcode):
            return prod(instruction.shape.dimensions)
        if opcode not in ("dot", "convolution", "custom-call", "reduce", "reduce-window", "fusion"):
            return 0
        result = next(instruction.shape.arrays()).dimensions
        shapes = [operand.dimensions for operand in self._operands(instruction)]
        if opcode == "fusion":
            return sum(self._flops(part) or 0 for part in self.called_by(instruction))
        if opcode == "reduce":
            return prod(shapes[0])
        if opcode == "reduce-window":
            return prod(result) * prod(axis.size for axis in instruction.window())
        if opcode == "dot":
            return 2 * prod(result) * prod(shapes[0][axis] for axis in instruction.contracted_axes())
        if target.startswith("__cublas") and (axes := _CONTRACTED.search(instruction.backend_config())):
            return 2 * prod(result) * prod(shapes[0][int(axis)] for axis in re.findall(r"\d{1,3}", axes[1]))
        if target.endswith("convBackwardInput"):
            return _convolution(instruction, result, shapes[1], shapes[0])
        if target.endswith("convBackwardFilter"):
            return _convolution(instruction, shapes[0], result, shapes[1])
        if opcode == "convolution" or target.startswith("__cudnn$conv"):
            return _convolution(instruction, shapes[0], shapes[1], result)
        return None


def _traffic_bytes(instruction: Instruction, operands: list[Shape], parts: list[Instruction]) -> int:
    """Return the bytes that the instruction reads and writes."""
    results = list(instruction.shape.arrays())
    if instruction.opcode == "custom-call":
        del results[1:]  # the rest is scratch space
    written = sum(map(_bytes, results))
    read = [sum(map(_bytes, operand.arrays())) for operand in operands]
    if any(part.opcode in _PARTIAL for part in parts):
        read = [min(each, written) for each in read]
    elif read and any(part.opcode in ("dynamic-update-slice", "scatter") for part in parts):
        read = sorted(read)[:-1]  # the largest is changed in place
        written = min(written, sum(read))
    return written + sum(read)


def _convolution(instruction: Instruction, image: list[int], kernel: list[int], output: list[int]) -> int | None:
    """Count a convolution's arithmetic. Like XLA, leave out products with padding or with the holes of a dilation."""
    axes = instruction.convolution_axes()
    count = 2
    spatial = zip(instruction.window(), axes.input_spatial_dimensions, axes.output_spatial_dimensions, strict=False)
    for window, image_axis, output_axis in spatial:
        if not 0 < window.size * output[output_axis] <= _MAX_POSITIONS or window.size < 0:
            return None
        starts = np.arange(output[output_axis])[:, None] * window.stride - window.padding_low
        at = starts + np.arange(window.size) * (window.window_dilation or 1)
        spread = window.base_dilation or 1
        count *= int(((at >= 0) & (at % spread == 0) & (at // spread < image[image_axis])).sum())
    features = kernel[axes.kernel_input_feature_dimension] * output[axes.output_feature_dimension]
    return count * features * output[axes.output_batch_dimension]


def _bits(array: Shape) -> int:
    return _BITS.get(array.element_type, 8)


def _bytes(array: Shape) -> int:
    return prod(array.dimensions) * _bits(array) // 8
