"""A live job's recent stack samples: when it last ran the model, and which line has got slower."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from tfscope.analyzers.incidents.stalls import is_excuse
from tfscope.analyzers.progress.activity import PREPARES, RUNS_MODEL
from tfscope.analyzers.progress.speed import TrainingSpan
from tfscope.recording.ownership import FRAMEWORK, library_of
from tfscope.recording.tables import Frames, Samples

KEPT_NS = 240 * 10**9
KEPT_SAMPLES = 20_000
# The model's share of the time is too uncertain in a span with less time or fewer samples than this.
SPAN_NS = 6 * 10**9
SPAN_SAMPLES = 24
# A line is to blame if it accounts for this share of the time that a step has gained.
BLAMED_SHARE = 0.4
# A line that training does not wait for is a suspect only if its share of the time has risen by this much.
BACKGROUND_RISE = 0.2
# A line that calls the framework may be slow only because the framework is, so its time counts for this much.
FRAMEWORK_CALL_WEIGHT = 0.5

Line = tuple[str, int, str]
"""A file, a line number and a function."""


class _StackFacts(NamedTuple):
    own_line: Line | None = None
    """The innermost line of the user's code."""
    in_framework: bool = False
    """Whether that line has called the framework."""
    called_by_framework: bool = False
    """Whether the framework called that line's function, or one above it."""
    runs_model: bool = False
    prepares: bool = False
    """Whether it is tracing or importing."""
    is_excused: bool = False
    """Whether it is saving or validating."""

    def with_frame(self, file: str, line: int, function: str) -> _StackFacts:
        """Return the facts of this stack with one more frame at its inner end."""
        library = library_of(file)
        facts = self
        if library is None and not self.prepares:
            called_by_framework = self.called_by_framework or self.in_framework
            facts = _StackFacts(own_line=(file, line, function), called_by_framework=called_by_framework)
        elif function in PREPARES:
            facts = self._replace(prepares=True, runs_model=False)
        elif library == FRAMEWORK and not self.prepares:
            facts = self._replace(in_framework=True, runs_model=self.runs_model or function in RUNS_MODEL)
        if self.is_excused or (not facts.prepares and is_excuse(function, library)):
            facts = facts._replace(is_excused=True)
        return self if facts == self else facts  # most frames change nothing, and so share one tuple


class _OpenSpan:
    """Sums the training thread's samples until there are enough to tell the model's share of the time."""

    def __init__(self) -> None:
        self._start_ns = 0
        self._end_ns = 0
        self._sampled_ns = 0
        self._model_ns = 0
        self._samples = 0

    def add(self, start_ns: int, end_ns: int, in_model: bool) -> None:
        self._start_ns = self._start_ns or start_ns
        self._end_ns = end_ns
        self._sampled_ns += end_ns - start_ns
        self._samples += 1
        if in_model:
            self._model_ns += end_ns - start_ns

    @property
    def is_full(self) -> bool:
        return self._sampled_ns >= SPAN_NS and self._samples >= SPAN_SAMPLES

    def closed(self) -> TrainingSpan | None:
        model_s = self._model_ns / self._sampled_ns * (self._end_ns - self._start_ns) / 1e9
        return TrainingSpan(self._start_ns, self._end_ns, model_s) if model_s else None


class RecentStacks:
    def __init__(self) -> None:
        self.samples = Samples.empty()
        self.model_frame = -1
        """The innermost frame of the stack in which the model last ran, or -1."""
        self.model_entries = 0
        """How often the training thread has been seen to enter the model."""
        self.entered_model_ns = 0
        self.excused_ns = 0
        """When the training thread was last seen saving or validating."""
        self._facts: list[_StackFacts] = []
        self._frames: list[Frames] = []
        self._training_thread: tuple[int, int] | None = None
        self._last_frame = -1
        self._model_ns_by_line: Counter[Line] = Counter()
        self._span = _OpenSpan()

    @property
    def frames(self) -> Frames:
        self._frames = [Frames.concat(self._frames)]
        return self._frames[0]

    @property
    def sampled_until_ns(self) -> int:
        return int(self.samples.end_ns.max(initial=0))

    @property
    def model_line(self) -> Line | None:
        """The user's line that last called the model."""
        return self._facts[self.model_frame].own_line if self.model_frame >= 0 else None

    def add_frames(self, frames: Frames) -> None:
        self._frames.append(frames)
        for parent, file, line, function in frames.as_rows():
            above = self._facts[parent] if parent >= 0 else _StackFacts()
            self._facts.append(above.with_frame(file, line, function))

    def add_samples(self, samples: Samples) -> list[TrainingSpan | None]:
        """Return the spans that these samples complete, in model seconds.

        None stands for a span in which the line that usually calls the model was not seen.
        """
        joined = Samples.concat([self.samples, samples])
        self.samples = joined[joined.end_ns > joined.end_ns.max() - KEPT_NS][-KEPT_SAMPLES:]
        spans = []
        for start_ns, end_ns, pid, thread, frame in sorted(samples.as_rows()):
            facts = self._facts[frame]
            if facts.runs_model and facts.own_line and not facts.called_by_framework:
                self.model_frame = frame
                self._training_thread = (pid, thread)
                self._model_ns_by_line[facts.own_line] += end_ns - start_ns
                if frame != self._last_frame:
                    self.entered_model_ns = start_ns
                    self.model_entries += 1
            if (pid, thread) != self._training_thread:
                continue

            self._last_frame = frame
            if facts.is_excused:
                self.excused_ns = end_ns
            [(usual_line, _)] = self._model_ns_by_line.most_common(1)
            self._span.add(start_ns, end_ns, in_model=facts.runs_model and facts.own_line == usual_line)
            if self._span.is_full:
                spans.append(self._span.closed())
                self._span = _OpenSpan()
        return spans

    def line_to_blame(self, since_ns: int, now_ns: int, slowdown: float, is_starved: bool) -> Line | None:
        """Return the line that accounts for much of a slowdown, if one does.

        A thread that sits at one line throughout is not to blame. Nor is one that makes batches, unless the job
        `is_starved`: py-spy does not say when such a thread leaves Python.
        """
        before = self._shares(0, since_ns - SPAN_NS // 2, all_threads=is_starved)
        after = self._shares(since_ns, now_ns, all_threads=is_starved)
        gains: dict[Line, float] = {}
        for (line, is_awaited), share in after.items():
            share_before = before.get((line, is_awaited), 0)
            if is_awaited or (before and share > share_before + BACKGROUND_RISE):
                gains[line] = (share * slowdown - share_before) / (slowdown - 1)
        worst = max(gains, key=gains.__getitem__, default=None)
        return worst if worst and gains[worst] >= BLAMED_SHARE else None

    def _shares(self, start_ns: int, end_ns: int, all_threads: bool) -> dict[tuple[Line, bool], float]:
        """Return each line's share of a stretch of time, keyed by the line and whether training waits for it."""
        sampled_ns: Counter[tuple[int, int]] = Counter()
        spent_ns: dict[tuple[Line, bool], float] = defaultdict(float)
        for first_ns, last_ns, pid, thread, frame in self.samples.as_rows():
            length_ns = min(last_ns, end_ns) - max(first_ns, start_ns)
            if length_ns <= 0:
                continue
            sampled_ns[pid, thread] += length_ns
            facts = self._facts[frame]
            trains = (pid, thread) == self._training_thread
            if facts.own_line and not facts.runs_model and (all_threads or trains):
                weight = FRAMEWORK_CALL_WEIGHT if facts.in_framework else 1
                spent_ns[facts.own_line, facts.called_by_framework or trains] += length_ns * weight
        return {key: value / max(sampled_ns.values()) for key, value in spent_ns.items()}
