"""One table as a Parquet file, for pandas or SQL."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfscope.analyzers.drilldown.sections import labelled, sections_of
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.export import Subject

LEDGER_ROWS_AT_ONCE = 20_000
_TEXT, _WHOLE = pa.string(), pa.int64()
_LEDGER = pa.schema(
    {"phase": _TEXT, "epoch": _WHOLE, "category": _TEXT, "file": _TEXT, "line": _WHOLE}
    | dict.fromkeys(("function", "library", "stage", "op"), _TEXT)
    | {"seconds": pa.float64()}
)
_OPS = pa.schema(
    dict.fromkeys(("name", "type", "device", "category"), _TEXT) | {"count": _WHOLE, "self_s": pa.float64()}
)
_COUNTERS = pa.schema({"time_ns": _WHOLE, "name": _TEXT, "device": pa.int16(), "value": pa.float64()})


def write(subject: Subject, path: Path) -> None:
    parts = _parts_of(subject)
    first = next(parts)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part.cast(first.schema))


def _parts_of(subject: Subject) -> Iterator[pa.Table]:
    """There is always at least one, though it may be empty."""
    ranks = subject.ranks
    if subject.table == "steps" and subject.log:
        ranks = [subject.log]
    for number, rank in enumerate(ranks):
        for table in _TABLES[subject.table](rank):
            yield table.add_column(0, "rank", pa.array(np.full(len(table), number)))


def _ledger(rank: RankWorkloads) -> Iterator[pa.Table]:
    rows: list[dict[str, Any]] = []
    for phase, epoch, seconds in labelled(rank):
        for (category, where), value in seconds.items():
            rows.append({"phase": phase, "epoch": epoch or None, "category": category, "seconds": value, **vars(where)})
        if len(rows) >= LEDGER_ROWS_AT_ONCE:
            yield pa.Table.from_pylist(rows, _LEDGER)
            rows = []
    yield pa.Table.from_pylist(rows, _LEDGER)


def _steps(rank: RankWorkloads) -> Iterator[pa.Table]:
    for section in sections_of(rank):
        times = section.analysis.times
        columns = {
            **times.rows.columns(),
            "kind": np.array(["train", "eval"])[times.rows.kind],
            "end_ns": times.until_ns,
            "step_s": times.seconds,
            "warm_up": times.warm_up,
            "traced": times.disturbed,
        }
        own = section.holds(times.rows.start_ns)
        yield pa.table({name: values[own] for name, values in columns.items()})


def _ops(rank: RankWorkloads) -> Iterator[pa.Table]:
    yield pa.Table.from_pylist([asdict(op) for op in rank.whole.ops], _OPS)


def _counters(rank: RankWorkloads) -> Iterator[pa.Table]:
    for section in sections_of(rank):
        counters = section.analysis.rank.counters
        yield pa.table(counters[section.holds(counters.time_ns)].columns(), _COUNTERS)


_TABLES = {"ledger": _ledger, "steps": _steps, "ops": _ops, "counters": _counters}
