"""Tell an earlier export, which a new one may replace, from a file of the user's."""

from __future__ import annotations

import gzip
import re
import zlib
from pathlib import Path

MARKDOWN_MARK = "<!-- exported by tfscope -->"
_TEXT = re.compile(
    rb"<!doctype html>.{0,600}<title>tfscope: "
    rb'|\{"\$schema":"https://www\.speedscope\.app/.{0,5000}"exporter":"tfscope@'
    rb'|\{"displayTimeUnit":"ms","traceEvents":\[\n\{"ph":"M","pid":1,"name":"process_name","args":\{"name":"rank 0'
    rb'|digraph step \{\n  label="a step of '
    rb"|### [^\n]*\n(?:(?!\n#).)*\n\| category \| share \| time \|\n"
    rb"|### .*" + MARKDOWN_MARK.encode() + rb"\n\Z",
    re.DOTALL,
)
_PPROF_STRINGS = b"2\x002\x04wall2\x0bnanoseconds"
_PARQUET_COLUMNS = ({"phase", "category", "seconds"}, {"step_s", "warm_up"}, {"self_s", "type"}, {"time_ns", "value"})


def is_export(path: Path) -> bool:
    """By its contents, in any format and from any release."""
    with open(path, "rb") as file:
        head = file.read(2**18)
    try:
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(path) as unpacked:
                data = unpacked.read(2**18)
                if _PPROF_STRINGS not in data:  # earlier releases wrote the strings last
                    data += unpacked.read(2**28)
            return _PPROF_STRINGS in data and b"2\x08category" in data
        if head.startswith(b"PAR1"):
            import pyarrow.parquet as pq

            first, *others = pq.read_schema(path).names
            return first == "rank" and any(columns <= set(others) for columns in _PARQUET_COLUMNS)
    except (OSError, EOFError, ValueError, zlib.error):
        return False
    return bool(_TEXT.match(head))
