"""One reader for each kind of saved file. To add a format, write a module here and list it in FORMATS."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol, cast

from tfscope.collectors.formats.source import Source
from tfscope.recording import InputError, Rank
from tfscope.recording.file_notes import Evidence


class Reader(Protocol):
    def recognises(self, source: Source) -> bool:
        """Judged from the first bytes, never from the name."""

    def read(self, source: Source) -> list[Rank]:
        """Raises InputError for a file that cannot be used."""


class Format(NamedTuple):
    module: str
    evidence: Evidence

    @property
    def reader(self) -> Reader:
        """Imported on demand, so that an XPlane does not wait for the other readers."""
        return cast(Reader, importlib.import_module(f"{__name__}.{self.module}"))


class ForeignFile(InputError):
    """A file that is sound, but not about a job's speed. Among others in a directory, it is no fault."""


# Tried in order. Any text may be a log, so that comes last.
FORMATS = (
    Format("xspace", "trace"),
    Format("events", "log"),
    Format("run_metadata", "trace"),
    Format("cprofile_dump", "stacks"),
    Format("notebook", "log"),
    Format("kaggle_log", "log"),
    Format("horovod", "log"),
    Format("chrometrace", "stacks"),
    Format("speedscope", "stacks"),
    Format("timeline", "trace"),
    Format("trace_json", "trace"),
    Format("flame_graph", "stacks"),
    Format("stack_dump", "dump"),
    Format("folded", "stacks"),
    Format("smi_csv", "gpu"),
    Format("smi_dmon", "gpu"),
    Format("smi_table", "gpu"),
    Format("gpustat", "gpu"),
    Format("cprofile_table", "stacks"),
    Format("logs", "log"),
)


def recognise(source: Source) -> Format:
    if not source.head:
        raise source.error("the file is empty")
    found: Iterator[Format] = (each for each in FORMATS if each.reader.recognises(source))
    if (first := next(found, None)) is None:
        raise ForeignFile(f"{source.name}: not a recording, trace, stack profile, GPU log or training log")
    return first
