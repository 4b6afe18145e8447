"""The directory in which `tune` leaves its result."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tfscope.recording import InputError
from tfscope.recording.secrets import masked

if TYPE_CHECKING:
    from tfscope.report.tuning import Tuning

RESULT, PATCH = "tune.json", "changes.patch"
MAX_BYTES = 64 * 2**20


def claim(wanted: Path | None, stem: Path) -> Path:
    """`wanted` if it is new or empty, or else the next free `stem-N`."""
    if wanted and wanted.exists() and (not wanted.is_dir() or any(wanted.iterdir())):
        raise InputError(f"{wanted}: it holds other files; -o takes a new or empty directory")
    path = wanted or next(each for n in itertools.count(1) if not (each := Path(f"{stem}-{n}")).exists())
    path.mkdir(parents=True, exist_ok=bool(wanted), mode=0o700)
    path.chmod(0o700)  # it may have been there, empty
    return path


def is_tuning(path: Path) -> bool:
    return (path / RESULT).is_file() or (path.name == RESULT and path.is_file())


def read(path: Path) -> Tuning:
    from tfscope.report.tuning import Tuning

    file = path / RESULT if path.is_dir() else path
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: a result of tune may be at most {MAX_BYTES // 2**20} MiB")
    try:
        return masked(msgspec.json.decode(file.read_bytes(), type=Tuning))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: it is not a result of tune ({error})") from error
