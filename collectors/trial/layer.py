"""A view of the whole file system that can be written to, made of links, for where there are no overlay mounts.

`root + path` stands for `path`. Each entry starts as a placeholder: a link to the real entry at the same path. A
directory is expanded into a directory of placeholders when something in it is to change, and a file becomes a copy.
All state is on disk, so every process of a copy sees the same Layer.
"""

from __future__ import annotations

import errno
import re
import shutil
import stat
from _thread import get_ident
from contextlib import suppress
from itertools import accumulate
from os import (  # by name: the job's are diverted
    R_OK,
    W_OK,
    access,
    getpid,
    lstat,
    mkdir,
    readlink,
    rename,
    scandir,
    strerror,
    symlink,
    unlink,
)
from os.path import abspath, dirname, isdir, isfile, islink, join

# How much of a working directory is copied beforehand. Programs that walk a tree pass over links, but not over copies.
MOST_ENTRIES, MOST_BYTES, LARGEST_BYTES = 2000, 64 * 2**20, 2**20
_MOST_LINKS = 40
_SAVED = re.compile(r"(-\d+)?\.(index|meta|data-\d+-of-\d+)")


class Layer:
    def __init__(self, root: str, largest_copy_bytes: int) -> None:
        self.root, self._largest_copy_bytes = root, largest_copy_bytes

    def real(self, path: str) -> str:
        """Return the real path that a path stands for."""
        path = abspath(path)
        if (path + "/").startswith(self.root + "/"):
            return path[len(self.root) :] or "/"
        return path

    def inside(self, path: str) -> str:
        """Return the path within the Layer. It may lead through placeholders."""
        return self.root + self.real(path)

    def for_reading(self, path: str) -> str:
        """Return the real path if the Layer has only a placeholder for it, so that it does not look like a link."""
        real, reached = self.real(path), ""
        for name in real.split("/")[1:]:
            reached += "/" + name
            if self._is_placeholder(reached):
                return real
        return self.root + real

    def for_writing(self, path: str, keep: bool = True, follow: bool = True) -> str:
        """Make the path the Layer's own. Without `keep` it is about to be replaced or removed, and is not copied.

        Raises OSError with EFBIG for a file that is too large to copy.
        """
        real = self._without_links(self.real(path), follow)
        self._expand(dirname(real))
        if keep and self._is_placeholder(real):
            if isdir(real):
                self._expand(real)
            elif isfile(real):
                self._copy(real)
        return self.root + real

    def for_replacing(self, path: str) -> str:
        """Put an empty file in the place of a real one."""
        inner = self.for_writing(path, keep=False)
        if self._is_placeholder(self.real(inner)) and isfile(inner):
            self._copy(self.real(inner), with_contents=False)
        return inner

    def for_removing(self, path: str) -> str:
        return self.for_writing(path, keep=False, follow=False)

    def for_checkpoint(self, prefix: str) -> str:
        """TensorFlow's ops name the files themselves, and would write through the links to an earlier checkpoint's."""
        inner = self.for_removing(prefix)
        real = self.real(inner)
        for path in (join(dirname(real), name) for name in _names(dirname(inner))):
            if path.startswith(real) and _SAVED.fullmatch(path[len(real) :]) and self._is_placeholder(path):
                unlink(self.root + path)
        return inner

    def _is_placeholder(self, real: str) -> bool:
        return _link_at(self.root + real) == real

    def _without_links(self, real: str, follow: bool) -> str:
        """Follow the symbolic links that the job sees, so that a file has one place in the Layer."""
        pending, reached, links = real.split("/")[::-1], "/", 0
        while pending:
            path = abspath(join(reached, pending.pop()))
            target = _link_at(self.root + path) if pending or follow else None
            if target is None or target == path:
                reached = path
                continue
            links += 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, strerror(errno.ELOOP), real)
            pending += self.real(join(reached, target)).split("/")[::-1]
            reached = "/"
        return reached

    def _expand(self, real: str) -> None:
        """Make a directory the Layer's own, unless it does not exist."""
        if real != "/":
            self._expand(dirname(real))
        is_missing = real == "/" and not isdir(self.root)
        if not is_missing and not (self._is_placeholder(real) and isdir(real)):
            return
        draft = self._draft()  # other threads may be reading the directory meanwhile
        mkdir(draft)
        for name in _names(real):
            entry = join(real, name)
            target = _link_at(entry)
            if target is None:
                target = entry
            elif target.startswith("/"):
                target = self.root + target
            symlink(target, join(draft, name))
        if not is_missing:
            unlink(self.root + real)
        rename(draft, (self.root + real).rstrip("/"))

    def _copy(self, real: str, with_contents: bool = True) -> None:
        if with_contents and lstat(real).st_size > self._largest_copy_bytes:
            raise OSError(errno.EFBIG, strerror(errno.EFBIG), real)
        draft = self._draft()
        if with_contents:
            shutil.copy2(real, draft)
        else:
            open(draft, "wb").close()
            if access(real, W_OK):
                shutil.copymode(real, draft)
        rename(draft, self.root + real)

    def _draft(self) -> str:
        return f"{self.root}-draft-{getpid()}-{get_ident()}"

    def mirror(self, directory: str) -> str:
        """Each of its directories is made whole or left a link, since `os.walk` would pass over links inside one."""
        self._expand("/")
        directory = self.real(self.for_writing(directory))
        room, pending = MOST_BYTES, [join(directory, name) for name in _names(directory)]
        entries = {path: _entries(path) for path in pending if isdir(path)}
        small = sorted((path for path in entries if entries[path] <= MOST_ENTRIES), key=entries.__getitem__)
        totals = accumulate(entries[path] for path in small)
        pending = [path for path in pending if path not in entries]
        pending += [path for path, total in zip(small, totals) if total <= 5 * MOST_ENTRIES]
        largest_bytes = min(LARGEST_BYTES, self._largest_copy_bytes)
        for path in pending:
            with suppress(FileNotFoundError):  # the real job may be running there
                status = lstat(path)
                if stat.S_ISDIR(status.st_mode) and not (self.root + "/").startswith(path + "/"):
                    self._expand(path)
                    pending += [join(path, name) for name in _names(path)]
                elif stat.S_ISREG(status.st_mode) and status.st_size <= min(largest_bytes, room) and access(path, R_OK):
                    room -= status.st_size
                    self.for_writing(path)
        return self.root + directory


def _link_at(path: str) -> str | None:
    try:
        return readlink(path)
    except OSError:
        return None


def _names(directory: str) -> list[str]:
    try:
        with scandir(directory) as entries:
            return [entry.name for entry in entries]
    except OSError:
        return []


def _entries(directory: str) -> int:
    """It stops counting when they are too many."""
    found = [directory]
    for path in found:
        if len(found) <= MOST_ENTRIES and isdir(path) and not islink(path):
            found += [join(path, name) for name in _names(path)]
    return len(found)
