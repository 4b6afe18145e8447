"""Report on many ranks: each unit of files is read and reduced alone, on local cores or a Dask cluster."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tfscope.analyzers.job.analysis import merged, reported
from tfscope.analyzers.job.rank_report import Reported
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import InputError
from tfscope.report import Report
from tfscope.report.options import Options
from tfscope.storage.inventory import Unit, inventory, refusal, warnings_about
from tfscope.storage.load import load_unit
from tfscope.storage.shelf import Shelf

# Starting a worker process takes about as long as reducing this many small units, or this many bytes.
POOL_FROM_UNITS, POOL_FROM_BYTES = 24, 40_000_000
# A rank's Workload and report take up to a few megabytes, so fewer ranks than this all stay in memory.
SHELF_FROM_UNITS = 24
CONNECT_S, WORKERS_S = 15, 60


@dataclass(frozen=True)
class Reduced:
    parts: list[Reported]
    warnings: list[str]
    problems: list[InputError]
    opened: bool


def report_on(paths: Sequence[Path], options: Options, scheduler: str | None = None, pool: bool = True) -> Report:
    """The same as `analyze(load(paths), options)`, without ever holding more than one unit in a process.

    A `pool` of processes imports the main module again, so a library must not start one.
    """
    if not paths:
        raise InputError("there is nothing to analyze: give at least one path")
    results = []
    with contextlib.closing(Shelf()) as shelf:
        with inventory(paths) as found:
            units = [each for unit in found.units for each in _by_process(unit)]
            for result in _on_cluster(units, options, scheduler) if scheduler else _on_cores(units, options, pool):
                if len(units) >= SHELF_FROM_UNITS:
                    result = replace(result, parts=[shelf.put(part) for part in result.parts])
                results.append(result)
        problems = [*found.problems, *(problem for each in results for problem in each.problems)]
        if not any(each.opened for each in results):
            raise refusal(paths, problems)
        warnings = [*warnings_about(problems), *(warning for each in results for warning in each.warnings)]
        return merged([part for each in results for part in each.parts], options, warnings)


def reduce_unit(unit: Unit, options: Options) -> Reduced:
    loaded = load_unit(replace(unit, for_report=options))
    recording = loaded.recording
    parts = [reported(RankWorkloads(rank, options)) for rank in recording.ranks]
    return Reduced(parts, recording.warnings, loaded.problems, bool(parts or recording.path))


def _by_process(unit: Unit) -> list[Unit]:
    if unit.recording is None:
        return [unit]
    from tfscope.storage import store

    return [replace(unit, processes=(each,)) for each in store.process_directories(unit.recording)] or [unit]


def _on_cores(units: list[Unit], options: Options, pooled: bool) -> Iterator[Reduced]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sizes = sorted(unit.size_bytes for unit in units)
    if not pooled or cores < 2 or (len(units) < POOL_FROM_UNITS and sum(sizes[:-1]) < POOL_FROM_BYTES):
        yield from (reduce_unit(unit, options) for unit in units)
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    from tfscope.interpreter import starting_own_pythons

    # Forking is unsafe once pyarrow or a BLAS has started threads.
    spawning = multiprocessing.get_context("spawn")
    with starting_own_pythons(), ProcessPoolExecutor(min(cores, len(units)), spawning) as pool:
        try:
            yield from pool.map(partial(reduce_unit, options=options), units)
        except BrokenProcessPool:
            raise InputError("a worker process was killed, probably for lack of memory; try --scheduler") from None


def _on_cluster(units: list[Unit], options: Options, address: str) -> Iterator[Reduced]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKERS_S)
        except TimeoutError:
            raise InputError(f"--scheduler {address}: it has no workers; start one with `dask worker`") from None
        # Standard input was copied to this machine's own disk.
        local = {at for at, unit in enumerate(units) if any(not Path(file.name).is_file() for file in unit.files)}
        remote = [_absolute(unit) for at, unit in enumerate(units) if at not in local]
        try:
            futures = deque(client.map(_reduce_on_worker, remote, options=options, pure=False))
            for at, unit in enumerate(units):
                yield reduce_unit(unit, options) if at in local else futures.popleft().result()
        except (distributed.KilledWorker, ImportError) as error:
            raise InputError(f"--scheduler {address}: its workers lack tfscope, or died ({error})") from None


def _absolute(unit: Unit) -> Unit:
    processes = unit.processes and tuple(path.absolute() for path in unit.processes)
    return replace(unit, recording=unit.recording and unit.recording.absolute(), processes=processes)


def _reduce_on_worker(unit: Unit, options: Options) -> Reduced:
    for path in filter(None, [unit.recording, *(file.path for file in unit.files)]):
        if not path.exists():
            raise InputError(f"{path}: a Dask worker cannot see it; the files must be at the same path on every worker")
    return reduce_unit(unit, options)
