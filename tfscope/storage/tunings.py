"""The directory in which `tune` leaves its result."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tfscope.recording import InputError
from tfscope.recording.secrets import masked

if TYPE_CHECKING:
    from tfscope.report.tuning import Tuning

RESULT = "tune.json"
PATCH = "changes.patch"
PACKAGE_PATCH = "package.patch"
JOURNAL = "timings.json"
MAX_BYTES = 64 * 2**20


def claim(wanted: Path | None, stem: Path, may_resume: bool = False) -> Path:
    """Return `wanted` if it is new or empty, or has an earlier search to resume. With none, the next free `stem-N`."""
    if wanted and may_resume and (wanted / JOURNAL).is_file():
        return wanted
    if wanted and wanted.exists() and (not wanted.is_dir() or any(wanted.iterdir())):
        raise InputError(f"{wanted}: it holds other files; -o takes a new or empty directory")
    path = wanted or next(each for n in itertools.count(1) if not (each := Path(f"{stem}-{n}")).exists())
    path.mkdir(parents=True, exist_ok=bool(wanted), mode=0o700)
    path.chmod(0o700)  # it may have been there, empty
    return path


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    import fcntl  # Windows lacks it, and can still read a result

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{directory}: another tune is using it") from None
        yield
    finally:
        os.close(descriptor)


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
