"""Signs of life in a job that may be finishing no step: CPU, I/O, GPU, and stacks that change."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from tfscope.analyzers.progress.waits import wait_of
from tfscope.recording import Rank
from tfscope.recording.live_notes import Position
from tfscope.recording.notes import Runtime, SourceLine, Thread
from tfscope.recording.ownership import FRAMEWORK, PROBE, library_of
from tfscope.recording.tables import Column, Samples
from tfscope.report.progress import ThreadState

# Growth a second below which a counter shows only the timers and heartbeats that any idle process has.
IDLE_RATES = {"cpu.process_s": 0.04, "io.read_chars": 32e3, "io.read_bytes": 32e3, "io.write_bytes": 64e3}
# CPU time comes in 10 ms ticks, so a rate is taken over at least this long.
RATE_SPAN_S = 1.5
IDLE_GPU = 0.05
# Only this many of the newest samples are looked at: a week of them says no more about now.
NEWEST_SAMPLES = 200_000
# A thread whose last sample is this much older than the newest has ended.
THREAD_GONE_NS = 500_000_000

# Functions on the stack of a thread that runs the model, and of one that is only tracing or importing.
RUNS_MODEL = frozenset({"_call_flat", "call_flat", "_call_tf_sessionrun", "imperative_grad"})
PREPARES = frozenset({"func_graph_from_py_func", "_find_and_load"})


class Activity:
    """Answers questions about the newest stacks and counters of one rank."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._frames = rank.frames
        self._samples = rank.samples[-NEWEST_SAMPLES:]
        self._names = {(thread.pid, thread.id): thread.name for thread in rank.notes(Thread) if thread.name}
        self._stacks = {int(frame): rank.frames.stack(int(frame)) for frame in np.unique(self._samples.frame)}

    @cached_property
    def _threads(self) -> dict[tuple[int, int], Samples]:
        """Each thread's samples in time order, the training thread first, without tfscope's own threads."""
        samples = self._samples[np.lexsort((self._samples.start_ns, self._samples.thread, self._samples.pid))]
        edges = np.flatnonzero((samples.pid[1:] != samples.pid[:-1]) | (samples.thread[1:] != samples.thread[:-1])) + 1
        bounds = [0, *edges.tolist(), len(samples)] if len(samples) else []
        parts = [samples[start:end] for start, end in pairwise(bounds)]
        parts = [rows for rows in parts if not self._is_probe_thread(rows)]
        threads = {(int(rows.pid[0]), int(rows.thread[0])): rows for rows in parts}
        runtime = self._rank.latest(Runtime)
        pid = self._rank.process.pid

        def precedence(key: tuple[int, int]) -> tuple[bool, ...]:
            stack = self._stacks[int(threads[key].frame[-1])]
            fitting = any(self._frames.function[f] == "fit" and self._library(f) == FRAMEWORK for f in stack)
            return key[0] != pid, not runtime or key[1] != runtime.thread, not fitting, self._name(key) != "MainThread"

        return {key: threads[key] for key in sorted(threads, key=precedence)}

    @cached_property
    def _source_lines(self) -> dict[tuple[str, int], str]:
        return {(line.file, line.line): line.text for line in self._rank.notes(SourceLine)}

    def _name(self, key: tuple[int, int]) -> str:
        return self._names.get(key) or f"thread {key[1]:#x}"

    def _library(self, frame: int) -> str | None:
        return library_of(self._frames.file[frame])

    def _is_probe_thread(self, rows: Samples) -> bool:
        libraries = {self._library(frame) for frame in self._stacks[int(rows.frame[-1])]}
        return PROBE in libraries and self._own_frame(int(rows.frame[-1])) < 0

    def _own_frame(self, frame: int) -> int:
        """Return the innermost frame of the user's code in the stack that ends at `frame`, or -1."""
        own = (f for f in reversed(self._stacks[frame]) if self._library(f) is None)
        return next((f for f in own if self._frames.file[f] != "<string>"), -1)

    def _by_frame(self, rows: Samples, values: dict[int, int]) -> Column:
        return np.array([values[frame] for frame in rows.frame.tolist()])

    def stacks_still_since_ns(self) -> int | None:
        """When the training thread last moved, or another last moved in the user's code. None without stacks."""
        own_frames = {frame: self._own_frame(frame) for frame in self._stacks}
        moved = [position.time_ns for position in self._rank.notes(Position) if position.stirred]
        for order, rows in enumerate(self._threads.values()):
            places = self._by_frame(rows, own_frames) if order else rows.frame
            if order == 0 or places.max() >= 0:
                changes = np.flatnonzero(places[1:] != places[:-1]) + 1
                moved.append(int(rows.start_ns[changes[-1] if len(changes) else 0]))
        return max(moved) if self._threads else None

    def counters_still_since_ns(self) -> int | None:
        """When the job last used a CPU, a disk or a GPU. None if its CPU time was not read."""
        counters = self._rank.counters
        times_ns, _ = counters.series("cpu.process_s")
        if len(times_ns) < 2:
            return None
        active = [int(times_ns[0])]
        for name, idle_rate in IDLE_RATES.items():
            times_ns, values = counters.series(name)
            earlier = np.maximum(np.searchsorted(times_ns, times_ns - int(RATE_SPAN_S * 1e9), "right") - 1, 0)
            span_s = np.maximum((times_ns - times_ns[earlier]) / 1e9, RATE_SPAN_S)
            growing = (values - values[earlier] > idle_rate * span_s) & (np.diff(values, prepend=values[:1]) > 0)
            active += times_ns[growing][-1:].tolist()
        # Only the job's own share counts: the card's use may be a neighbour's.
        on_gpu = (counters.name == "gpu.process_utilisation") & (counters.value > IDLE_GPU)
        return max(active + counters.time_ns[on_gpu][-1:].tolist())

    def model_calls_ns(self) -> Column:
        """When the training thread was seen to enter a tf.function, Session.run or a backward pass anew."""
        rows = next(iter(self._threads.values()), None)
        if rows is None:
            return np.empty(0, np.int64)
        functions = {frame: set(self._frames.function[stack]) for frame, stack in self._stacks.items()}
        runs = {frame: int(bool(names & RUNS_MODEL and not names & PREPARES)) for frame, names in functions.items()}
        return rows.start_ns[1:][np.diff(self._by_frame(rows, runs)) > 0]

    def moves_in_framework(self) -> bool:
        """Whether the training thread was seen in several places in TensorFlow, as any loop of steps would be."""
        rows = next(iter(self._threads.values()), Samples.empty())
        stacks = [self._stacks[frame] for frame in set(rows.frame.tolist())]
        running = [stack for stack in stacks if not PREPARES.intersection(self._frames.function[stack])]
        return sum(FRAMEWORK in map(self._library, stack) for stack in running) > 2

    def last_stack(self) -> list[int]:
        """Return the training thread's newest stack."""
        rows = next(iter(self._threads.values()), None)
        return [] if rows is None else self._stacks[int(rows.frame[-1])]

    def recent_stacks(self) -> Iterator[tuple[int, list[int], str | None]]:
        """Yield the training thread's samples, newest first: when each ended, its stack, and what it waited for."""
        key, rows = next(iter(self._threads.items()), ((0, 0), Samples.empty()))
        waits: dict[int, str | None] = {}
        for end_ns, frame in zip(rows.end_ns[::-1].tolist(), rows.frame[::-1].tolist(), strict=True):
            if frame not in waits:
                waits[frame] = self._state(key, frame).waits_for if self._stacks[frame] else None
            yield end_ns, self._stacks[frame], waits[frame]

    def last_own_stack(self) -> tuple[list[int], int]:
        """Return the training thread's newest stack that has a line of the user's, and when it was seen."""
        rows = next(iter(self._threads.values()), Samples.empty())
        last = next((row for row in reversed(range(len(rows))) if self._own_frame(int(rows.frame[row])) >= 0), None)
        return ([], 0) if last is None else (self._stacks[int(rows.frame[last])], int(rows.end_ns[last]))

    def threads(self) -> tuple[ThreadState, ...]:
        """Return the state of each thread that still existed at the end, the training thread first."""
        last_ns = int(self._samples.end_ns.max(initial=0))
        alive = {key: rows for key, rows in self._threads.items() if rows.end_ns[-1] > last_ns - THREAD_GONE_NS}
        return tuple(self._state(key, int(rows.frame[-1])) for key, rows in alive.items())

    def _state(self, key: tuple[int, int], frame: int) -> ThreadState:
        frames = self._frames
        own = self._own_frame(frame)
        stack = [f for f in self._stacks[frame] if self._library(f) != PROBE] or self._stacks[frame]
        shown = own if own >= 0 else stack[-1]
        library_frames = stack[stack.index(own) + 1 :] if own >= 0 else stack
        file = frames.file[shown]
        line = int(frames.line[shown])
        source = self._source_lines.get((file, line))
        return ThreadState(
            pid=key[0],
            name=self._name(key),
            file=file,
            line=line,
            function=frames.function[shown],
            own_code=own >= 0,
            source=source.strip() if source else None,
            waits_for=wait_of([(frames.file[f], frames.function[f]) for f in library_frames], source),
            stack=tuple(f"{frames.function[f]} ({frames.file[f]}:{frames.line[f]})" for f in stack),
        )
