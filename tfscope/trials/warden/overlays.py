"""Make a root in which every real file can be seen, and every write goes to an overlay that is thrown away.

It starts as a read-only view of all the real mounts, so whatever gets no overlay is safe, though it cannot be written.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterator

from tfscope.trials.warden import sockets
from tfscope.trials.warden.linux import libc
from tfscope.trials.warden.plan import Plan, is_within

_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE, _RELATIME = 1, 32, 4096, 8192, 16384, 1 << 18, 1 << 21
_STRICT_ATIME = 1 << 24
# A user namespace may not drop these flags of a mount. `statvfs` gives them the values that `mount` takes.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME
_KERNEL_DIRECTORIES = ("/proc", "/sys", "/dev")
# In a larger directory that holds mounts, only the entries that the job is known to use get overlays.
MOST_ENTRIES = 300
# A file beside a mount has no overlay above it, so it is copied beforehand, up to this size.
LARGEST_LOOSE_BYTES = 2**20


def change_root(plan: Plan) -> None:
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    view = _View(plan)
    view.cover("/")
    if os.path.isdir("/dev/shm"):
        view.cover(os.path.realpath("/dev/shm"))
    view.add_kernel_directories()
    view.add_own_files()
    os.chdir(view.root)
    _mount(".", "/", flags=_MOVE)
    os.chroot(".")


def mounts() -> dict[str, str]:
    """Return the type of the file system at each mount point."""
    found = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), line.split()[4])
            found[os.fsdecode(point)] = line.partition(b" - ")[2].split()[0].decode()
    return found


class _View:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._mounts = plan, mounts()
        self._numbers = itertools.count()
        self._changes = os.path.join(plan.scratch, "changes")
        self.root = os.path.join(plan.scratch, "view")
        os.mkdir(self.root)
        os.mkdir(self._changes)
        self._show_read_only("/")
        self._options = self._find_options()

    def _find_options(self) -> str:
        """Changes go to the disk, unless its file system cannot hold an overlay's, as NFS and Docker's cannot."""
        for in_memory in (False, True):
            if in_memory:
                _mount("tmpfs", self._changes, "tmpfs")
            # `volatile` spares the machine a sync of the whole disk when the copy ends.
            for options in ("userxattr,volatile", "userxattr", "redirect_dir=off"):
                trial, lower = self._new_directory(), self._new_directory()
                with contextlib.suppress(OSError):
                    self._mount_overlay(lower, trial, options)
                    if not os.statvfs(trial).f_flag & os.ST_RDONLY:
                        return options
        raise OSError("the kernel mounts no overlay for this user")

    def _new_directory(self) -> str:
        path = os.path.join(self._changes, str(next(self._numbers)))
        os.mkdir(path)
        return path

    def _show_read_only(self, path: str) -> None:
        _mount(path, self.root + path, flags=_BIND | _RECURSIVE)
        for point in {path, *(each for each in self._mounts if is_within(each, path))}:
            if self._mounts.get(point) != "autofs":
                _make_read_only(self.root + point)

    def cover(self, path: str) -> None:
        """Make a directory writable. An overlay would hide the mounts inside one, so such a one is covered by parts."""
        if path in _KERNEL_DIRECTORIES or os.path.islink(path) or not os.path.isdir(path):
            return
        is_automounter = self._mounts.get(path) == "autofs"
        if not is_automounter and not any(point != path and is_within(point, path) for point in self._mounts):
            with contextlib.suppress(OSError):  # some file systems cannot lie under an overlay
                if not os.statvfs(path).f_flag & os.ST_RDONLY:
                    self._mount_overlay(path, self.root + path, self._options)
            return
        children = None if is_automounter else _children(path)
        if children is None:
            children = self._needed_children(path)
        elif os.access(path, os.W_OK):
            self._rebuild(path, children)
        for child in children:
            self.cover(child)

    def _needed_children(self, path: str) -> list[str]:
        below = (os.path.relpath(each, path) for each in self._plan.needed if each != path and is_within(each, path))
        return sorted({os.path.join(path, relative.split("/")[0]) for relative in below})

    def _mount_overlay(self, lower: str, target: str, options: str) -> None:
        upper, work = self._new_directory(), self._new_directory()
        self._copy_foreign_directories(lower, upper)
        os.chmod(upper, _mode_as_own(lower))
        with _descriptors(lower, upper, work) as paths:  # since a comma or a colon in a name would split the options
            layers = "lowerdir={},upperdir={},workdir={}".format(*paths)
            _mount("overlay", target, "overlay", options=f"{layers},{options}")

    def _copy_foreign_directories(self, lower: str, upper: str) -> None:
        """In a user namespace the kernel cannot copy up other users' directories, so make those on needed paths now."""
        directories = set()
        for path in self._plan.needed:
            while path != lower and is_within(path, lower):
                if os.path.isdir(path):
                    directories.add(path)
                path = os.path.dirname(path)
        for path in sorted(directories):
            os.mkdir(os.path.join(upper, os.path.relpath(path, lower)))
        for path in directories:
            os.chmod(os.path.join(upper, os.path.relpath(path, lower)), _mode_as_own(path))

    def _rebuild(self, path: str, children: list[str]) -> None:
        """Put a directory of the copy's own in the place of `path`, with the same entries."""
        own = self._new_directory()
        _mount(own, self.root + path, flags=_BIND)
        for child in children:
            try:
                status = os.lstat(child)
            except OSError:  # it has just been removed, or it is another user's FUSE mount
                continue
            entry = self.root + child
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(child), entry)
            elif stat.S_ISDIR(status.st_mode):
                os.mkdir(entry)
                self._show_read_only(child)
            elif not stat.S_ISREG(status.st_mode):
                continue  # a socket or a pipe leads to a real process
            elif status.st_size <= LARGEST_LOOSE_BYTES and os.access(child, os.R_OK | os.W_OK):
                shutil.copy2(child, entry)
            else:
                _touch(entry)
                self._show_read_only(child)

    def add_kernel_directories(self) -> None:
        """Devices can be written on a read-only mount. /proc shows the new pid namespace."""
        proc = self.root + "/proc"
        _mount("proc", proc, "proc", os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        if os.path.isdir(proc + "/sys"):
            _mount(proc + "/sys", proc + "/sys", flags=_BIND)
            _make_read_only(proc + "/sys")

    def add_own_files(self) -> None:
        """Add the patched files, the sockets that may be reached, and the directory that tfscope reads."""
        for path in sockets.reachable_paths(self._plan.network):
            with contextlib.suppress(OSError):
                self._bind_file(path, path)
        for path, source in self._plan.replaced.items():
            self._bind_file(source, path)
        channel = os.path.join(self._plan.scratch, "io")
        os.makedirs(self.root + channel, exist_ok=True)
        _mount(channel, self.root + channel, flags=_BIND)

    def _bind_file(self, source: str, path: str) -> None:
        target = self.root + os.path.realpath(path)
        if not os.path.lexists(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            _touch(target)
        _mount(source, target, flags=_BIND)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    try:
        libc("mount", os.fsencode(source), os.fsencode(target), kind.encode() or None, flags, options.encode() or None)
    except OSError as error:
        raise OSError(error.errno, f"mounting {kind or source}: {error.strerror}") from None


def _make_read_only(point: str) -> None:
    try:
        present = os.statvfs(point).f_flag
    except OSError:  # the job cannot reach it either
        return
    flags = present & _LOCKED_FLAGS
    if present & os.ST_RELATIME:
        flags |= _RELATIME
    elif not present & os.ST_NOATIME:
        flags |= _STRICT_ATIME
    try:
        _mount("none", point, flags=_REMOUNT | _BIND | _READ_ONLY | flags)
    except OSError:
        # A later mount may hide this one. What shows at its path is then made read-only under its own name.
        if os.path.ismount(point) and not present & os.ST_RDONLY:
            raise


def _children(directory: str) -> list[str] | None:
    """Return None if they are too many, or cannot be listed."""
    try:
        with os.scandir(directory) as entries:
            paths = [entry.path for entry in itertools.islice(entries, MOST_ENTRIES + 1)]
    except OSError:
        return None
    return paths if len(paths) <= MOST_ENTRIES else None


def _mode_as_own(directory: str) -> int:
    """Return the mode that gives a directory's new owner the rights that this user has in the real one."""
    status = os.stat(directory)
    if status.st_uid == os.geteuid():
        return stat.S_IMODE(status.st_mode)
    rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(directory, right))
    return stat.S_IMODE(status.st_mode) & ~0o700 | rights << 6


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


@contextlib.contextmanager
def _descriptors(*directories: str) -> Iterator[list[str]]:
    with contextlib.ExitStack() as stack:
        paths = []
        for directory in directories:
            descriptor = os.open(directory, os.O_PATH)
            stack.callback(os.close, descriptor)
            paths.append(f"/proc/self/fd/{descriptor}")
        yield paths
