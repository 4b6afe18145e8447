"""Where in the user's program a call comes from: the line, and the loops around it."""

from __future__ import annotations

import re
import sys
from types import CodeType, FrameType
from typing import Any, Callable

from .bytecode import LoopCode, loops_of
from .call_places import end_of_call
from .ownership import is_users
from .variables import reader_of

# Libraries whose own loop runs the steps, without Keras's callbacks to announce them.
_LOOP_OWNER = re.compile(r"/(estimator/estimator|training/evaluation|slim/learning)\.py$")
_KERAS_LOOP = re.compile(r"keras/.*train(er|ing)\w*\.py$")
KERAS_LOOPS = ("fit", "evaluate", "predict", "fit_generator", "evaluate_generator", "predict_generator")
# Code made at run time (exec in a loop) and recursion must not grow the caches without end.
_MAX_CACHED, _MAX_PLACES = 20_000, 5000


class Loop:
    """One loop, reached by one chain of calls, and what has been learnt about it."""

    def __init__(self, code: LoopCode | None, file: str, frame: int, parent: Loop | None) -> None:
        self.code, self.file, self.frame, self.parent = code, file, frame, parent
        self.counters = code.counters if code else ()
        over_epochs = parent is not None and any("epoch" in name.lower() for name in parent.counters)
        self.named_epochs: Loop | None = parent if over_epochs else parent and parent.named_epochs
        """The nearest loop around it whose counter is called an epoch."""
        self.read: Callable[[FrameType], list[Any]] | None = None
        """Its counters, and then its own count of epochs, if it has either."""
        self.values: list[Any] = []
        self.own_epoch: int | None = None  # what its own count of epochs says
        self.tick = 0  # iterations seen, over all passes
        self.iteration = 0  # in this pass
        self.longest_pass = 0
        self.began_ns = 0  # when the step now under way began
        self.index = 0  # of the next step
        self.stepped_tick = 0  # the last iteration that made a step
        self.kind: int | None = None  # a StepKind, once it has made steps
        self.trained_by: set[str] = set()
        self.entered_at = -2  # the training loop's tick when this inner loop last began
        self.acts = False  # whether it runs the model on single examples, as an agent does
        self.first_began_ns = 0  # when its first step began
        self.routine = False  # whether it runs in every iteration of a training loop around it


class Place:
    """A chain of the user's frames, each at one instruction."""

    def __init__(self, position: tuple[int, ...], loops: tuple[Loop, ...], frame: FrameType | None) -> None:
        self.position, self.loops = position, loops
        self.file = frame.f_code.co_filename if frame else None
        self.line = frame.f_lineno if frame else None
        self.end = end_of_call(frame) if frame else None
        self.function = frame.f_code.co_name if frame else None
        self.api: str | None = None
        self.in_keras_loop = False
        self.batch_size = 0  # of the last call from here
        self.inputs_agree = False  # on that size
        self.sites: dict[Any, int] = {}
        self.unchanged = 0  # calls in a row before which no loop counter had changed
        self.habits: dict[int, Any] = {}


class Places:
    def __init__(self) -> None:
        self._codes: dict[int, tuple[CodeType, list[LoopCode] | None]] = {}
        self._places: dict[tuple[int, ...], Place] = {}
        self._loops: dict[tuple[int, ...], Loop] = {}
        self.no_loop = Loop(None, "", 0, None)

    def here(self) -> tuple[Place, list[FrameType]]:
        """The caller's place, and its frames, outermost first. The frames must not be kept."""
        frames, codes = [], self._codes
        chain: tuple[int, ...] = ()
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = id(frame.f_code)
            if (codes.get(code) or self._learn(frame.f_code))[1] is not None:
                frames.append(frame)
                chain = (code, frame.f_lasti, *chain)
            frame = frame.f_back
        frames.reverse()
        return self._places.get(chain) or self._build(chain, frames), frames

    def _learn(self, code: CodeType) -> tuple[CodeType, list[LoopCode] | None]:
        file = code.co_filename
        loops: list[LoopCode] | None = None
        if is_users(file) or _LOOP_OWNER.search(file):
            loops = loops_of(code)
        elif is_keras_loop(code):
            loops = []
        if len(self._codes) > _MAX_CACHED:
            self._codes, self._places, self._loops = {}, {}, {}
        self._codes[id(code)] = code, loops  # holding the code keeps its id unique
        return code, loops

    def _build(self, chain: tuple[int, ...], frames: list[FrameType]) -> Place:
        if len(self._places) > _MAX_PLACES:
            self._places, self._loops = {}, {}
        loops: list[Loop] = []
        for depth, frame in enumerate(frames):
            known = self._codes.get(id(frame.f_code)) or self._learn(frame.f_code)
            for code in known[1] or ():
                if code.first <= frame.f_lasti <= code.last:
                    key = (*chain[: 2 * depth + 1], code.first, code.last)
                    if key not in self._loops:
                        parent, names = loops[-1] if loops else None, code.counters + code.epoch
                        loop = self._loops[key] = Loop(code, frame.f_code.co_filename, depth, parent)
                        loop.read = reader_of(frame.f_code, names) if names else None
                    loops.append(self._loops[key])
        users = [frame for frame in frames if is_users(frame.f_code.co_filename)]
        place = self._places[chain] = Place(chain[1::2], tuple(loops), users[-1] if users else None)
        place.in_keras_loop = any(is_keras_loop(frame.f_code) for frame in frames)
        place.api = _api_called(users[-1]) if users else None
        return place


def is_keras_loop(code: CodeType) -> bool:
    return code.co_name in KERAS_LOOPS and bool(_KERAS_LOOP.search(code.co_filename))


def _api_called(user: FrameType) -> str | None:
    """The outermost public Keras method between the user's frame and here."""
    api = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not user:
        name = frame.f_code.co_name
        if (name in KERAS_LOOPS or name.endswith("_on_batch")) and _KERAS_LOOP.search(frame.f_code.co_filename):
            api = name
        frame = frame.f_back
    return api
