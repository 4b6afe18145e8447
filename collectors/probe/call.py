"""A call into the framework, and what is remembered of one that keeps coming back."""

from __future__ import annotations

import sys
import weakref
from types import CodeType, FrameType
from typing import Any, Callable

from .graphs import Traits
from .places import Place
from .splice import Underway


class Call(Underway):
    """One call in progress. Hooks that fire inside it add what they learn."""

    __slots__ = "concrete eager flags graph habit inputs name place size start_ns subject traits".split()  # noqa: SIM905

    def __init__(self, finish: Callable[[Call], Any], name: str, traits: Traits, eager: bool, inputs: Any) -> None:
        self.finish, self.name, self.traits, self.eager, self.inputs = finish, name, traits, eager, inputs
        self.open = self.failed = False
        self.flags = 0
        self.size: int | None = None
        """The batch size, which is measured only if a step needs it. 0 means that the inputs do not show one."""
        self.graph: str | None = None
        self.concrete: Any = None
        self.subject: Any = None
        """The function or dataset that is called or read."""
        self.habit: Habit | None = None
        self.place: Place
        self.start_ns: int


class Habit(Call):
    """A call that a loop makes again and again. It is used for each, and only checked against what is known of it.

    Between two calls the processor's caches go cold, so each bytecode here costs the job many times its usual time.
    """

    def __init__(self, like: Call, finish: Callable[[Any], Any]) -> None:
        super().__init__(finish, like.name, like.traits, like.eager, None)
        self.place, self.otherwise, self.weakly = like.place, like.finish, weakref.ref(self)
        self.of: Callable[[], Any] = nothing
        self.route: list[tuple[int, CodeType, int]] = []
        """The depth, code and instruction of the frames that make its place."""
        self.then: Habit | None = None
        self.graph_run: Callable[[], Any] = nothing
        self.measure: Callable[[Any], Any] | None = None
        self.measured: Any = None
        self.known = like.traits
        self.site = -1
        self.size = 0


def nothing() -> None:
    return None


def route_to(frames: list[FrameType]) -> list[tuple[int, CodeType, int]]:
    """Depths count from the caller."""
    route: list[tuple[int, CodeType, int]] = []
    frame: Any = sys._getframe(1)
    depth = 0
    for wanted in reversed(frames):
        while frame is not wanted:
            frame, depth = frame.f_back, depth + 1
        route.insert(0, (depth, frame.f_code, frame.f_lasti))
    return route
