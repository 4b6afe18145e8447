"""Open whatever paths the user gives as one Recording."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfscope.collectors.formats.source import Source
from tfscope.collectors.xplane.space import UNIX_TIME_FROM_NS
from tfscope.recording import InputError, Rank, Recording
from tfscope.recording.file_notes import Origin
from tfscope.recording.notes import Notice
from tfscope.recording.trace import Trace, same_model
from tfscope.report.options import Options
from tfscope.storage.inventory import File, Unit, inventory, refusal, warnings_about
from tfscope.storage.windows import add_windows

RUN_GAP_NS = 10**9  # left between traces that have no clock


@dataclass
class Loaded:
    recording: Recording = field(default_factory=Recording)
    problems: list[InputError] = field(default_factory=list)


def load(paths: Sequence[Path], for_report: Options | None = None, pattern: str | None = None) -> Recording:
    """A file that cannot be used is a warning, unless nothing else can be.

    With `for_report`, the past of a long recording or a large trace comes as Workloads for those options.
    """
    with inventory(paths) as found:
        parts = [load_unit(replace(unit, for_report=for_report), pattern) for unit in found.units]
    problems = [*found.problems, *(problem for part in parts for problem in part.problems)]
    recordings = [part.recording for part in parts]
    if not any(each.ranks or each.path for each in recordings):
        raise refusal(paths, problems)
    return Recording(
        ranks=[rank for each in recordings for rank in each.ranks],
        warnings=[*warnings_about(problems), *(warning for each in recordings for warning in each.warnings)],
        path=str(paths[0]),
        live=any(each.live for each in recordings),
    )


def load_recording(
    path: Path, processes: Sequence[Path] | None = None, traces: dict[str, Trace] | None = None
) -> Recording:
    """A recording with its trace windows: all its processes, or those in these directories.

    `traces` holds windows that have been read before, by their paths, and is brought up to date.
    """
    from tfscope.storage import store
    from tfscope.storage.thinned import moment, thinned_before_ns

    recording, traces = store.read(path, processes), {} if traces is None else traces
    for directory in processes or store.process_directories(path):
        if before_ns := thinned_before_ns(directory):
            recording.warnings.append(
                f"The rows of {directory.name} before {moment(before_ns)} were thinned, and are missing from its "
                "tables. `tfscope.analyze` adds the stored summary of them."
            )
    earlier = dict(traces)
    traces.clear()
    for rank in recording.ranks:
        traces.update(add_windows(rank, path, earlier))
    return recording


def load_unit(unit: Unit, pattern: str | None = None) -> Loaded:
    """For a report, large XPlanes come as Workloads, and only their end as events."""
    loaded = Loaded()
    if unit.recording:
        try:
            if unit.for_report:
                from tfscope.storage.rereading import Rereader  # it imports pyarrow and the analyzers

                loaded.recording = Rereader(unit.recording, unit.for_report, unit.processes, live=False)()
            else:
                loaded.recording = load_recording(unit.recording, unit.processes)
        except InputError as error:
            loaded.problems.append(error)
    if unit.for_report and unit.files and all(file.format.module == "xspace" for file in unit.files):
        loaded.recording.ranks += _read_in_slices(unit, unit.for_report, loaded.problems)
    elif unit.files and unit.files[0].format.module == "events":
        loaded.recording.ranks += _read_events(unit, loaded.problems)
    else:
        loaded.recording.ranks += _read_whole(unit, pattern, loaded.problems)
    return loaded


def _read_whole(unit: Unit, pattern: str | None, problems: list[InputError]) -> list[Rank]:
    if unit.for_report:
        pattern = unit.for_report.pattern
    ranks = []
    for file in unit.files:
        with _noting_failure(file, problems):
            found = file.format.reader.read(Source(file.path, file.name, pattern))
            number = unit.rank if len(found) == 1 else None
            ranks += [_described(file, number, rank) for rank in found]
    return _windows_joined(ranks) if len(unit.files) > 1 else ranks


def _read_events(unit: Unit, problems: list[InputError]) -> list[Rank]:
    from tfscope.collectors.formats.events import read_run  # readers are imported only when they are needed

    files = {Source(file.path, file.name): file for file in unit.files}
    ranks = []
    with _noting_failure(unit.files[0], problems):
        found = read_run(list(files))
        number = unit.rank if len(found) == 1 else None
        ranks += [_described(files[source], number, rank) for source, rank in found]
    return ranks


def _read_in_slices(unit: Unit, options: Options, problems: list[InputError]) -> list[Rank]:
    """Read XPlanes, and reduce them a slice at a time if they do not fit in memory together."""
    from tfscope.storage.slicing import TraceFile, release_if_too_many, sliced  # it imports the analyzers

    ranks = []
    xplanes: list[TraceFile] = []
    for file in unit.files:
        with _noting_failure(file, problems):
            xplanes.append(TraceFile(Source(file.path, file.name, options.pattern)))
            ranks.append(_described(file, unit.rank, Rank(traces=[xplanes[-1].trace])))
            release_if_too_many(xplanes)
            for rank, xplane in zip(ranks, xplanes, strict=True):
                rank.traces = [xplane.trace]
    if len(unit.files) > 1:
        ranks = _windows_joined(ranks)
    if all(xplane.is_held for xplane in xplanes):
        return ranks
    reduced = []
    for rank in ranks:
        try:
            reduced.append(sliced(rank, xplanes, options))
        except InputError as error:
            problems.append(error)
    return reduced


@contextmanager
def _noting_failure(file: File, problems: list[InputError]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(error)
    except OSError as error:
        problems.append(InputError(f"{file.name}: {error.strerror or error}"))


def _described(file: File, number: int | None, rank: Rank) -> Rank:
    process = rank.process if rank.process.rank is not None else replace(rank.process, rank=number)
    times = [trace.start_ns for trace in rank.traces] or [*rank.steps.end_ns[:1], *rank.counters.time_ns[:1]]
    dated = bool(times and times[0] > UNIX_TIME_FROM_NS)
    rank.add(replace(process, host=rank.traces[0].host) if rank.traces else process)
    evidence = "stacks" if file.format.evidence == "log" and len(rank.samples) else file.format.evidence
    rank.add(Origin(file.name, file.format.module, evidence, dated, file.run))
    return rank


def _windows_joined(traced: list[Rank]) -> list[Rank]:
    """One host's traces are windows on one process, unless they were taken at once, or of different models."""
    ranks: list[Rank] = []
    seen = set()
    for rank in sorted(traced, key=lambda rank: max(rank.traces[0].start_ns, UNIX_TIME_FROM_NS)):
        trace = rank.traces[0]
        if (identity := (trace.start_ns // 1000, trace.end_ns // 1000)) in seen:  # a copy, or another format
            continue
        seen.add(identity)
        dated = trace.start_ns > UNIX_TIME_FROM_NS
        alike = [each for each in ranks if _alike(each.traces[0], trace)]
        if alike and not dated:
            trace = trace.shifted(alike[0].traces[-1].end_ns + RUN_GAP_NS - trace.start_ns)
        if owner := next((each for each in alike if each.traces[-1].end_ns <= trace.start_ns), None):
            owner.traces.append(trace)
            owner.add(*rank.notes(Origin), *rank.notes(Notice))
        else:
            ranks.append(rank)
    for rank in ranks:
        if len(rank.traces) > 1:
            rank.add(
                Notice(f"{len(rank.traces)} traces were added up as one job's; `tfscope compare` sets runs apart.")
            )
    return ranks


def _alike(one: Trace, other: Trace) -> bool:
    one_clock = (one.start_ns > UNIX_TIME_FROM_NS) == (other.start_ns > UNIX_TIME_FROM_NS)
    one_host = one.host == other.host or not (one.host and other.host)
    return one_clock and one_host and bool(one.model) == bool(other.model) and same_model(one.model, other.model)
