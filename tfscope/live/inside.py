"""Record the current process, for `tfscope.profile()`. The recorder is a child, so it shares no GIL with the job."""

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

from tfscope.interpreter import start_python
from tfscope.recording import InputError

_PROBE = "_tfscope_probe"


def start_recorder(output: str | None, trace: bool, notebook: bool = False) -> tuple[subprocess.Popen[str], str]:
    """Start the recorder and load its probe. Returns the recorder and the recording's path.

    For a `notebook`, the recorder goes on to write a line on the job to its stdout whenever that changes.
    """
    if sys.platform != "linux":
        raise InputError("recording needs Linux; `tfscope.analyze` reads saved traces and logs anywhere")
    command = ["notebook"] if notebook else sys.argv
    request = json.dumps(
        {"output": output, "trace": trace, "command": command, "pid": os.getpid(), "notebook": notebook}
    )
    recorder = start_python(
        ["-m", __name__, request],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # interrupting a cell must not end the recording
    )
    assert recorder.stdout
    answer = json.loads(recorder.stdout.readline() or '{"error": "the recorder did not start"}')
    if "error" in answer:
        recorder.communicate()
        raise InputError(answer["error"])
    exec(answer["loader"], {})
    return recorder, answer["path"]


def stop_recorder(recorder: subprocess.Popen[str], cut_short_by: str = "") -> None:
    """`cut_short_by` names the exception that ended the block."""
    probe = getattr(sys.modules.get(_PROBE), "current", None)
    if probe is not None:
        probe.finish()
    assert recorder.stdin
    with contextlib.suppress(BrokenPipeError), recorder.stdin:
        recorder.stdin.write(f"{cut_short_by}\n")  # a line, since forked children may hold the pipe open
    recorder.wait()


def _record(output: str | None, trace: bool, command: list[str], pid: int, notebook: bool = False) -> None:
    from tfscope.collectors.mailbox import Mailbox
    from tfscope.live.glance import Glance
    from tfscope.live.naming import claim
    from tfscope.live.watch import POLL_S, Watch
    from tfscope.recording.notes import Notice
    from tfscope.storage import store

    try:
        path = claim(Path(output) if output else None, command)
        store.create(path, command)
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
        glance, said = Glance(path), ""
        os.set_blocking(1, False)  # a kernel that is too busy to read must not hold the recording up
        try:
            while not select.select([sys.stdin], [], [], POLL_S)[0]:
                watch.poll()
                if notebook and (line := glance.line(watch.last_steps, watch.lookout.sentry.status)[:600]) != said:
                    with contextlib.suppress(OSError):
                        os.write(1, json.dumps(said := line).encode() + b"\n")
            if cause := sys.stdin.readline().strip():
                watch.writer.note(Notice(f"The block was cut short by {cause}."))
        except InputError as error:
            watch.alarms.append(f"The recording is lost: {error}.")
        watch.close(job_ended=True)
        for alarm in [] if notebook else watch.alarms:  # the report has them too
            print(f"tfscope: {alarm}", file=sys.stderr)
    finally:
        mailbox.close()


if __name__ == "__main__":
    _record(**json.loads(sys.argv[1]))
