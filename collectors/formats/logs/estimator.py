"""Estimator's `global_step/sec` and `examples/sec` lines."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise

import numpy as np

from tfscope.collectors.formats import clock
from tfscope.collectors.formats.logs.prefixes import MAX_SPEAKERS, Speaker, in_order, speaker_of
from tfscope.collectors.formats.logs.rows import MAX_FITS, Coarsening, add_fits, logged_rank, number, rows_of
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank
from tfscope.recording.file_notes import Logged
from tfscope.recording.tables import Column

DEFAULT_INTERVAL = 100  # RunConfig's log_step_count_steps
MAX_ROWS, MIN_ROWS_EACH = 400_000, 1_000  # over all ranks; beyond it, neighbouring lines are averaged
# Only the rates are read to the end of a huge log. This many lines show its batch size, interval and pauses.
STUDIED_LINES = 200_000
PAUSE_BETWEEN_RUNS_S = 1.0  # no process starts TensorFlow again sooner
_VALUE = rb"[:=] *(\d[\d.,]*+(?:e[-+]?\d+)?)"
_RATE = re.compile(rb"\n([^\n]*)global_step/sec ?" + _VALUE)
_EXAMPLES = re.compile(rb"examples/sec ?" + _VALUE)
_STEP = re.compile(rb"loss = [^ \n]+, step = (\d{1,12})\b(?: \(([\d.,]+) sec\))?")
_LIFE = re.compile(rb"Graph was finalized|Starting evaluation at|Loss for final step")
_CONFIGURED = re.compile(rb"'_log_step_count_steps': (\d{1,9})")
_CHECKPOINT = re.compile(rb"Saving checkpoints for (\d{1,12}) into")
_ROUND = (1000, 500, 100, 50, 25, 10, 5, 1)
_TIME_OF_DAY = re.compile(rb":\d\d:\d\d[.,\d]*+")


@dataclass
class _Stream:
    """The lines of one speaker."""

    step_s: Coarsening = field(default_factory=Coarsening)
    first_line: int = 0
    last_line: int = 0
    stamps: list[int | None] = field(default_factory=list)
    examples: list[float] = field(default_factory=list)
    steps: list[tuple[int, float]] = field(default_factory=list)
    begins: list[tuple[int, str]] = field(default_factory=list)
    """Each time that a model took its first step: how many rates the log had by then, and the notebook's cell."""
    sessions: int = 0
    """Training sessions that were open when the first rate was logged."""


class Estimator:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._streams: dict[Speaker, _Stream] = defaultdict(_Stream)
        self._rate_lines = self._other_lines = 0
        self._configured: int | None = None
        self._checkpoints: dict[int, int] = {}
        """For each step that was saved, how many rates had been logged before."""
        self._year = source.year

    def feed(self, block: bytes, place: str = "") -> None:
        has_rates = b"global_step/sec" in block
        if has_rates and b"\r" in block:
            block = block.replace(b"\r", b"\n")
        if not self._rate_lines:
            self._study_start(block[: block.find(b"global_step/sec")] if has_rates else block)
        if self._other_lines < STUDIED_LINES or not (self._rate_lines or has_rates):
            for stream, found in self._said(_EXAMPLES, block, b"examples/sec"):
                stream.examples.append(number(found[1]))
            lines, at = self._rate_lines, 0
            for stream, found in self._said(_STEP, block, b", step = "):
                stream.steps.append((int(found[1]), number(found[2] or b"")))
                if int(found[1]) <= 1 and not found[2] and len(stream.begins) <= MAX_FITS:
                    lines, at = lines + block.count(b"global_step/sec", at, found.start()), found.start()
                    stream.begins.append((lines, place))
        if self._rate_lines < STUDIED_LINES and b"Saving checkpoints for " in block:
            self._study_checkpoints(block)
        if has_rates and (rates := _RATE.findall(block)):
            self._take_rates(*zip(*rates, strict=True))
        if len(self._streams) > MAX_SPEAKERS:
            raise self._source.error(f"its lines come from over {MAX_SPEAKERS:,} ranks or threads")

    def _said(self, pattern: re.Pattern[bytes], block: bytes, sign: bytes) -> Iterator[tuple[_Stream, re.Match[bytes]]]:
        for found in pattern.finditer(block) if sign in block else ():
            self._other_lines += 1
            start = block.rfind(b"\n", max(found.start() - 1000, 0), found.start()) + 1
            yield self._streams[speaker_of(block[start : found.start()] if start else b"")], found

    def _study_start(self, block: bytes) -> None:
        if b"_log_step_count_steps" in block and (configured := _CONFIGURED.search(block)):
            self._configured = int(configured[1])
        for stream, found in self._said(_LIFE, block, b"Graph was finalized"):
            stream.sessions += 1 if found[0].startswith(b"Graph") else -1

    def _study_checkpoints(self, block: bytes) -> None:
        lines, at = self._rate_lines, 0
        for found in _CHECKPOINT.finditer(block):
            lines, at = lines + block.count(b"global_step/sec", at, found.start()), found.start()
            self._checkpoints.setdefault(int(found[1]), lines)

    def _interval_from_checkpoints(self, rounds: int) -> int | None:
        """The roundest number of steps that fits the rates logged between two checkpoints."""
        for (before, first_line), (after, last_line) in pairwise(self._checkpoints.items()):
            between = round((last_line - first_line) * rounds / max(self._rate_lines, 1))
            if between > 2 and after > before:
                low, high = (after - before) / (between + 1), (after - before) / (between - 1)
                nearest = (round((after - before) / between / unit) * unit for unit in _ROUND)
                return next((steps for steps in nearest if low <= steps <= high), None)
        return None

    def _take_rates(self, prefixes: tuple[bytes, ...], values: tuple[bytes, ...]) -> None:
        try:
            rates = np.array(list(map(float, values)))
        except ValueError:
            rates = np.array(list(map(number, values)))
        # Without their times, a block's prefixes are few, and each need be parsed only once.
        timeless = _TIME_OF_DAY.sub(b"", b"\n".join(prefixes)).split(b"\n")
        speakers: dict[Speaker, int] = {}
        ids = {prefix: speakers.setdefault(speaker_of(prefix), len(speakers)) for prefix in dict.fromkeys(timeless)}
        said = np.where((rates > 1e-9) & (rates < 1e9), np.fromiter(map(ids.get, timeless), np.int64), len(speakers))
        groups = np.split(np.argsort(said, kind="stable"), np.cumsum(np.bincount(said, minlength=len(speakers))))
        for speaker, lines in zip(speakers, groups, strict=False):
            if not len(lines):
                continue
            stream = self._streams[speaker]
            if not stream.step_s.count:
                stream.first_line = self._rate_lines + int(lines[0])
            stream.last_line = self._rate_lines + int(lines[-1])
            stream.step_s.extend(1 / rates[lines], max(MAX_ROWS // len(self._streams), MIN_ROWS_EACH))
            if self._rate_lines < STUDIED_LINES:
                stream.stamps += [clock.time_ns(prefixes[at][-300:].decode("latin-1"), self._year) for at in lines]
        self._rate_lines += len(values)

    def ranks(self) -> list[Rank]:
        streams = self._streams
        if not self._rate_lines:
            for line, stream in enumerate(streams.values()):
                _rates_from_steps(stream)
                stream.first_line, stream.last_line = line, len(streams)
        speaking = {who: s for who, s in streams.items() if s.step_s.count or (s.examples and not self._rate_lines)}
        chosen = _restarts_joined(_each_once(speaking))
        plain = sum(max(s.sessions, 0) for who, s in streams.items() if not who.thread)
        world = max(plain, sum(max(s.sessions, 0) for who, s in streams.items() if who.thread), 1)
        return [self._rank(who, chosen[who], world) for who in in_order(chosen)]

    def _rank(self, speaker: Speaker, stream: _Stream, world: int) -> Rank:
        label, step_s, stride = self._source.label, stream.step_s.values, stream.step_s.stride
        copies = 2 if _doubled(step_s) and len(set(stream.stamps[:2])) == 1 else 1
        pooled = max(1, min(_pooled(stream) // copies, len(step_s) // copies))
        world = max(pooled, world // copies)
        if not len(step_s):
            rates = np.array([rate for rate in stream.examples if 0 < rate < 1e12] or [np.inf])
            rate = 1 / float(np.mean(1 / rates[len(rates) > 1 :])) if np.isfinite(rates[0]) else None
            notice = f"{label} gives only examples/sec: its first line is left out as warm-up, and steps are unknown."
            return logged_rank(self._source, rows_of([], []), Logged(examples_per_s=rate), notice, speaker=speaker)
        lines, notices = pooled * copies, []
        rounds = step_s[: len(step_s) // lines * lines].reshape(-1, lines).mean(axis=1)
        stamps = stream.stamps[lines * stride - 1 :: lines * stride][: len(rounds)]
        ends_ns = np.array(stamps, np.int64) if stamps and all(stamps) else None
        interval = _interval(stream, rounds, ends_ns, stride) or self._configured
        interval = interval or self._interval_from_checkpoints(len(rounds) * stride)
        if not interval:
            notices.append(
                f"{label} does not say how many steps lie between its lines. Counts and durations assume Estimator's "
                f"default of {DEFAULT_INTERVAL}; the rates do not depend on it."
            )
        if stride > 1:
            notices.append(f"{label} is so long that its lines were averaged in groups, which narrows their spread.")
        counts = np.full(len(rounds), (interval or DEFAULT_INTERVAL) * stride)
        first = max(stream.steps[0][0] - 1, 0) if stream.steps else 0
        if len(stream.begins) < 2 and first + counts.sum() + 1 < (saved := max(self._checkpoints, default=0)):
            notices.append(f"{label} reached step {saved:,}. Only the steps that its rates cover are counted.")
        if saves := sum(stream.first_line < before <= stream.last_line for before in self._checkpoints.values()):
            notices.append(
                f"{label}: its rates include the time of {saves:,} checkpoint{'s' * (saves > 1)}, and of any "
                "evaluation that the same process ran after one."
            )
        index = first + np.cumsum(counts) - counts
        rows = rows_of(counts, counts * rounds, ends_ns, index=index, batch_size=_batch_size(stream))
        facts = Logged(int(len(rows) > 1), pooled=pooled, world=world)
        rank = logged_rank(self._source, rows, facts, *notices, speaker=speaker)
        share = len(rounds) / (stream.last_line - stream.first_line + 1)
        begun = {0: ""} | {max(round((line - stream.first_line) * share), 0): cell for line, cell in stream.begins}
        add_fits(rank, list(begun.items())[: None if pooled == 1 else 1], label)
        return rank


def _rates_from_steps(stream: _Stream) -> None:
    """Ranks other than the chief log only `step = 101 (12.6 sec)`."""
    interval = _step_interval(stream)
    seconds = np.array([seconds for _, seconds in stream.steps if seconds > 0])
    if interval and len(seconds):
        stream.step_s.extend(seconds / interval, MAX_ROWS)


def _each_once(streams: dict[Speaker, _Stream]) -> dict[Speaker, _Stream]:
    """With absl, each message comes twice. Its own form is kept, since that names the thread."""
    lines: Counter[tuple[Speaker, bool]] = Counter()
    for who, stream in streams.items():
        lines[who._replace(thread=""), bool(who.thread)] += stream.step_s.count or len(stream.examples)
    in_absl = {who: 2 * lines[who, True] >= lines[who, False] for who, _ in list(lines)}
    return {who: stream for who, stream in streams.items() if bool(who.thread) == in_absl[who._replace(thread="")]}


def _restarts_joined(streams: dict[Speaker, _Stream]) -> dict[Speaker, _Stream]:
    """A thread that begins after another has logged its last is the same rank, started again."""
    joined: dict[Speaker, _Stream] = {}
    threads: dict[Speaker, list[_Stream]] = defaultdict(list)
    for who, stream in sorted(streams.items(), key=lambda item: item[1].first_line):
        others = threads[who._replace(thread="")]
        over = (s for s in others if s.last_line < stream.first_line and s.step_s.stride == stream.step_s.stride == 1)
        earlier = next(over, None)
        if earlier is None or not _follows(earlier, stream):
            joined[who] = stream
            others.append(stream)
            continue
        earlier.step_s.extend(stream.step_s.values, 2**62)
        earlier.stamps += stream.stamps
        earlier.begins += stream.begins
        earlier.last_line = stream.last_line
    return joined


def _follows(earlier: _Stream, later: _Stream) -> bool:
    """Ranks' logs may have been pasted one after another, so the times decide. One line each is too few to tell."""
    end_ns, start_ns = (earlier.stamps or [None])[-1], (later.stamps or [None])[0]
    return bool(end_ns and start_ns and (start_ns - end_ns) / 1e9 > PAUSE_BETWEEN_RUNS_S and earlier.step_s.count > 1)


def _doubled(step_s: Column) -> bool:
    """Whether two logging handlers each printed every line."""
    pairs = step_s[: len(step_s) // 2 * 2].reshape(-1, 2)
    return len(pairs) > 1 and bool((pairs[:, 0] == pairs[:, 1]).all() and (pairs[1:, 0] != pairs[:-1, 0]).any())


def _pooled(stream: _Stream) -> int:
    """How many ranks' lines a stream mixes: as many as report each step, or else as many as opened a session."""
    steps = np.array([step for step, _ in islice(stream.steps, 10_000)])
    if len(steps) < 2:
        return stream.sessions
    runs = np.diff(np.flatnonzero(np.concatenate([[True], np.diff(steps) != 0, [True]])))
    return int(np.median(np.unique(steps, return_counts=True)[1])) if (runs > 1).mean() > 0.2 else 1


def _step_interval(stream: _Stream) -> int | None:
    gaps = np.diff(np.unique([step for step, _ in stream.steps]))
    return int(np.median(gaps)) if len(gaps) else None


def _interval(stream: _Stream, rounds: Column, ends_ns: Column | None, stride: int) -> int | None:
    """Steps between two lines, from the step numbers beside them, or from their times if those agree."""
    if interval := _step_interval(stream):
        return interval
    if ends_ns is None or len(ends_ns) < 2:
        return None
    low, middle, high = np.percentile(np.diff(ends_ns) / 1e9 / rounds[1 : len(ends_ns)] / stride, [25, 50, 75])
    if not 0.5 < middle < 1e9 or high - low > 0.1 * middle:
        return None
    rounded = float(f"{middle:.1g}")  # coarse timestamps give 99 for 100
    return round(rounded if abs(rounded - middle) <= max(high - low, 0.01 * middle) else middle)


def _batch_size(stream: _Stream) -> int:
    """Both lines come from one measurement, so their ratio is the batch size."""
    step_s = stream.step_s.values
    if not stream.examples:
        return 0
    if stream.step_s.stride > 1:
        step_s = step_s[: max(len(stream.examples) // stream.step_s.stride, 1)]
        size = step_s.mean() / np.mean(1 / np.maximum(stream.examples[: len(step_s) * stream.step_s.stride], 1e-9))
    else:
        pairs = min(len(step_s), len(stream.examples))
        size = np.median(step_s[:pairs] * stream.examples[:pairs])
    return round(float(size)) if 0 < size < 2**31 else 0
