"""Shorten each pass over the data, so that a checked copy gets through the whole job.

`analyzers/compare/rehearsal.py` compares what two such copies report.
"""

from __future__ import annotations

from ..reference import ReferenceReader, ReferenceWriter
from ..results import Results
from ..turns import Turns
from ..wrapping import Imports
from .caches import Caches
from .datasets import watch_datasets
from .decisions import Decisions
from .keras_passes import KerasPasses
from .loops import Loops
from .progress import Progress


def start_rehearsing(
    imports: Imports, turns: Turns, results: Results, reference: ReferenceReader | ReferenceWriter
) -> None:
    progress = Progress(imports, results)
    caches = Caches(imports)
    watch_datasets(imports)
    KerasPasses(imports, progress)
    Loops(progress)
    Decisions(imports, results, reference)
    take_checked = turns.parts["series"]
    turns.parts["series"] = lambda: {**take_checked(), **progress.take()}
    turns.parts["cache_bytes"] = caches.projected_bytes
    turns.parts["stopped_early"] = lambda: progress.stopped_early
