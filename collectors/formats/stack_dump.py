"""`py-spy dump`, as text or `--json`: where each thread was at one instant."""

from __future__ import annotations

import re

import msgspec

from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.stack_text import Frame, StackList, frame, frame_of
from tfscope.recording import Rank

_THREAD = re.compile(r'^ *Thread (\w+)(?: \([\w+ ]+\))?(?:: "(.*)")? *$', re.MULTILINE)
_PROCESS = re.compile(r"^ *Process (\d{1,9}):", re.MULTILINE)
_FRAME = re.compile(r"^\s+\S+ \(.+\) *$", re.MULTILINE)


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int = 0


class _Thread(msgspec.Struct):
    thread_id: int
    frames: list[_Frame]
    thread_name: str | None = None


def _is_json(source: Source) -> bool:
    return source.text_head.lstrip().startswith("[") and '"owns_gil"' in source.text_head


def recognises(source: Source) -> bool:
    head = source.text_head[:8192]
    thread = _THREAD.search(head)
    return _is_json(source) or bool(thread and head.count("\n", 0, thread.start()) < 12 and _FRAME.search(head))


def read(source: Source) -> list[Rank]:
    stacks = StackList(source)
    if _is_json(source):
        for each in source.json(list[_Thread], "py-spy dump"):
            frames = [frame(one.filename, one.line, one.name) for one in reversed(each.frames)]
            stacks.add(frames, 0, str(each.thread_id), each.thread_name or "")
        return [stacks.rank()]
    threads: list[tuple[list[Frame], str, str, int]] = []
    pid = 0
    for line in map(str.rstrip, source.lines()):
        if process := _PROCESS.match(line):
            pid = int(process[1])
        elif thread := _THREAD.match(line):
            threads.append(([], thread[1], thread[2] or "", pid))
        elif threads and _FRAME.match(line):
            threads[-1][0].append(frame_of(line.strip()))
    for frames, key, name, pid in threads:
        stacks.add(frames[::-1], 0, key, name, pid)
    return [stacks.rank()]
