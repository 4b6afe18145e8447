"""Find steps and epochs in a plain Python loop.

A step is one iteration of the loop that trains (or evaluates), however many TensorFlow calls it makes. A new iteration
shows as a changed loop counter, or as a call from no later in the loop's body than the call before.
"""

from __future__ import annotations

from types import FrameType
from typing import Any

from . import records
from .objects import whole_number
from .outbox import now_ns
from .places import Loop, Place
from .steps import END, EVAL, TRAIN, StepLog

# An inner training loop this short is part of its parent's step: a WGAN's critic, gradient accumulation.
MAX_SUB_STEPS = 16
# Counters are no longer read before a call that has found them unchanged this often, if another finds them changed.
STILL_CALLS = 32


class LoopInference:
    def __init__(self, log: StepLog, no_loop: Loop, launched: bool) -> None:
        self._log, self._no_loop, self._launched = log, no_loop, launched
        self._loops: tuple[Loop, ...] = ()
        self._position: tuple[int, ...] = ()
        self._seen_here: set[str] = set()
        self._stepping: Loop | None = None  # the loop whose step is open
        self._epoch_key: tuple[Loop | None, int, int] | None = None
        self._epoch_loop: Loop | None = None
        self._restarts = 0
        self._reported: set[Loop] = set()
        self._last_trained: Loop | None = None
        self._evaluating: list[Loop] = []  # the loops that made steps before any training
        self._counted = False  # whether the innermost loop's counter had changed when it was last read
        self._usual: tuple[Place, str] | None = None
        """The call that made the last training step, while nothing but that loop's iteration has changed since."""

    def arrive(self, place: Place, frames: list[FrameType], label: str) -> None:
        """A call is about to start: work out which loops have moved on since the last one."""
        loops = place.loops or (self._no_loop,)
        shared = len(loops)
        if loops != self._loops:
            shared, self._usual = 0, None
            while shared < min(len(loops), len(self._loops)) and loops[shared] is self._loops[shared]:
                shared += 1
        if self._usual is not None and self._counted and place.unchanged > STILL_CALLS:
            advanced = None
        else:
            advanced = self._changed_counter(loops, frames, shared)
            self._counted = advanced == len(loops) - 1
            place.unchanged = place.unchanged + 1 if advanced is None else 0
        repeated = place.position == self._position and label in self._seen_here
        if advanced is None and shared and (repeated or place.position < self._position):
            advanced = shared - 1
        if advanced is not None or place.position != self._position:
            self._seen_here.clear()
        self._seen_here.add(label)
        self._loops, self._position = loops, place.position
        first = shared if advanced is None else advanced
        if self._usual is not None and first == len(loops) - 1:
            self._come_round(loops[-1])
        elif first < len(loops):
            self._usual = None
            self._advance(loops[first:], continues=advanced is not None)

    def _changed_counter(self, loops: tuple[Loop, ...], frames: list[FrameType], shared: int) -> int | None:
        """The depth of the outermost loop whose counter shows a new iteration."""
        advanced = None
        for depth, loop in enumerate(loops):
            if loop.read is None:
                continue
            values = loop.read(frames[loop.frame])
            if len(values) > len(loop.counters):
                epoch = values.pop()
                epoch = epoch if type(epoch) is int else None
                if epoch != loop.own_epoch:
                    loop.own_epoch, self._usual = epoch, None
            for at, value in enumerate(values):
                if type(value) is not int:
                    values[at] = _token(value)
            before, loop.values = loop.values, values
            if advanced is None and depth < shared and values != before:
                restarted = type(values[0]) is int and type(before[0]) is int and values[0] < before[0]
                # Only a count that returns to its start says that a parent without a counter has moved on.
                restarted = restarted and values[0] <= 1 and depth > 0 and not loops[depth - 1].counters
                advanced = depth - 1 if restarted else depth
        return advanced

    def _come_round(self, loop: Loop) -> None:
        """What `_advance` comes to for the training loop alone."""
        if loop.stepped_tick == loop.tick:
            self._log.boundary(TRAIN, loop.index)
            self._log.batch_size, loop.began_ns = 0, now_ns()
        loop.tick += 1
        loop.iteration += 1
        if loop.iteration > loop.longest_pass:
            loop.longest_pass = loop.iteration

    def _advance(self, loops: tuple[Loop, ...], continues: bool) -> None:
        """The first loop starts another iteration if it `continues`; the others start a new pass."""
        beginning = []
        for loop in loops:
            if not (continues and loop is loops[0]):
                self._enter(loop)
            # An iteration that made no step (it only fetched, or acted) is the start of the next one's step.
            if loop.iteration == 0 or loop.stepped_tick == loop.tick or loop.kind is None:
                beginning.append(loop)
            loop.tick += 1
            loop.iteration += 1
            loop.longest_pass = max(loop.longest_pass, loop.iteration)
        stepping = [loop for loop in beginning if loop.kind is not None and not loop.routine]
        if stepping:
            self._log.boundary(stepping[-1].kind or TRAIN, stepping[-1].index)
            self._log.batch_size = 0
        began_ns = now_ns()
        for loop in beginning:
            loop.began_ns = began_ns

    def _enter(self, loop: Loop) -> None:
        first_seen = loop.tick == 0
        loop.iteration = loop.index = 0
        if first_seen and not self._launched and self._stepping is None and loop.values:
            loop.index = loop.values[0] if type(loop.values[0]) is int and 0 <= loop.values[0] < 2**40 else 0
        trainer = _training_ancestor(loop)
        if trainer is not None and loop.kind != TRAIN and not (loop.routine and loop.acts):
            loop.routine = trainer.tick - loop.entered_at <= 1
            loop.entered_at = trainer.tick

    def exhausted(self, place: Place) -> None:
        """An iterator ran out. If the training loop goes on all the same, that was the end of an epoch."""
        if place.loops and place.loops[-1] is self._stepping and self._stepping.kind == TRAIN:
            self._restarts, self._usual = self._restarts + 1, None

    def in_training_loop(self, place: Place) -> bool:
        return any(loop.kind == TRAIN for loop in place.loops)

    def finish(self, place: Place, kind: str, name: str, start_ns: int, end_ns: int) -> None:
        """A call has returned: it makes a step, extends one, or does neither."""
        loop = place.loops[-1] if place.loops else self._no_loop
        if kind == "train" and self._usual == (place, name) and loop.stepped_tick != loop.tick:
            log: Any = self._log
            log.add(max(loop.began_ns, log.open[END]), end_ns, TRAIN, log.epoch, loop.index)
            loop.stepped_tick, loop.index = loop.tick, loop.index + 1
        elif kind == "train":
            trainer, before = self._training_loop(loop, name), loop.stepped_tick
            self._step(trainer, TRAIN, place, end_ns)
            if not (trainer is loop is self._stepping and not loop.routine and self._loops == place.loops):
                self._usual = None
            elif loop.stepped_tick != before and loop.iteration > MAX_SUB_STEPS:
                self._usual = place, name
        elif kind == "model" and place.loops and loop.kind != TRAIN and not loop.routine:
            self._step(loop, EVAL, place, end_ns)
        elif kind == "model" and not place.loops and loop.kind != TRAIN and self._log.trained_ns:
            self._lone_prediction(start_ns, end_ns)
        elif self._stepping in place.loops and self._stepping.stepped_tick == self._stepping.tick:
            self._log.extend(end_ns)

    def _lone_prediction(self, start_ns: int, end_ns: int) -> None:
        """Once a model has trained, a call of it outside any loop is a step by itself. Its batch's size is not read."""
        self._log.batch_size, self._stepping = 0, None
        self._log.add(start_ns, end_ns, EVAL, 0, 0)

    def _training_loop(self, loop: Loop, name: str) -> Loop:
        """The loop whose iteration is the step that this training call belongs to."""
        inner, self._last_trained = self._last_trained, loop
        if not loop.trained_by and inner is not None and inner.parent is loop:
            # The same function after a loop is its remainder batch, not the other half of a step.
            if inner.longest_pass > MAX_SUB_STEPS or name in inner.trained_by:
                self._last_trained = inner
                inner.tick, inner.began_ns = inner.tick + 1, self._log.open[END] if self._log.open else now_ns()
                return inner
            inner.kind, self._epoch_key, self._log.epoch = None, None, max(self._log.epoch - 1, 0)
        loop.trained_by.add(name)
        trainer = _training_ancestor(loop)
        return trainer if trainer is not None and loop.longest_pass <= MAX_SUB_STEPS else loop

    def _step(self, loop: Loop, kind: int, place: Place, end_ns: int) -> None:
        log = self._log
        if loop.stepped_tick == loop.tick and loop.kind == kind and (loop is self._stepping or kind == TRAIN):
            if loop is self._stepping:
                log.extend(end_ns)
            return
        start_ns = loop.began_ns
        if kind == TRAIN and loop.kind != TRAIN:
            loop.index = loop.index if loop.kind is None else 0  # what this iteration did so far was not evaluation
            start_ns = min([start_ns, *self._claim_rollouts(loop, place)])
        elif log.open is not None:
            start_ns = max(start_ns, log.open[END])
        if kind == TRAIN:
            self._follow_epochs(loop, place)
        elif loop.kind is None and not log.trained_ns:
            loop.first_began_ns, loop.acts = start_ns, log.batch_size <= 1
            self._evaluating.append(loop)
        epoch = log.epoch if kind == TRAIN or self._epoch_loop in place.loops else 0
        log.add(start_ns, end_ns, kind, epoch, loop.index)
        loop.kind, loop.stepped_tick, loop.index, self._stepping = kind, loop.tick, loop.index + 1, loop
        outermost = place.loops[0] if place.loops else loop
        if outermost not in self._reported and outermost.code is not None:
            self._reported.add(outermost)
            code = outermost.code
            log.outbox.send(records.Loop(outermost.file, code.first_line, code.last_line))

    def _claim_rollouts(self, trainer: Loop, place: Place) -> list[int]:
        """The loops that fed the first training step were no evaluation. That step begins when they did."""
        earlier, self._evaluating, began = self._evaluating, [], []
        for loop in earlier:
            around = _ancestors(loop)
            if trainer in around or (loop.acts and any(each in place.loops for each in (loop, *around))):
                began.append(loop.first_began_ns)
                if loop is trainer:
                    loop.index = 0
                else:
                    loop.routine, loop.entered_at = True, trainer.tick
        return began

    def _follow_epochs(self, loop: Loop, place: Place) -> None:
        named = loop.named_epochs if loop in place.loops else None
        epoch_loop = self._epoch_loop = named or loop.parent
        passes = self._restarts if loop.own_epoch is None else loop.own_epoch
        key = (epoch_loop, epoch_loop.tick if epoch_loop else 0, 0 if named else passes)
        before, self._epoch_key = self._epoch_key, key
        if key == before:
            return
        log = self._log
        if before is not None and before[0] is epoch_loop:
            loop.index = 0
            log.epoch = max(log.epoch, 1) + 1  # the pass before this one was an epoch too, known or not
        elif named:  # any other loop shows itself to be over epochs only by coming round again
            counter = named.values[0]
            joined_late = not self._launched and type(counter) is int and 0 <= counter < 2**30
            log.epoch = max(log.epoch, counter if joined_late else 0) + 1
        elif log.epoch:
            log.epoch += 1
        elif not self._launched and 0 < (loop.own_epoch or 0) < 2**30:
            log.epoch = passes + 1


def _ancestors(loop: Loop) -> list[Loop]:
    return [] if loop.parent is None else [loop.parent, *_ancestors(loop.parent)]


def _training_ancestor(loop: Loop) -> Loop | None:
    outer = loop.parent
    while outer is not None and outer.kind != TRAIN:
        outer = outer.parent
    return outer


def _token(value: Any) -> Any:
    """Something that changes when a loop variable does, without keeping the value alive."""
    number = whole_number(value)
    return (id(value),) if number is None else number
