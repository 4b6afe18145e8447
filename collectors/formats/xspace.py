"""The profiler's `.xplane.pb`, from TensorFlow or JAX."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from tfscope.collectors.formats.source import Source
from tfscope.collectors.xplane import looks_like_xplane, read_xplane
from tfscope.recording import InputError, Rank


def recognises(source: Source) -> bool:
    return looks_like_xplane(source.head)


def read(source: Source) -> list[Rank]:
    if not source.compressed:
        return _read(source, source.path)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace")
        with open(path, "wb") as file:
            file.writelines(source.chunks())
        return _read(source, path)


def _read(source: Source, path: Path) -> list[Rank]:
    try:
        return [Rank(traces=[replace(read_xplane(path), path=source.name)])]
    except InputError as error:
        raise source.error(str(error).removeprefix(f"{path}: ")) from None
