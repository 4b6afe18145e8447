"""The two sides of a comparison, from the paths that the user gives."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tfscope.analyzers.compare.comparison import Run, compare, compare_epochs, run_of_ranks
from tfscope.analyzers.job.analysis import ranks_of
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import InputError, unique
from tfscope.recording.notes import Ended
from tfscope.report.comparison import Comparison
from tfscope.report.options import Options
from tfscope.storage import store
from tfscope.storage.load import load
from tfscope.storage.manifest import is_recording


def comparison_of(a: Path, b: Path | None, epochs: tuple[int, int] | None, options: Options) -> Comparison:
    """What is missing from either side's recordings is among the comparison's warnings."""
    warnings: list[str] = []
    if epochs is not None and b is None:
        comparison = compare_epochs(_ranks_at(a, options, warnings)[0], *epochs, str(a))
        return replace(comparison, warnings=[*warnings, *comparison.warnings])
    if epochs is not None or b is None:
        raise InputError("compare takes two paths, or one path and --epochs N M")
    before, after = ([run_at(run, options, warnings) for run in _runs_in(side)] for side in (a, b))
    comparison = compare(before, after, str(a), str(b))
    return replace(comparison, warnings=unique([*warnings, *comparison.warnings]))


def run_at(path: Path, options: Options, warnings: list[str] | None = None) -> Run:
    ranks = _ranks_at(path, options, [] if warnings is None else warnings)
    return run_of_ranks([rank.whole for rank in ranks], str(path))


def _ranks_at(path: Path, options: Options, warnings: list[str]) -> list[RankWorkloads]:
    recording = load([path], options)
    warnings += [f"{path}: {warning}" for warning in recording.warnings]
    return ranks_of(recording, options)


def _runs_in(path: Path) -> list[Path]:
    """A directory of recordings is a set of runs, less a benchmark's warm-up and failures. Anything else is one run."""
    if not path.is_dir() or is_recording(path):
        return [path]
    found = sorted(manifest.parent for manifest in path.rglob(store.MANIFEST) if is_recording(manifest.parent))
    return [
        run
        for run in found
        if not run.parent.name.startswith("warmup-")
        and not any(end.exit_status for end in store.read_notes(run, Ended))
    ] or [path]
