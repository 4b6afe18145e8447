"""Find the call in the user's source that has led here."""

from __future__ import annotations

import itertools
import sys
from types import FrameType
from typing import Any, Iterator

from .ownership import is_users

KERAS_METHODS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")


def frames() -> Iterator[FrameType]:
    """Yield the caller's frames, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def users_frames() -> list[FrameType]:
    return [frame for frame in frames() if is_users(frame.f_code.co_filename)]


def end_of_call(frame: FrameType) -> tuple[int, int] | None:
    """Return the line and byte at which the frame's current call ends. Python knows them from version 3.11."""
    if not hasattr(frame.f_code, "co_positions"):
        return None
    _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    if line is None or column is None:
        return None
    return line, column


def place_of(frame: FrameType) -> dict[str, Any]:
    """Return the fields of a CallPlace."""
    return {"file": frame.f_code.co_filename, "line": frame.f_lineno, "end": end_of_call(frame)}


def users_call(unless_inside: tuple[str, ...] = ()) -> dict[str, Any] | None:
    frame = users_frame(unless_inside)
    return None if frame is None else place_of(frame)


def users_frame(unless_inside: tuple[str, ...] = ()) -> FrameType | None:
    """Return the user's innermost frame, or None if a library's function with one of these names is in between."""
    for frame in frames():
        if is_users(frame.f_code.co_filename):
            return frame
        if frame.f_code.co_name in unless_inside:
            break
    return None
