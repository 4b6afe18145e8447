"""`nvidia-smi dmon`."""

from __future__ import annotations

import re

from tfscope.collectors.formats import clock
from tfscope.collectors.formats import gpu_readings as gpu
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank

_COLUMNS = {
    "sm": gpu.UTILISATION,
    "pwr": gpu.POWER,
    "temp": gpu.TEMPERATURE,
    "gtemp": gpu.TEMPERATURE,
    "pclk": gpu.CLOCK,
    "fb": gpu.MEMORY,
}
# What successive drivers print by default, told apart by the number of columns.
_DEFAULTS = {
    9: "gpu pwr temp sm mem enc dec mclk pclk",
    10: "gpu pwr gtemp mtemp sm mem enc dec mclk pclk",
    12: "gpu pwr gtemp mtemp sm mem enc dec jpg ofa mclk pclk",
}
_CELL = re.compile(r"-|\d{1,9}(\.\d+)?", re.ASCII)
_DAY_NS = 86400 * 10**9


def _cells(line: str) -> list[str]:
    return re.sub(r'[#,;|"]', " ", line).lower().split()


def _is_header(cells: list[str]) -> bool:
    return "gpu" in cells[:3] and "pid" not in cells and len(cells) < 40 and len(_COLUMNS.keys() & set(cells)) > 0


def _is_default_row(cells: list[str]) -> bool:
    return len(cells) in _DEFAULTS and all(map(_CELL.fullmatch, cells)) and len(cells[0]) < 3 and len(cells[-1]) > 2


def recognises(source: Source) -> bool:
    lines = [line for line in source.text_head.splitlines()[:100] if line.strip()]
    headed = any(line.lstrip('" ').startswith("#") and _is_header(_cells(line)) for line in lines)
    return headed or sum(_is_default_row(line.split()) for line in lines) > max(0.8 * len(lines) - 1, 2)


def read(source: Source) -> list[Rank]:
    head = [_cells(line) for line in source.text_head.splitlines()]
    names, notices = next(filter(_is_header, head), None), []
    if names is None:
        names = _DEFAULTS[len(next(filter(_is_default_row, head)))].split()
        notices.append(
            f"{source.label} has no header: its columns were taken to be dmon's defaults, {' '.join(names)}."
        )
    readings, previous_ns, width = gpu.Readings(source), 0, 0
    for line in source.lines():
        cells = _cells(line)
        if not cells or not cells[0][0].isdigit():
            continue
        cut = not line.endswith(("\n", "\r")) and len(line.rstrip()) < width
        row = dict(zip(names, cells, strict=False))
        time_ns = _time_ns(row, previous_ns)
        if (
            cut
            or len(cells) != len(names)
            or not re.fullmatch("[0-9]{1,4}", row["gpu"])
            or ("time" in row and not time_ns)
        ):
            readings.skipped += 1
            continue
        previous_ns, width = time_ns or 0, len(line.rstrip())
        values = {_COLUMNS[n]: float(c) for n, c in row.items() if n in _COLUMNS and c != "-" and _CELL.fullmatch(c)}
        readings.add(time_ns, int(row["gpu"]), values)
    return [readings.rank(*notices)]


def _time_ns(row: dict[str, str], previous_ns: int) -> int | None:
    """`-o DT` gives a date and a time. `-o T` gives only a time, which starts again at midnight."""
    date = row.get("date", "20000101")
    time_ns = clock.time_ns(f"{date[:4]}-{date[4:6]}-{date[6:]} {row['time']}") if "time" in row else None
    if time_ns and "date" not in row and previous_ns:
        time_ns += (previous_ns - time_ns + _DAY_NS // 2) // _DAY_NS * _DAY_NS
    return time_ns
