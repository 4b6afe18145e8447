"""TensorFlow 1's `timeline.Timeline(...).generate_chrome_trace_format()`."""

from __future__ import annotations

import re

from tfscope.collectors.formats.chrome import is_chrome_trace, rows_of
from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.step_stats import Node, trace_of
from tfscope.recording import Rank

_SIGNS = re.compile(r'"name": *"(Allocators|/[^"]{1,200} Compute)"|"cat": *"Op"')


def recognises(source: Source) -> bool:
    return is_chrome_trace(source) and _SIGNS.search(source.text_head) is not None


def read(source: Source) -> list[Rank]:
    nodes = [
        Node(event.start_ns, event.end_ns, row.process, str((event.args or {}).get("name", event.name)), event.name)
        for row in rows_of(source)[0]
        for event in row.events
    ]
    return [Rank(traces=[trace_of(source, nodes)])]
