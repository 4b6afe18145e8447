"""Put together what a checked copy does, and report it in the form of `analyzers/compare/observed.py`."""

from __future__ import annotations

from typing import Any

from .cached_draws import CachedDraws
from .draw_sites import DrawSites
from .draws import Draws
from .first_batches import forget_first_batches
from .host_draws import HostDraws
from .reference import ReferenceReader, ReferenceWriter
from .rehearsal import start_rehearsing
from .results import Results
from .snapshots import Restorer, Saver, Schedule
from .source_lines import SourceLines
from .step_ends import StepEnds
from .turns import Turns
from .variables import Variables
from .wrapping import Imports

# A check saves the variables after each of this many steps, and then ever less often.
_DENSE_STEPS = 256
# In a rehearsal every other step begins an epoch, in which anything may have changed.
_DENSE_REHEARSED_STEPS = 4096


def start_checking(imports: Imports, turns: Turns, directory: str, settings: dict[str, Any]) -> None:
    sites = DrawSites(SourceLines(imports), settings["draw_sites"])
    draws = Draws(imports, sites)
    host_draws = HostDraws(imports)
    cached_draws = CachedDraws(imports)
    forget_first_batches(imports)
    results = Results(imports)
    variables = Variables(imports)
    most_bytes = settings["reference_bytes"]
    reference: ReferenceReader | ReferenceWriter
    snapshots: Saver | Restorer
    if settings["follows_reference"]:
        reference = ReferenceReader(directory)
        snapshots = Restorer(variables, reference, most_bytes)
    else:
        reference = ReferenceWriter(directory)
        dense_steps = _DENSE_REHEARSED_STEPS if settings["rehearsal"] else _DENSE_STEPS
        snapshots = Saver(variables, reference, Schedule(most_bytes, dense_steps))

    def draws_so_far() -> dict[str, Any]:
        return {"draws": draws.counts(), "generators": host_draws.states(), "frozen_draws": host_draws.frozen}

    step_ends = StepEnds(imports, results, snapshots, draws_so_far)
    turns.on_tick = results.read_graph_rows
    turns.parts["series"] = lambda: {**results.take(), "snapshots": step_ends.take()}
    turns.parts["draw_sites"] = sites.seen
    turns.parts["dropout_rates"] = draws.dropout_rates.copy
    turns.parts["has_half_precision"] = lambda: results.has_half_precision
    turns.parts["cached_draws"] = lambda: cached_draws.count
    turns.closing_parts["reference"] = snapshots.flush
    turns.parts["training_files"] = lambda: sorted(step_ends.files)
    if settings["rehearsal"]:
        start_rehearsing(imports, turns, results, reference)
