"""The training thread works, writes or waits while the device has nothing to do."""

from __future__ import annotations

from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.python import PythonWork


class HostWork(PythonWork):
    """The job's own code runs between steps or epochs."""

    @property
    def id(self) -> str:
        if self.where.file is None and self.where.op is None:
            return "host-work"
        return f"host-{(self.where.library or 'work').lower()}"


class SlowCallback(PythonWork):
    """A callback runs the job's own code for every batch."""

    id = "slow-callback"
    title = "A slow callback"


class PythonInGraph(PythonWork):
    """An op runs Python inside the model's graph."""

    id = "host-py-function"
    title = "Python inside the graph"


class ImportInLoop(Symptom):
    """A module is imported after training has begun."""

    id = "host-import"
    title = "Imports"


class Checkpointing(PythonWork):
    """Training waits while checkpoints are saved or restored."""

    id = "io-checkpoint"
    title = "Checkpoints"


class SummaryWriting(PythonWork):
    """Training waits while summaries are written."""

    id = "io-summary"
    title = "Summaries"


class FileAccess(PythonWork):
    """Training waits while files or the terminal are read or written."""

    id = "io-write"


class BlockedWait(PythonWork):
    """The training thread sleeps, or waits for a lock, a socket or a child process."""

    id = "blocked-wait"


class GilWait(Symptom):
    """The line that takes a batch is slow while another thread makes the next one in Python."""

    id = "gil-wait"
    title = "Waiting for the GIL"
