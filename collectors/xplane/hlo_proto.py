"""The parts of XLA's compiled programs that tfscope reads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from tfscope.recording.protos import Parser, text_of

# From xla/service/hlo.proto and xla/xla_data.proto.
_MESSAGES = """
message_type { name: 'Hlo'
  field { name: 'module' number: 1 type: TYPE_BYTES } }
message_type { name: 'Module'
  field { name: 'name' number: 1 type: TYPE_BYTES }
  field { name: 'computations' number: 3 type: TYPE_BYTES label: LABEL_REPEATED }
  field { name: 'entry_computation_id' number: 6 type: TYPE_INT64 } }
message_type { name: 'Computation'
  field { name: 'instructions' number: 2 type: TYPE_BYTES label: LABEL_REPEATED }
  field { name: 'id' number: 5 type: TYPE_INT64 } }
message_type { name: 'Instruction'
  field { name: 'name' number: 1 type: TYPE_BYTES }
  field { name: 'opcode' number: 2 type: TYPE_BYTES }
  field { name: 'shape' number: 3 type: TYPE_BYTES }
  field { name: 'metadata' number: 7 type: TYPE_BYTES }
  field { name: 'window' number: 15 type: TYPE_BYTES }
  field { name: 'convolution_dimension_numbers' number: 16 type: TYPE_BYTES }
  field { name: 'custom_call_target' number: 28 type: TYPE_BYTES }
  field { name: 'dot_dimension_numbers' number: 30 type: TYPE_BYTES }
  field { name: 'id' number: 35 type: TYPE_INT64 }
  field { name: 'operand_ids' number: 36 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: 'called_computation_ids' number: 38 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: 'backend_config' number: 43 type: TYPE_BYTES } }
message_type { name: 'OpMetadata'
  field { name: 'op_type' number: 1 type: TYPE_BYTES }
  field { name: 'op_name' number: 2 type: TYPE_BYTES } }
message_type { name: 'Shape'
  field { name: 'element_type' number: 2 type: TYPE_INT64 }
  field { name: 'dimensions' number: 3 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: 'tuple_shapes' number: 4 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'Window'
  field { name: 'dimensions' number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'WindowDimension'
  field { name: 'size' number: 1 type: TYPE_INT64 }
  field { name: 'stride' number: 2 type: TYPE_INT64 }
  field { name: 'padding_low' number: 3 type: TYPE_INT64 }
  field { name: 'window_dilation' number: 5 type: TYPE_INT64 }
  field { name: 'base_dilation' number: 6 type: TYPE_INT64 } }
message_type { name: 'ConvolutionDimensionNumbers'
  field { name: 'kernel_input_feature_dimension' number: 3 type: TYPE_INT64 }
  field { name: 'output_batch_dimension' number: 9 type: TYPE_INT64 }
  field { name: 'output_feature_dimension' number: 10 type: TYPE_INT64 }
  field { name: 'input_spatial_dimensions' number: 11 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: 'output_spatial_dimensions' number: 12 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: 'DotDimensionNumbers'
  field { name: 'lhs_contracting_dimensions' number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
"""


class Shape(NamedTuple):
    element_type: int
    dimensions: list[int]
    tuple_shapes: list[Shape]

    def arrays(self) -> Iterator[Shape]:
        """Yield this shape if it is an array, and otherwise each array in the tuple."""
        if not self.tuple_shapes:
            yield self
        for part in self.tuple_shapes:
            yield from part.arrays()


class Instruction:
    """One instruction. Its nested messages are parsed on demand, since most instructions are never asked about."""

    def __init__(self, parser: Parser, data: bytes) -> None:
        self._parser = parser
        self._message = parser.parse("Instruction", data)
        self.id: int = self._message.id
        self.name = text_of(self._message.name)
        self.opcode = text_of(self._message.opcode)
        self.custom_call_target = text_of(self._message.custom_call_target)
        self.operand_ids: list[int] = list(self._message.operand_ids)
        self.called_computation_ids: list[int] = list(self._message.called_computation_ids)

    @cached_property
    def shape(self) -> Shape:
        return self._parse_shape(self._message.shape)

    def framework_op(self) -> str | None:
        """Return `name:Type` of the op from which the instruction was compiled, if that is recorded."""
        metadata = self._parser.parse("OpMetadata", self._message.metadata)
        if not metadata.op_name:
            return None
        return f"{text_of(metadata.op_name)}:{text_of(metadata.op_type)}"

    def backend_config(self) -> str:
        return text_of(self._message.backend_config)

    def window(self) -> list[Any]:
        """Return a `WindowDimension` for each axis."""
        axes = self._parser.parse("Window", self._message.window).dimensions
        return [self._parser.parse("WindowDimension", axis) for axis in axes]

    def convolution_axes(self) -> Any:
        return self._parser.parse("ConvolutionDimensionNumbers", self._message.convolution_dimension_numbers)

    def contracted_axes(self) -> list[int]:
        """Return the axes of a dot product's first operand that are summed over."""
        numbers = self._parser.parse("DotDimensionNumbers", self._message.dot_dimension_numbers)
        return list(numbers.lhs_contracting_dimensions)

    def _parse_shape(self, data: bytes) -> Shape:
        shape = self._parser.parse("Shape", data)
        return Shape(shape.element_type, list(shape.dimensions), list(map(self._parse_shape, shape.tuple_shapes)))


class Module:
    def __init__(self, hlo_proto: bytes) -> None:
        self._parser = Parser(_MESSAGES)
        self._message = self._parser.parse("Module", self._parser.parse("Hlo", hlo_proto).module)
        self.name = text_of(self._message.name)
        self.entry_computation_id: int = self._message.entry_computation_id

    def computations(self) -> dict[int, list[Instruction]]:
        """Return each computation's instructions, by its id."""
        found = {}
        for data in self._message.computations:
            computation = self._parser.parse("Computation", data)
            found[computation.id] = [Instruction(self._parser, each) for each in computation.instructions]
        return found
