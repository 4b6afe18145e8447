"""Makes a Trace of lanes that a reader has filled."""

from __future__ import annotations

from collections.abc import Sequence

from tfscope.collectors.formats.source import Source
from tfscope.collectors.xplane.space import MAX_LANE_NS
from tfscope.recording.trace import Events, Label, Lane, Processor, Trace


def assemble(
    source: Source, lanes: Sequence[tuple[Lane, Events]], labels: Sequence[Label], processors: Sequence[Processor]
) -> Trace:
    lanes = [(lane, events) for lane, events in lanes if len(events)]
    for index, (_, events) in enumerate(lanes):
        events.lane[:] = index
    events = Events.concat([events for _, events in lanes]).in_order()
    start_ns, end_ns = (int(events.start_ns.min()), int(events.end_ns.max())) if len(events) else (0, 0)
    if (end_ns - start_ns) * max(len(lanes), 100) > MAX_LANE_NS:
        raise source.error("the trace is damaged: its events are months apart")
    return Trace(source.name, start_ns, end_ns, events, labels, [lane for lane, _ in lanes], processors)
