"""The form of the files that hold a process's Workloads: a line of JSON, a body, and a CRC-32 of both.

This module does not decode the body, so the daemon can check and copy a file without importing the analyzers.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import zlib
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

import msgspec

from tfscope.interpreter import start_python

# A recorder brings the cache up to date this often, and a shorter recording gets none.
EVERY_S = 600.0
# Files of this version have no checksum. They are read for good, since they may be a thinned recording's only past.
UNCHECKED_VERSION = 5
MAX_BODY_BYTES = 2**29
_CHECKSUM_BYTES = 4


class Header(msgspec.Struct):
    """The file's first line."""

    version: int = 0
    start_ns: int = 0
    until_ns: int = 0
    follows_ns: int = 0
    """The `until_ns` of the kept file that these Workloads continue, or 0 if there was none."""
    live: bool = False
    """Whether a recorder was writing. If none was, the Workloads hold only for the very files that were there."""
    lost: list[tuple[int, int]] = []
    """Ranges of time whose rows and Workloads are both gone. A start of 0 is the recording's own."""


class State(Enum):
    SOUND = "sound"
    MISSING = "missing"
    DAMAGED = "damaged"
    NEWER = "newer"
    """Sound, but written by a later release. Only a reader that decodes the body can tell."""


@dataclass(frozen=True)
class StoredFile:
    path: Path
    state: State
    header: Header = field(default_factory=Header)
    body: bytes = b""

    @property
    def is_sound(self) -> bool:
        return self.state is State.SOUND


def read(path: Path) -> StoredFile:
    try:
        data = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return StoredFile(path, State.MISSING)
    except OSError:
        return StoredFile(path, State.DAMAGED)
    checked, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if checksum == _checksum_of(checked):
        line, _, body = checked.partition(b"\n")
        with contextlib.suppress(msgspec.DecodeError):
            return StoredFile(path, State.SOUND, msgspec.json.decode(line, type=Header), body)
    # With no checksum, the header cannot be trusted. The body says all that it said, and has zlib's own check.
    body = data.partition(b"\n")[2]
    if _is_one_zlib_stream(body):
        return StoredFile(path, State.SOUND, Header(UNCHECKED_VERSION), body)
    return StoredFile(path, State.DAMAGED)


def write(path: Path, header: Header, body: bytes) -> None:
    """Replace the file, so that a reader or a power cut finds the old one or the new. Raises OSError."""
    checked = msgspec.json.encode(header) + b"\n" + body
    draft = _draft_of(path)
    try:
        with open(draft, "wb") as file:
            file.write(checked + _checksum_of(checked))
            file.flush()
            os.fsync(file.fileno())
        _put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def link(source: Path, path: Path) -> None:
    """Replace the file with a hard link to `source`, which needs no room on the disk. Raises OSError."""
    draft = _draft_of(path)
    try:
        os.link(source, draft)
        _put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.{os.urandom(4).hex()}.draft")


def _put_in_place(draft: Path, path: Path) -> None:
    """A damaged file is moved aside and not overwritten: it may be all that is left of thinned rows."""
    if read(path).state is State.DAMAGED:
        path.replace(draft.with_suffix(".damaged"))
    draft.replace(path)
    with contextlib.suppress(OSError):  # not every system can sync a directory
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _checksum_of(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "big")


def _is_one_zlib_stream(data: bytes) -> bool:
    unpacker = zlib.decompressobj()
    try:
        unpacker.decompress(data, MAX_BODY_BYTES)
    except zlib.error:
        return False
    return unpacker.eof and not unpacker.unused_data


def start_update(directory: Path) -> subprocess.Popen[bytes]:
    """In a process of its own, so that a recorder stays small, and yields its core to the job."""
    code = "import os, sys; os.nice(19); from tfscope.storage.rereading import update; update(sys.argv[1])"
    quiet, variables = subprocess.DEVNULL, {"OPENBLAS_NUM_THREADS": "1"}
    arguments = ["-c", code, str(directory)]
    return start_python(arguments, variables, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
