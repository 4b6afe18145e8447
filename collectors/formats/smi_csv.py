"""`nvidia-smi --query-gpu=... --format=csv`, with or without a header, units or an index column."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from tfscope.collectors.formats import clock
from tfscope.collectors.formats import gpu_readings as gpu
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank

SAMPLE_ROWS, MAX_CARDS, REGULAR_SHARE = 400, 16, 0.7
TIME, INDEX, IDENTITY, NAME = "time", "index", "identity", "name"
_HEADINGS = {
    TIME: r"time(stamp)?|date(time)?",
    INDEX: r"index|gpu|idx|gpuid|gpuindex",
    IDENTITY: r"(gpu)?(uuid|serial)|(pci|gpu)busid",
    NAME: r"(gpu)?name",
    gpu.UTILISATION: r"util(i[sz]ation)?(gpu)?|gpuutil(i[sz]ation)?",
    gpu.MEMORY: r"mem(ory)?used",
    gpu.CAPACITY: r"mem(ory)?total",
    gpu.POWER: r"power(draw(average|instant)?)?",
    gpu.POWER_LIMIT: r"(enforced)?powerlimit",
    gpu.TEMPERATURE: r"temp(erature)?(gpu)?",
    gpu.CLOCK: r"clocks(current)?sm",
    gpu.THROTTLE: r"clocks(throttle|event)reasonsactive",
}
_TELLTALE = re.compile(r"utili[sz]ation|gpu.?util|memory.(used|total)|power.draw|temperature.gpu", re.IGNORECASE)
_NUMBER = re.compile(r"(\d{1,9}(?:[.,]\d+)?|\d{1,3}(?:[,. ']\d{3})+(?:[.,]\d+)?) *(%|MiB|W|MHz|C)?", re.ASCII)
_SMI_TIME = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d[.,]\d{3}")
_CARD = re.compile(r"NVIDIA|Tesla|GeForce|Quadro|TITAN|[AHV]100")


@dataclass(frozen=True)
class _Layout:
    separator: str
    columns: dict[str, int]
    width: int
    guessed: bool


class _Polling(NamedTuple):
    cards: int
    pause_ns: float = math.inf
    """A longer gap between two rows begins another poll."""


class _Timed(NamedTuple):
    time_ns: int | None
    cells: list[str]


def recognises(source: Source) -> bool:
    return _separator(source.text_head.splitlines()[:30]) is not None


def read(source: Source) -> list[Rank]:
    layout = _layout(source)
    columns, readings, notices = layout.columns, gpu.Readings(source), []
    sample = list(islice(_rows(source.lines(), layout, gpu.Readings(source)), SAMPLE_ROWS))
    if not sample and layout.separator == "," and _overflows(source, layout):
        raise source.error(
            "its rows have more cells than its header, as decimal commas between commas would give; "
            "save it again with semicolons, or with decimal points"
        )
    day_first = _day_first(source, layout) if TIME in columns else None
    times = [clock.time_ns(row[columns[TIME]], day_first=day_first) for row in sample] if TIME in columns else []
    dated = any(times)
    indexed = INDEX in columns or IDENTITY in columns
    polling = _Polling(1) if indexed else _polling(sample, [t for t in times if t], layout)
    if layout.guessed:
        notices.append(f"{source.label} has no header: its first column in % was taken to be utilization.gpu.")
    if (cards := polling.cards) > 1:
        notices.append(f"{source.label} has no index column: its rows were taken to cycle through {cards} GPUs.")
    elif not dated and not indexed:
        notices.append(f"{source.label} has no index column: if it covers several GPUs, this is their mean.")
    identities: dict[str, int] = {}
    rows = (
        _Timed(clock.time_ns(row[columns[TIME]], day_first=day_first) if dated else None, row)
        for row in _rows(source.lines(), layout, readings)
    )
    for turn, (time_ns, row) in _in_turn(rows, polling, readings):
        index: float | None = turn
        if INDEX in columns:
            index = _number(row[columns[INDEX]])
        elif IDENTITY in columns:
            index = identities.setdefault(row[columns[IDENTITY]], len(identities))
        if index is None or (dated and time_ns is None):
            readings.skipped += 1
            continue
        values = {
            name: _value(name, row[at]) for name, at in columns.items() if name not in (TIME, INDEX, IDENTITY, NAME)
        }
        readings.add(time_ns, int(index), values, row[columns[NAME]] if NAME in columns else "")
    return [readings.rank(*notices)]


def _split(line: str, separator: str) -> list[str]:
    if '"' in line and len(line) < 10_000:
        cells = next(csv.reader([line.replace("\0", "").strip("\r\n")], delimiter=separator[0], skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _heading(cell: str) -> str | None:
    word = re.sub(r"[\[(].*|[^a-z]", "", cell.lower())
    return next((name for name, pattern in _HEADINGS.items() if re.fullmatch(pattern, word)), None)


def _is_header(cells: list[str]) -> bool:
    return any(_TELLTALE.search(cell) and _heading(cell) for cell in cells) and not any(map(_NUMBER.fullmatch, cells))


def _has_header(rows: list[list[str]]) -> bool:
    """With a number under it, or nothing at all: a table of text may mention utilisation too."""
    at = next((at for at, cells in enumerate(rows[:10]) if _is_header(cells)), None)
    cells = [] if at is None else [cell for row in rows[at + 1 :] for cell in row if cell]
    return at is not None and (not cells or any(_NUMBER.fullmatch(cell) or "N/A" in cell for cell in cells))


def _is_reading(cells: list[str]) -> bool:
    """Whether a row, with no header to vouch for it, looks like nvidia-smi's."""
    units = [found[2] for cell in cells if (found := _NUMBER.fullmatch(cell))]
    marked = any(_SMI_TIME.fullmatch(cell) or _CARD.match(cell) for cell in cells)
    return bool(units) and len(units) >= len(cells) - 4 and (marked or "MiB" in units or units == ["%"] * len(cells))


def _separator(lines: list[str]) -> str | None:
    """Tried so that a decimal comma is never taken for one."""
    lines = [line for line in lines if 0 < len(line.strip()) < 4096]
    for separator in ("\t", ";", "|", ", ", ",", "\n"):
        split = [_split(line, separator) for line in lines if separator in line or separator == "\n"]
        if separator == "|" and any(line.startswith("|") for line in lines):
            continue
        if 2 * len(split) >= len(lines) - 4 and _has_header(split):
            return separator
        if 2 * sum(map(_is_reading, split)) > len(lines):
            return separator
    return None


def _layout(source: Source) -> _Layout:
    lines = source.text_head.splitlines()
    separator = _separator(lines[:30]) or ","
    rows = [_split(line, separator) for line in lines[:SAMPLE_ROWS]]
    headers = (_split(line, separator[0]) for line in lines[:SAMPLE_ROWS])  # a header has no decimal commas
    if header := next(filter(_is_header, headers), None):
        named = {name: at for at, cell in reversed(list(enumerate(header))) if (name := _heading(cell))}
        return _Layout(separator, named, max(at + 1 for at, cell in enumerate(header) if cell), guessed=False)
    rows = list(filter(_is_reading, rows))
    rows = [row for row in rows if len(row) == len(rows[0])]
    columns = _guess_columns(rows) if rows else {}
    if not any(name.startswith("gpu.") for name in columns):
        raise source.error(
            "nvidia-smi's CSV with neither header nor units, so its columns cannot be told apart; "
            "add the --query-gpu fields as a first line, such as `timestamp, index, utilization.gpu`"
        )
    return _Layout(separator, columns, len(rows[0]), guessed=gpu.UTILISATION in columns)


def _guess_columns(rows: list[list[str]]) -> dict[str, int]:
    columns: dict[str, int] = {}
    memory: list[tuple[float, int]] = []
    for at, cells in enumerate(zip(*rows, strict=True)):
        unit = found[2] if (found := _NUMBER.fullmatch(cells[0])) else None
        values = [_number(cell) or 0 for cell in cells]
        if clock.time_ns(cells[0], day_first=True) or clock.time_ns(cells[0], day_first=False):
            columns.setdefault(TIME, at)
        elif _CARD.match(cells[0]) or cells[0].startswith("GPU-"):
            columns.setdefault(IDENTITY if cells[0].startswith("GPU-") else NAME, at)
        elif unit in ("%", "W"):
            columns.setdefault(gpu.UTILISATION if unit == "%" else gpu.POWER, at)
        elif unit == "MiB":
            memory.append((max(values), at))
        elif found and not unit and max(values) < 16 and _cycles(values):
            columns.setdefault(INDEX, at)
    if len(memory) == 2:  # used and total; with one or three, used cannot be told from free
        columns[gpu.MEMORY], columns[gpu.CAPACITY] = min(memory)[1], max(memory)[1]
    return columns


def _cycles(values: list[float]) -> bool:
    period = len(set(values))
    return values[period:] == values[:-period] and values[:period] == sorted(values[:period])


def _rows(lines: Iterable[str], layout: _Layout, readings: gpu.Readings) -> Iterator[list[str]]:
    previous: list[str] = []
    for line in lines:
        row = _split(line, layout.separator)
        if len(row) < layout.width:  # an editor has dropped the space after some commas
            row = _split(line, layout.separator[0])
        while len(row) > layout.width and not row[-1]:
            row.pop()
        if not any(_NUMBER.fullmatch(cell) or "N/A" in cell for cell in row):
            readings.skipped += bool(previous) and line[:1].isdigit()  # not blank rows, titles or repeated headers
        elif len(row) != layout.width or (not line.endswith(("\n", "\r")) and _is_cut(row, previous)):
            readings.skipped += 1
        else:
            previous = row
            yield row


def _overflows(source: Source, layout: _Layout) -> bool:
    return any(len(_split(line, layout.separator)) > layout.width for line in source.text_head.splitlines())


def _is_cut(row: list[str], previous: list[str]) -> bool:
    """A last row with no line end is whole if it ends in its unit, or is as long as the one before."""
    return bool(previous) and not row[-1].endswith(("%", "MiB", "W", "MHz")) and len(row[-1]) < len(previous[-1])


def _day_first(source: Source, layout: _Layout) -> bool:
    """For dates such as 01/02/2024, the order that every row allows and that makes the log shortest."""
    first = last = ""
    for row in _rows(source.lines(), layout, gpu.Readings(source)):
        last = row[layout.columns[TIME]]
        if clock.time_ns(first := first or last):
            return False
    spans = {}
    for order in (True, False):
        start, end = clock.time_ns(first, day_first=order), clock.time_ns(last, day_first=order)
        spans[order] = end - start if start and end and end >= start else 2**63
    return spans[True] <= spans[False]


def _polling(rows: list[list[str]], times: list[int], layout: _Layout) -> _Polling:
    """With no index column: one poll's rows come in a burst, or else their names and sizes repeat."""
    gaps = [after - before for before, after in pairwise(times)]
    if gaps:
        pause_ns = sorted(gaps)[len(gaps) * 96 // 100] / 3  # even with 16 GPUs, 4% of the gaps are between polls
        edges = [0, *(at + 1 for at, gap in enumerate(gaps) if gap > pause_ns), len(times)]
        cards, polls = Counter(after - before for before, after in pairwise(edges)).most_common(1)[0]
        if 1 < cards <= MAX_CARDS and polls > 1 and polls * cards > REGULAR_SHARE * len(times):
            return _Polling(cards, pause_ns)
    kinds = [[row[layout.columns[name]] for name in (NAME, gpu.CAPACITY) if name in layout.columns] for row in rows]
    periods = range(1, min(MAX_CARDS + 1, len(rows)))
    return _Polling(next((cards for cards in periods if kinds[cards:] == kinds[:-cards]), 1))


def _in_turn(rows: Iterable[_Timed], polling: _Polling, readings: gpu.Readings) -> Iterator[tuple[int, _Timed]]:
    """Each row with its GPU. A poll that has lost a row is left out, as nothing says whose row it was."""
    poll: list[_Timed] = []
    for row in rows:
        if poll and (row.time_ns or 0) - (poll[-1].time_ns or 0) > polling.pause_ns:
            readings.skipped += len(poll)
            poll = []
        poll.append(row)
        if len(poll) == polling.cards:
            yield from enumerate(poll)
            poll = []
    yield from enumerate(poll)


def _value(name: str, cell: str) -> float | None:
    if name == gpu.THROTTLE:
        return int(cell, 16) if re.fullmatch(r"0x[\da-fA-F]{1,16}", cell) else None
    if name in (gpu.MEMORY, gpu.CAPACITY):  # whole MiB, so a mark before three digits groups thousands
        cell = re.sub(r"[,. '](?=\d{3}\b)", "", cell)
    return _number(cell)


def _number(cell: str) -> float | None:
    found = _NUMBER.fullmatch(cell)
    try:
        return float(found[1].replace(",", ".")) if found else None
    except ValueError:
        return None
