"""A live job's progress, as plain lines."""

from __future__ import annotations

from tfscope.report.progress import Progress, ThreadState
from tfscope.report.text import printable


def lines(progress: Progress) -> list[str]:
    """The summary and, for a stuck job, where every thread is. All safe to print."""
    threads = progress.threads if progress.state == "stuck" else ()
    several_processes = len({thread.pid for thread in threads}) > 1
    described = [line for thread in threads for line in _thread(thread, several_processes)]
    return [printable(line) for line in [progress.summary, *described]]


def _thread(thread: ThreadState, show_pid: bool) -> list[str]:
    name = f"{thread.name} (process {thread.pid})" if show_pid else thread.name
    wait = f" waits for {thread.waits_for}" if thread.waits_for else ""
    where = f"  {name}{wait} in {thread.function} ({thread.file}:{thread.line})"
    return [where, f"      {thread.source}"] if thread.source else [where]
