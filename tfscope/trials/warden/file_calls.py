"""The system calls that change files, and which paths each one changes."""

from __future__ import annotations

import errno
import os
from dataclasses import dataclass
from enum import Enum

from tfscope.trials.warden.refusals import Refused
from tfscope.trials.warden.seccomp import NOTIFY, Call, Rule

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW = -100, 0x100, 0x200, 0x400
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MOST_LINKS = 40


class Action(Enum):
    OPEN = "write to"
    MAKE_DIRECTORY = "make the directory"
    MAKE_NODE = "make the special file"
    MAKE_SYMLINK = "make the link"
    REMOVE = "remove"
    REMOVE_DIRECTORY = "remove the directory"
    RENAME = "rename"
    LINK = "link"
    TRUNCATE = "truncate"
    SET_MODE = "change the mode of"
    SET_ATTRIBUTE = "change the owner, times or attributes of"


# Each call's action, and its arguments in order. `path` and `target` are relative to the `at` before them, if any.
_SIGNATURES = {
    "open": (Action.OPEN, "path flags value"),
    "creat": (Action.OPEN, "path value"),
    "openat": (Action.OPEN, "at path flags value"),
    "mkdir": (Action.MAKE_DIRECTORY, "path value"),
    "mkdirat": (Action.MAKE_DIRECTORY, "at path value"),
    "mknod": (Action.MAKE_NODE, "path value"),
    "mknodat": (Action.MAKE_NODE, "at path value"),
    "symlink": (Action.MAKE_SYMLINK, "text path"),
    "symlinkat": (Action.MAKE_SYMLINK, "text at path"),
    "unlink": (Action.REMOVE, "path"),
    "unlinkat": (Action.REMOVE, "at path flags"),
    "rmdir": (Action.REMOVE_DIRECTORY, "path"),
    "rename": (Action.RENAME, "path target"),
    "renameat": (Action.RENAME, "at path at target"),
    "renameat2": (Action.RENAME, "at path at target flags"),
    "link": (Action.LINK, "path target"),
    "linkat": (Action.LINK, "at path at target flags"),
    "truncate": (Action.TRUNCATE, "path value"),
    "chmod": (Action.SET_MODE, "path value"),
    "fchmod": (Action.SET_MODE, "at value"),
    "fchmodat": (Action.SET_MODE, "at path value"),
    "fchmodat2": (Action.SET_MODE, "at path value flags"),
    "chown": (Action.SET_ATTRIBUTE, "path"),
    "lchown": (Action.SET_ATTRIBUTE, "path"),
    "fchown": (Action.SET_ATTRIBUTE, "at"),
    "fchownat": (Action.SET_ATTRIBUTE, "at path _ _ flags"),
    "utime": (Action.SET_ATTRIBUTE, "path"),
    "utimes": (Action.SET_ATTRIBUTE, "path"),
    "futimesat": (Action.SET_ATTRIBUTE, "at path"),
    "utimensat": (Action.SET_ATTRIBUTE, "at path _ flags"),
    "setxattr": (Action.SET_ATTRIBUTE, "path"),
    "lsetxattr": (Action.SET_ATTRIBUTE, "path"),
    "fsetxattr": (Action.SET_ATTRIBUTE, "at"),
    "removexattr": (Action.SET_ATTRIBUTE, "path"),
    "lremovexattr": (Action.SET_ATTRIBUTE, "path"),
    "fremovexattr": (Action.SET_ATTRIBUTE, "at"),
}
_ON_THE_LINK = ("lchown", "lsetxattr", "lremovexattr")
_ATTRIBUTE_ACTIONS = (Action.SET_MODE, Action.SET_ATTRIBUTE)
ATTRIBUTE_CALLS = [name for name, (action, _) in _SIGNATURES.items() if action in _ATTRIBUTE_ACTIONS]
# An `open` that only reads is not held up, so reading data costs what it costs the real job.
RULES = [
    Rule("open", NOTIFY, argument=1, if_any_bit=_WRITING),
    Rule("openat", NOTIFY, argument=2, if_any_bit=_WRITING),
    *(Rule(name, NOTIFY) for name in _SIGNATURES if name not in ("open", "openat")),
]


@dataclass(frozen=True)
class Name:
    """A path as a thread of the job gave it."""

    thread: int
    at: int
    given: str
    follow: bool

    def resolve(self) -> str:
        return resolve(self.thread, self.at, self.given, self.follow)


@dataclass(frozen=True)
class Change:
    action: Action
    names: list[Name]
    """The path, and for a rename or a link, the new path."""
    flags: int
    value: int
    """A mode or a length."""
    text: str
    """What a new symbolic link holds."""

    @property
    def keeps_contents(self) -> bool:
        """Whether the file at the first path has to be copied before the change is made to the copy."""
        if self.action is Action.OPEN:
            return not self.flags & (os.O_TRUNC | os.O_EXCL)
        return self.action in (Action.RENAME, Action.LINK, Action.TRUNCATE, *_ATTRIBUTE_ACTIONS)

    @property
    def is_to_attributes(self) -> bool:
        return self.action in _ATTRIBUTE_ACTIONS


def change_of(call: Call) -> Change:
    action, signature = _SIGNATURES[call.name]
    parameters = signature.split()
    flags = call.integer(parameters.index("flags")) if "flags" in parameters else 0
    if call.name == "creat":
        flags = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
    if action is Action.REMOVE and flags & AT_REMOVEDIR:
        action = Action.REMOVE_DIRECTORY
    follow = _follows_links(call.name, action, flags)
    names, at = [], AT_FDCWD
    for position, parameter in enumerate(parameters):
        if parameter == "at":
            at = call.integer(position)
        elif parameter in ("path", "target"):
            names.append(Name(call.thread, at, call.text(position), follow and parameter == "path"))
    value = call.arguments[parameters.index("value")] if "value" in parameters else 0
    text = call.text(0) if "text" in parameters else ""
    return Change(action, names or [Name(call.thread, at, "", True)], flags, value, text)


def _follows_links(call: str, action: Action, flags: int) -> bool:
    if action is Action.OPEN:
        return not flags & (os.O_NOFOLLOW | os.O_EXCL)
    if action is Action.LINK:
        return bool(flags & AT_SYMLINK_FOLLOW)
    if action in _ATTRIBUTE_ACTIONS:
        return call not in _ON_THE_LINK and not flags & AT_SYMLINK_NOFOLLOW
    return action is Action.TRUNCATE


def resolve(thread: int, at: int, given: str, follow: bool) -> str:
    """Return the path with no links that the kernel will reach. `os.path.realpath` would misread /proc/self."""
    if not given and at == AT_FDCWD:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    if not given.startswith("/"):
        start = f"/proc/{thread}/cwd" if at == AT_FDCWD else f"/proc/{thread}/fd/{at}"
        given = f"{start}/{given or '.'}"
    pending, reached, links = given.rstrip("/").split("/")[::-1], "/", 0
    while pending:
        name = pending.pop()
        path = os.path.normpath(os.path.join(reached, name))
        if path == "/proc/self":
            path = f"/proc/{thread}"
        elif path == "/proc/thread-self":
            path = f"/proc/{thread}/task/{thread}"
        if not (pending or follow) or not os.path.islink(path):
            reached = path
            continue
        links += 1
        if links > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        target = os.readlink(path)
        pending += target.split("/")[::-1]
        if target.startswith("/"):
            reached = "/"
    return reached


def too_large(change: Change, path: str, limit_bytes: int) -> Refused:
    action = f"{change.action.value} {path}, which is over the {limit_bytes / 2**30:.1f} GiB that it copies for a trial"
    return Refused(errno.EFBIG, action, path)
