"""Tell from a thread's stack what it is waiting for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import StrEnum


class Wait(StrEnum):
    """What a thread waits for. Each value completes the sentence "it waits for …", and is what a report shows."""

    NEXT_BATCH = "the next batch from tf.data"
    TENSORFLOW_OPS = "TensorFlow's ops or their input"
    POOL_WORKER = "a pool's worker"
    EMPTY_QUEUE = "an item from an empty queue"
    FULL_QUEUE = "room in a full queue"
    FUTURE = "a future's result"
    THREAD = "another thread to end"
    LOCK = "a lock"
    LOCK_OR_SEMAPHORE = "a lock or semaphore"
    EVENT = "an event or condition"
    CHILD_PROCESS = "a child process"
    OTHER_PROCESS = "another process"
    NETWORK = "the network"
    INPUT_OR_TIMER = "input or a timer"
    SLEEP = "a sleep to end"
    STANDARD_INPUT = "standard input"
    FILE_OR_PIPE = "a file or pipe"


# Patterns for a library frame's file and function.
_WAITS_IN_FRAME = [
    (r"iterator_ops\.py", "_next_internal|get_next_as_optional|get_next", Wait.NEXT_BATCH),
    (r"multiprocessing/pool\.py", "get|next|wait", Wait.POOL_WORKER),
    (r"/queues?\.py", "get", Wait.EMPTY_QUEUE),
    (r"/queues?\.py", "put", Wait.FULL_QUEUE),
    (r"futures/_base\.py", "result|wait|as_completed", Wait.FUTURE),
    (r"/threading\.py", "join", Wait.THREAD),
    (r"/threading\.py", "acquire|__enter__", Wait.LOCK_OR_SEMAPHORE),
    (r"/threading\.py", "wait|wait_for", Wait.EVENT),
    (r"/subprocess\.py|multiprocessing/process\.py", "wait|communicate|join", Wait.CHILD_PROCESS),
    (r"multiprocessing/(connection|synchronize)\.py", ".*", Wait.OTHER_PROCESS),
    (r"/(socket|ssl)\.py", ".*", Wait.NETWORK),
    (r"/selectors\.py", "select", Wait.INPUT_OR_TIMER),
    (r"eager/execute\.py|client/session\.py", "quick_execute|_call_tf_sessionrun", Wait.TENSORFLOW_OPS),
]
# A wait in C has no frame of its own, so these are patterns for the source line that calls it.
_WAITS_AT_LINE = [
    (r"\bsleep\(", Wait.SLEEP),
    (r"\bos\.(system|wait\w*)\(", Wait.CHILD_PROCESS),
    (r"\.acquire\(|^\s*with\b.*(lock|mutex)", Wait.LOCK),
    (r"\binput\(|stdin", Wait.STANDARD_INPUT),
    (r"\.(recv\w*|accept|connect)\(", Wait.NETWORK),
    (r"\.read\w*\(|\bopen\(", Wait.FILE_OR_PIPE),
]


def wait_of(library_frames: Sequence[tuple[str, str]], source: str | None) -> Wait | None:
    """Return what a thread waits for, or None if its stack does not say.

    `library_frames` are the files and functions below the user's innermost line, outermost first, and `source` is the
    text of that line. The outermost match counts.
    """
    for file, function in library_frames:
        for file_pattern, function_pattern, wait in _WAITS_IN_FRAME:
            if re.search(file_pattern, file) and re.fullmatch(function_pattern, function):
                return wait
    if library_frames or not source:
        return None
    for pattern, wait in _WAITS_AT_LINE:
        if re.search(pattern, source, re.IGNORECASE):
            return wait
    return None
