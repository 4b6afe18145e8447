"""What the supervisor adds to overlays: a limit on the files that they copy, and the renames that they lack."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import tempfile

from tfscope.trials.warden import file_calls
from tfscope.trials.warden.file_calls import Action, Change
from tfscope.trials.warden.plan import Plan, is_within
from tfscope.trials.warden.refusals import Refused
from tfscope.trials.warden.seccomp import Call


class OverlayFiles:
    def __init__(self, plan: Plan) -> None:
        self._limit_bytes = plan.largest_copy_bytes
        self._own: set[str] = set()
        """The files that the copy has made or copied already, which may grow to any size."""

    def decide(self, call: Call) -> int | None:
        change = file_calls.change_of(call)
        if not change.keeps_contents and change.action is not Action.OPEN:
            return None
        paths = [name.resolve() for name in change.names]
        if is_within(paths[0], "/proc"):
            return None
        if change.keeps_contents and self._bytes_to_copy(paths[0]) > self._limit_bytes:
            if change.is_to_attributes:
                return 0  # not worth a copy, since only the job would see the change
            raise file_calls.too_large(change, paths[0], self._limit_bytes)
        if change.action is Action.RENAME and not change.flags:
            return self._rename(change, *paths)
        self._own.update(paths)
        return None

    def before_binding(self, call: Call, path: str) -> None:
        """A socket's file goes to an overlay like any other."""

    def _bytes_to_copy(self, path: str) -> int:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and path not in self._own:
                return status.st_size
        return 0

    def _rename(self, change: Change, old: str, new: str) -> int:
        """The kernel renames nothing from one overlay to another, and no directory that is a real one."""
        try:
            os.rename(old, new)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._move(change, old, new)
        self._own.add(new)
        return 0

    def _move(self, change: Change, old: str, new: str) -> None:
        files = (os.path.join(top, name) for top, _, names in os.walk(old) for name in names)
        if sum(map(self._bytes_to_copy, files)) > self._limit_bytes:
            raise file_calls.too_large(change, old, self._limit_bytes)
        if os.path.isdir(new) and os.listdir(new):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        try:
            with tempfile.TemporaryDirectory(dir=os.path.dirname(new)) as beside:
                os.rename(shutil.move(old, beside), new)
        except OSError as error:
            raise Refused(errno.EXDEV, f"rename {old}", old) from error
