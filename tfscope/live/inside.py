"""Record the current process, for `tfscope.profile()`.

The recorder is another process, so it shares no GIL with the job. It is not the job's child either, since a job may
wait for all of its children, or count or end them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

from tfscope.interpreter import start_python
from tfscope.recording import InputError

_PROBE = "_tfscope_probe"


@dataclasses.dataclass(frozen=True)
class Recorder:
    orders: IO[str]
    lines: IO[str]
    lifeline: int
    """A pipe that reaches its end when the recorder does."""


def start_recorder(output: str | None, trace: bool, notebook: bool = False) -> tuple[Recorder, str]:
    """Start the recorder and load its probe. Returns the recorder and the recording's path.

    For a `notebook`, the recorder goes on to write a line on the job to its stdout whenever that changes.
    """
    if sys.platform != "linux":
        raise InputError("recording needs Linux; `tfscope.analyze` reads saved traces and logs anywhere")
    command = ["notebook"] if notebook else sys.argv
    request = json.dumps(
        {"output": output, "trace": trace, "command": command, "pid": os.getpid(), "notebook": notebook}
    )
    lifeline, recorders_end = os.pipe()
    try:
        starter = start_python(
            ["-m", __name__, request],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[recorders_end],
            start_new_session=True,  # interrupting a cell must not end the recording
        )
    finally:
        os.close(recorders_end)
    starter.wait()
    assert starter.stdin and starter.stdout
    recorder = Recorder(starter.stdin, starter.stdout, lifeline)
    answer = json.loads(recorder.lines.readline() or '{"error": "the recorder did not start"}')
    if "error" in answer:
        recorder.orders.close()
        recorder.lines.close()
        os.close(lifeline)
        raise InputError(answer["error"])
    exec(answer["loader"], {})
    return recorder, answer["path"]


def stop_recorder(recorder: Recorder, cut_short_by: str = "") -> None:
    """`cut_short_by` names the exception that ended the block."""
    probe = getattr(sys.modules.get(_PROBE), "current", None)
    if probe is not None:
        probe.finish()
    with contextlib.suppress(BrokenPipeError), recorder.orders:
        recorder.orders.write(f"{cut_short_by}\n")  # a line, since forked children may hold the pipe open
    try:
        os.read(recorder.lifeline, 1)
    finally:
        os.close(recorder.lifeline)


def _record(output: str | None, trace: bool, command: list[str], pid: int, notebook: bool = False) -> None:
    from tfscope.collectors.mailbox import Mailbox
    from tfscope.live.naming import claim
    from tfscope.live.status_line import StatusLine
    from tfscope.live.watch import POLL_S, Watch
    from tfscope.recording.notes import Notice
    from tfscope.storage import manifest

    try:
        path = claim(Path(output) if output else None, command)
        manifest.create(path, command)
    except InputError as error:
        print(json.dumps({"error": str(error)}))
        return
    mailbox = Mailbox(trace=trace, quiet=notebook)
    try:
        watch = Watch(path, pid, "run", mailbox)
        shown = tuple(command) if notebook else watch.process.command
        watch.writer.note(dataclasses.replace(watch.process, start_ns=time.time_ns(), command=shown))
        loader = mailbox.loader_source(time.time_ns() + 3600 * 10**9, launched=True)
        print(json.dumps({"path": str(path), "loader": loader}), flush=True)
        status_line = StatusLine(path)
        sent = ""
        os.set_blocking(1, False)  # a kernel that is too busy to read must not hold the recording up
        try:
            while not select.select([sys.stdin], [], [], POLL_S)[0]:
                watch.poll()
                if not notebook:
                    continue
                line = status_line.update(watch.last_steps, watch.health.detector.status)[:600]
                if line != sent:
                    sent = line
                    with contextlib.suppress(OSError):
                        os.write(1, json.dumps(line).encode() + b"\n")
            if cause := sys.stdin.readline().strip():
                watch.writer.note(Notice(f"The block was cut short by {cause}."))
        except InputError as error:
            watch.alarms.append(f"The recording is lost: {error}.")
        watch.close(job_ended=True)
        watch.store_source_edits()
        for alarm in [] if notebook else watch.alarms:  # the report has them too
            print(f"tfscope: {alarm}", file=sys.stderr)
    finally:
        mailbox.close()


if __name__ == "__main__":
    if os.fork():
        os._exit(0)
    _record(**json.loads(sys.argv[1]))
