"""A serialised `tf.RunMetadata`, or the `StepStats` inside one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from tfscope.collectors.formats.chrome import MAX_SPAN_US, MAX_US
from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.step_stats import Node, trace_of
from tfscope.recording import Rank
from tfscope.recording.protos import DamagedMessageError, Parser, text_of

# Field 1 inside field 1, once or twice, down to a device's name.
_HEAD = re.compile(rb"((?:\x0a[\x80-\xff]{0,4}[\x00-\x7f]){1,2})\x0a[\x01-\x7f]/(?:job|device|[cg]pu|host):")
_ONE_LEVEL = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]")
_LABELLED_TYPE = re.compile(r" = (\w+)\(")
# The fields that are read, from TensorFlow's config.proto and step_stats.proto.
_MESSAGES = """
message_type { name: 'RunMetadata'
  field { name: 'step_stats' number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'StepStats'
  field { name: 'dev_stats' number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'DeviceStepStats'
  field { name: 'device' number: 1 type: TYPE_BYTES }
  field { name: 'node_stats' number: 2 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: 'NodeExecStats'
  field { name: 'node_name' number: 1 type: TYPE_BYTES }
  field { name: 'all_start_micros' number: 2 type: TYPE_INT64 }
  field { name: 'all_end_rel_micros' number: 5 type: TYPE_INT64 }
  field { name: 'timeline_label' number: 8 type: TYPE_BYTES } }
"""


def recognises(source: Source) -> bool:
    return _HEAD.match(source.head) is not None


def read(source: Source) -> list[Rank]:
    data = source.document(text=False)
    parser = Parser(_MESSAGES)
    try:
        all_stats = [data] if _is_bare_step_stats(source) else parser.parse("RunMetadata", data).step_stats
        nodes = [node for step_stats in all_stats for node in _nodes(parser, step_stats)]
    except DamagedMessageError:
        raise source.error("the RunMetadata is cut short or damaged; copy it again") from None
    return [Rank(traces=[trace_of(source, nodes)])]


def _is_bare_step_stats(source: Source) -> bool:
    head = _HEAD.match(source.head)
    return head is not None and _ONE_LEVEL.fullmatch(head[1]) is not None


def _nodes(parser: Parser, step_stats: bytes) -> Iterator[Node]:
    for device_stats in parser.parse("StepStats", step_stats).dev_stats:
        device = parser.parse("DeviceStepStats", device_stats)
        device_name = text_of(device.device)
        for node_stats in device.node_stats:
            node = parser.parse("NodeExecStats", node_stats)
            start_us = node.all_start_micros
            length_us = node.all_end_rel_micros
            if 0 <= start_us < MAX_US and 0 <= length_us < MAX_SPAN_US:
                yield Node(start_us * 1000, (start_us + length_us) * 1000, device_name, *_name_and_type(node))


def _name_and_type(node: Any) -> tuple[str, str]:
    """A kernel is named `op:Type`. A host op has `name = Type(inputs)` for its label."""
    name, _, op_type = re.split("[#@]", text_of(node.node_name))[0].partition(":")
    if not op_type and (labelled := _LABELLED_TYPE.search(text_of(node.timeline_label))):
        op_type = labelled[1]
    return name, op_type.partition(":")[0] or name
