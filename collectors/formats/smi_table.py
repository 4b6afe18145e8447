"""nvidia-smi's default table, printed again and again (`nvidia-smi -l`, or a shell loop)."""

from __future__ import annotations

import re

from tfscope.collectors.formats import clock, logs
from tfscope.collectors.formats import gpu_readings as gpu
from tfscope.collectors.formats.source import Source
from tfscope.recording import InputError, Rank

_CARD = re.compile(r"\| +(\d{1,3})  (\S.{0,40}?) +(?:On|Off|TCC|WDDM) *\| *[\da-fA-F]+:")
_STATE = re.compile(
    r"\| *\S+ +(?:(\d{1,3})C|\S+) +\S+ +(?:(\d{1,4})W|\S+) */ *(?:(\d{1,4})W|\S+) *"
    r"\| *(?:(\d{1,7})MiB */ *(\d{1,7})MiB|[^|]*) *\| *(?:(\d{1,3})%|N/A)"
)
_FIELDS = (gpu.TEMPERATURE, gpu.POWER, gpu.POWER_LIMIT, gpu.MEMORY, gpu.CAPACITY, gpu.UTILISATION)


def recognises(source: Source) -> bool:
    """A job script often prints the table once before training: that file is a training log."""
    head = source.text_head
    lines = [line for line in head.splitlines() if line.strip()]
    return "| NVIDIA-SMI " in head and 2 * sum(line.lstrip().startswith(("|", "+")) for line in lines) > len(lines)


def read(source: Source) -> list[Rank]:
    readings, tables = gpu.Readings(source), 0
    time_ns: int | None = None
    card: re.Match[str] | None = None
    for line in map(str.strip, source.lines()):
        if not line.startswith("|"):
            time_ns = (clock.time_ns(line[:200]) if line[:1].isalnum() else None) or time_ns
        elif card and (state := _STATE.match(line[:200])):
            values = {name: float(text) for name, text in zip(_FIELDS, state.groups(), strict=True) if text}
            readings.add(time_ns, int(card[1]), values, card[2])
            card = None
        else:
            card = _CARD.match(line)
            tables += line.startswith("| NVIDIA-SMI ")
    if tables == 1:
        try:
            return logs.read(source)
        except InputError:
            return [
                readings.rank(f"{source.label} holds one reading, which says little: `nvidia-smi -l 1` repeats it.")
            ]
    return [readings.rank()]
