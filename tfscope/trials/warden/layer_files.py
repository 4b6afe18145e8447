"""Without overlays, make each change that the job asks for in its Layer instead of the real files.

The kernel makes the call itself when the job's path leads into the Layer. Otherwise the supervisor makes it there.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat

from tfscope.collectors.trial.layer import Layer
from tfscope.trials.warden import file_calls, processes, shared_memory, syscalls
from tfscope.trials.warden.file_calls import AT_FDCWD, Action, Change, Name
from tfscope.trials.warden.layer_reads import LayerReads
from tfscope.trials.warden.linux import libc
from tfscope.trials.warden.plan import Plan, is_within
from tfscope.trials.warden.refusals import Refused
from tfscope.trials.warden.seccomp import NOTIFY, Call, Rule

_BETWEEN_DIRECTORIES = (Action.RENAME, Action.LINK)
_ON_SHARED_FILES = (Action.OPEN, Action.REMOVE, Action.TRUNCATE, Action.SET_MODE, *_BETWEEN_DIRECTORIES)
_LOCKING_COMMANDS = (6, 7, 37, 38)  # F_SETLK and F_SETLKW, for a process and for an open file
LOCK_RULES = [Rule("flock", NOTIFY), Rule("fcntl", NOTIFY, argument=1, if_one_of=_LOCKING_COMMANDS)]


class LayerFiles:
    def __init__(self, plan: Plan) -> None:
        assert plan.layer
        self._plan, self._layer = plan, Layer(plan.layer, plan.largest_copy_bytes)
        self.reads = LayerReads(plan)
        self._log = os.readlink("/proc/self/fd/1")

    def decide(self, call: Call) -> int | None:
        change = file_calls.change_of(call)
        if change.only_reads:
            return self.reads.decide(call)
        paths = [name.resolve() for name in change.names]
        if self._is_harmless(change, paths[0]) or self._is_own_shared_memory(change, paths):
            return None
        try:
            inner = [self._own_path(change, paths[0], change.keeps_contents)]
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            if change.is_to_attributes:
                return 0  # not worth a copy, since only the job would see the change
            raise file_calls.too_large(change, self._layer.real(paths[0]), self._plan.largest_copy_bytes) from None
        inner += [self._own_path(change, path, keep=False) for path in paths[1:]]
        arrives = [name.resolve() for name in change.names] == inner
        # Landlock's first ABI denies every rename and link between directories.
        needs_help = change.action in _BETWEEN_DIRECTORIES and not paths[0].endswith(" (deleted)")
        return None if arrives and not needs_help else _perform(call, change, inner)

    def decide_lock(self, call: Call) -> int | None:
        """A lock on a real file would hold up the real job, even one that is only for reading. It seems to succeed."""
        path = os.readlink(f"/proc/{call.thread}/fd/{call.integer(0)}")
        is_own = is_within(path, self._plan.scratch) or shared_memory.may_use(self._plan.scratch, path)
        return None if is_own else 0

    def before_binding(self, call: Call, path: str) -> None:
        name = Name(call.thread, AT_FDCWD, path, follow=False)
        change = Change(Action.MAKE_NODE, [name], 0, 0, "")
        if self._own_path(change, name.resolve(), keep=False) != name.resolve():
            raise Refused(errno.EACCES, f"make the socket {path}", path)

    def _is_harmless(self, change: Change, path: str) -> bool:
        """Whether it is to a device, a pipe, the copy's log, or one of its own processes."""
        if process := re.match(r"/proc/(\d+)/", path):
            return processes.is_descendant(int(process[1]))
        if path.startswith("/memfd:"):
            return True
        if change.action is not Action.OPEN:
            return False
        with contextlib.suppress(OSError):
            return path == self._log or stat.S_ISCHR(os.stat(path).st_mode)
        return False

    def _is_own_shared_memory(self, change: Change, paths: list[str]) -> bool:
        scratch = self._plan.scratch
        if change.action not in _ON_SHARED_FILES or not all(shared_memory.may_use(scratch, each) for each in paths):
            return False
        if change.action in (Action.REMOVE, Action.RENAME):
            shared_memory.release(scratch, paths[0])
        if change.action in _BETWEEN_DIRECTORIES or (change.action is Action.OPEN and change.flags & os.O_CREAT):
            shared_memory.claim(scratch, paths[-1])
        return True

    def _own_path(self, change: Change, path: str, keep: bool) -> str:
        """Make the path ready for the change, and return where in the copy's own directory that is to be made."""
        layer = self._layer
        if is_within(path, self._plan.scratch) and not is_within(path, layer.root):
            return path
        real = layer.real(path)
        refusal = Refused(errno.EACCES, f"{change.action.value} {real}", real)
        is_kernels = any(is_within(real, top) for top in ("/proc", "/sys", "/dev"))
        if is_kernels and not is_within(real, shared_memory.DIRECTORY):
            raise refusal
        if change.action is Action.OPEN and not keep and not change.flags & os.O_EXCL:
            inner = layer.for_replacing(real)
        else:
            inner = layer.for_writing(real, keep or change.action is Action.REMOVE_DIRECTORY, change.names[0].follow)
        # A link that is left, to a real pipe for example, must not be written through.
        reached = os.path.realpath(inner if change.names[0].follow else os.path.dirname(inner))
        if not is_within(reached, layer.root):
            if not os.path.isdir(os.path.dirname(inner)):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
            raise refusal
        return inner


def _perform(call: Call, change: Change, paths: list[str]) -> int:
    """Make the change to these paths, and return the call's result."""
    path, mode = paths[0], change.value & 0o7777
    match change.action:
        case Action.OPEN:
            descriptor = os.open(path, change.flags | os.O_NONBLOCK, mode)  # a pipe with no reader must not hang us
            try:
                if not change.flags & os.O_NONBLOCK:
                    os.set_blocking(descriptor, True)
                return call.give(descriptor, bool(change.flags & os.O_CLOEXEC))
            finally:
                os.close(descriptor)
        case Action.MAKE_DIRECTORY:
            os.mkdir(path, mode)
        case Action.MAKE_NODE:
            os.mknod(path, change.value & 0xFFFF)
        case Action.MAKE_SYMLINK:
            os.symlink(change.text, path)
        case Action.REMOVE:
            os.unlink(path)
        case Action.REMOVE_DIRECTORY:
            os.rmdir(path)
        case Action.RENAME:
            old, new = map(os.fsencode, paths)
            libc("syscall", syscalls.NUMBERS["renameat2"], AT_FDCWD, old, AT_FDCWD, new, change.flags)
        case Action.LINK:
            os.link(path, paths[1], follow_symlinks=False)
        case Action.TRUNCATE:
            os.truncate(path, change.value)
        case Action.SET_MODE:
            os.chmod(path, mode)
        case Action.SET_ATTRIBUTE:
            os.lstat(path)  # it succeeds where the file exists, and changes nothing
    return 0
