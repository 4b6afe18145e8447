"""A serialised `tf.RunMetadata`, or the `StepStats` inside one."""

from __future__ import annotations

import re

from tfscope.collectors.formats.chrome import MAX_SPAN_US, MAX_US
from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.step_stats import Node, trace_of
from tfscope.collectors.xplane.wire import Message, WireError
from tfscope.recording import Rank
from tfscope.recording.trace import Trace

# Field 1 inside field 1, once or twice, down to a device's name.
_HEAD = re.compile(rb"((?:\x0a[\x80-\xff]{0,4}[\x00-\x7f]){1,2})\x0a[\x01-\x7f]/(?:job|device|[cg]pu|host):")
_ONE_LEVEL = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]")
_LABELLED_TYPE = re.compile(r" = (\w+)\(")


def recognises(source: Source) -> bool:
    return _HEAD.match(source.head) is not None


def read(source: Source) -> list[Rank]:
    data, head = source.document(text=False), _HEAD.match(source.head)
    try:
        message = Message(data, slice(0, len(data)))
        bare = head is not None and _ONE_LEVEL.fullmatch(head[1]) is not None
        return [Rank(traces=[trace_in(source, [message] if bare else list(message.messages(1)))])]
    except WireError:
        raise source.error("the RunMetadata is cut short or damaged; copy it again") from None


def trace_in(source: Source, step_stats: list[Message]) -> Trace:
    nodes = []
    for device in (device for stats in step_stats for device in stats.messages(1)):
        device_name = device.text(1)
        for node in device.messages(2):
            start_us, length_us = node.number(2), node.number(5)
            # A kernel is named `op:Type`; a host op has `name = Type(inputs)` for its label.
            name, _, op_type = re.split("[#@]", node.text(1))[0].partition(":")
            if not op_type and (labelled := _LABELLED_TYPE.search(node.text(8))):
                op_type = labelled[1]
            if 0 <= start_us < MAX_US and 0 <= length_us < MAX_SPAN_US:
                op_type = op_type.partition(":")[0] or name
                nodes.append(Node(start_us * 1000, (start_us + length_us) * 1000, device_name, name, op_type))
    return trace_of(source, nodes)
