"""Whether a job that has stopped stepping is stuck, or has a reason."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfscope.analyzers.progress.activity import PREPARES, Activity
from tfscope.recording import Rank
from tfscope.recording.notes import SourceLine, SourceLoop
from tfscope.recording.ownership import FRAMEWORK, PROBE, STDLIB, library_of
from tfscope.report.findings import Where
from tfscope.report.progress import ThreadState
from tfscope.report.text import duration

# How long it may take no step: when it is idle, when it spins in the user's code, and when it may have a reason.
IDLE_S, SPINNING_S, EXCUSED_S = 35.0, 45.0, 600.0
# TensorFlow can idle for up to a minute when an iterator is dropped, and then goes on.
DROP_S, _DROPS = 70.0, re.compile(r"^for |\biter\(|\.(fit|evaluate|predict)\(")
_LOOPS = frozenset({"fit", "evaluate", "predict", "_train_with_estimator_spec"})
_SAVING = re.compile(r"save|checkpoint|ckpt|export|upload", re.IGNORECASE)
_VALIDATING = re.compile(r"eval|valid|(?<![a-z])(val|test)(?![a-z])", re.IGNORECASE)
_BY_CHOICE = ("a sleep to end", "standard input", "input or a timer", "the network", "an item from an empty queue")
# A thread that waits for one of these while the job uses a CPU is not spinning: it has handed work to another.
_FOR_WORK_ELSEWHERE = (
    *("a child process", "a pool's worker", "another process", "a future's result", "another thread to end"),
    *("a file or pipe", "a sleep to end"),
)


@dataclass(frozen=True)
class Stall:
    where: Where
    summary: str


def is_excuse(function: str, library: str | None) -> bool:
    """Keras's own evaluation has steps, so it needs none."""
    return bool(_SAVING.search(function) or (library is None and _VALIDATING.search(function)))


class _TrainingLoop:
    """Tells whether a stack is inside the job's training loop, and whether it is inside one of its steps."""

    def __init__(self, rank: Rank, model_frame: int) -> None:
        self._frames = rank.frames
        self._lines = {(each.file, each.line): each for each in rank.notes(SourceLine)}
        self._around_model = self.loops_of(rank.frames.stack(model_frame))

    def loops_of(self, stack: list[int]) -> list[tuple[str, SourceLoop]]:
        """Return the user's loops that the stack is in, innermost first, each with its file."""
        lines = [self._lines.get((self._frames.file[f], int(self._frames.line[f]))) for f in reversed(stack)]
        return [(line.file, loop) for line in lines if line for loop in line.loops]

    def contains(self, stack: list[int]) -> bool:
        return self._is_in_keras(stack) or bool(set(self.loops_of(stack)) & set(self._around_model))

    def is_in_step(self, stack: list[int]) -> bool:
        if self._is_in_keras(stack):
            return not any(self._frames.function[f].startswith("on_epoch") for f in stack)
        return bool(self._around_model) and self._around_model[0] in self.loops_of(stack)

    def _is_in_keras(self, stack: list[int]) -> bool:
        frames = self._frames
        return any(frames.function[f] in _LOOPS and library_of(frames.file[f]) == FRAMEWORK for f in stack)


def stall_of(
    rank: Rank, model_frame: int, stepless_s: float, now_ns: int, began: bool, mid_pass: bool, excused_ns: int
) -> Stall | None:
    """`model_frame` is where it last ran the model, or -1. Unless it `began`, this may be its first step.

    `excused_ns` is when it was last seen saving or validating.
    """
    activity, frames = Activity(rank), rank.frames
    threads, stack, still_ns = activity.threads(), activity.last_stack(), activity.counters_still_since_ns()
    if not (threads and stack and still_ns):
        return None
    loop, waits_for = _TrainingLoop(rank, model_frame), threads[0].waits_for
    joined_late = model_frame < 0 and loop.loops_of(stack) and waits_for not in (None, *_BY_CHOICE)
    if not (loop.contains(stack) or joined_late):
        return None  # it has finished training, or not begun

    libraries, names = [library_of(frames.file[f]) for f in stack], [frames.function[f] for f in stack]
    excused = not began or any(map(is_excuse, names, libraries)) or PREPARES & set(names)
    if not excused:
        stepless_s = min(stepless_s, (now_ns - excused_ns) / 1e9)
    idle_s = min((now_ns - still_ns) / 1e9, stepless_s)
    below = libraries[len(libraries) - libraries[::-1].index(None) :] if None in libraries else [FRAMEWORK]
    culprit = culprit_of(threads)

    may_drop = waits_for is None and (FRAMEWORK in below or _DROPS.search(threads[0].source or ""))
    idle_limit_s = DROP_S if may_drop else IDLE_S
    if idle_s >= (EXCUSED_S if excused else idle_limit_s):
        return _stall(culprit, stepless_s, "no step, and no CPU or I/O")
    if excused or not loop.is_in_step(stack):
        return None

    # At the start of a pass, a busy producer may be filling a buffer.
    in_users_code = set(below) <= {STDLIB, PROBE} or (mid_pass and culprit is not threads[0])
    spins = in_users_code and culprit.waits_for not in _FOR_WORK_ELSEWHERE
    busy_s = min(stepless_s, (now_ns - _last_elsewhere_ns(activity, loop, waits_for)) / 1e9)
    if busy_s >= (SPINNING_S if spins else EXCUSED_S):
        return _stall(culprit, busy_s, "no step, though it is using a CPU, disk or GPU")
    return None


def _last_elsewhere_ns(activity: Activity, loop: _TrainingLoop, waits_for: str | None) -> int:
    """Return when the training thread was last at other work than what it is at now, or 0 if that was not seen.

    A job that comes back from a minute of scoring has taken no step for that long, but was not stuck where it is now.
    """
    in_step: dict[tuple[int, ...], bool] = {}
    for end_ns, stack, waited_for in activity.recent_stacks():
        key = tuple(stack[-1:])
        if key not in in_step:
            in_step[key] = loop.is_in_step(stack)
        if stack and not in_step[key]:
            return end_ns
        if waited_for in _FOR_WORK_ELSEWHERE and waits_for not in _FOR_WORK_ELSEWHERE:
            return end_ns
    return 0


def _stall(culprit: ThreadState, seconds: float, signs: str) -> Stall:
    where = Where(culprit.file, culprit.line, culprit.function)
    wait = f"waits for {culprit.waits_for}" if culprit.waits_for else "is"
    return Stall(where, f"Stuck for {duration(seconds)}: {signs}. It {wait} in {where}.")


def culprit_of(threads: tuple[ThreadState, ...]) -> ThreadState:
    """The training thread, unless it waits for a batch that the user's code is making on another."""
    waits_for_batch = re.search("tf.data|their input|empty queue", threads[0].waits_for or "")
    producers = [
        each
        for each in threads[1:]
        if each.own_code
        and waits_for_batch
        and ("queue" in waits_for_batch[0] or "/tensorflow/" in str(each.stack) or "keras/" in str(each.stack))
    ]
    return producers[0] if producers else threads[0]
