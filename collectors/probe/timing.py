"""The wrappers that go around TensorFlow's entry points.

`timed_call` and `timed_wait` are on the stack exactly while a recorded call may be, which is how stack samples are
told apart from the time between calls.
"""

from __future__ import annotations

import sys
from threading import get_ident
from typing import TYPE_CHECKING, Any, Callable, Dict, Optional, Tuple

from .calls import Call
from .graphs import Traits
from .outbox import now_ns
from .patches import Function, Wrap

if TYPE_CHECKING:
    from .core import Probe

Args = Tuple[Any, ...]
Kwargs = Dict[str, Any]
Describe = Callable[[Args, Kwargs], Optional[Call]]
Conclude = Callable[[Call, Args, Kwargs, int, bool], None]


def is_eager() -> bool:
    return bool(sys.modules["tensorflow.python.eager.context"].executing_eagerly())


def timed(probe: Probe, describe: Describe, conclude: Conclude | None = None, claims: bool = False) -> Wrap:
    """Record outermost calls. `describe` may decline one; `claims` lets its thread become the training thread."""

    def begin(thread: int, args: Args, kwargs: Kwargs) -> Call | None:
        if not probe.calls.is_training_thread(thread, claims):
            return None
        probe.calls.current[thread] = _PROBING  # what the probe itself asks of TensorFlow is not the job's call
        call = describe(args, kwargs)
        if call is not None:
            if not probe.awake:
                probe.wake()
            probe.calls.begin(call)
        return call

    def end(call: Call, args: Args, kwargs: Kwargs, end_ns: int, succeeded: bool) -> None:
        if get_ident() != probe.calls.thread:
            return
        if conclude is None:
            probe.calls.end(call, end_ns, succeeded)
        else:
            conclude(call, args, kwargs, end_ns, succeeded)

    def wrap(original: Function) -> Function:
        def timed_call(*args: Any, **kwargs: Any) -> Any:
            thread, current = get_ident(), probe.calls.current
            if not probe.on or thread in current:
                return original(*args, **kwargs)
            call, succeeded = None, False
            try:
                call = probe.guard(begin, thread, args, kwargs)
                if call is None:
                    current.pop(thread, None)
                else:
                    current[thread] = call
                result = original(*args, **kwargs)
                succeeded = True
                return result
            finally:
                try:
                    if call is not None:
                        probe.guard(end, call, args, kwargs, now_ns(), succeeded)
                finally:
                    current.pop(thread, None)

        return timed_call

    return wrap


def plain(probe: Probe, name: str, kind: str, eager_only: bool = True) -> Wrap:
    """Record calls whose kind is known beforehand."""
    traits = Traits(kind)
    computes = kind in ("train", "model")

    def describe(args: Args, kwargs: Kwargs) -> Call | None:
        return Call(name, traits, computes, None) if not eager_only or is_eager() else None

    return timed(probe, describe, claims=kind == "train")


def waiting(probe: Probe, name: str, kind: str = "sync") -> Wrap:
    """Record a call only if it turns out to take time."""

    def wrap(original: Function) -> Function:
        def timed_wait(*args: Any, **kwargs: Any) -> Any:
            calls = probe.calls
            if get_ident() != calls.thread or calls.thread in calls.current:
                return original(*args, **kwargs)
            start_ns = now_ns()
            result = original(*args, **kwargs)
            probe.guard(calls.wait, name, kind, start_ns, now_ns())
            return result

        return timed_wait

    return wrap


def around(probe: Probe, before: Function | None = None, after: Function | None = None) -> Wrap:
    """Tell the probe of a call without timing it. Each action gets the call's arguments."""

    def wrap(original: Function) -> Function:
        def observed(*args: Any, **kwargs: Any) -> Any:
            if before is not None:
                probe.guard(before, args, kwargs)
            result = original(*args, **kwargs)
            if after is not None:
                probe.guard(after, args, kwargs)
            return result

        return observed

    return wrap


_PROBING = Call("", Traits("other"), False, None)
