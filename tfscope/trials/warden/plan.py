"""What tfscope tells the warden about one copy."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field

# The warden's status when the sandbox could not be made, and when the job's program could not be started.
NO_SANDBOX, NO_PROGRAM = 125, 127


@dataclass(frozen=True)
class Plan:
    command: list[str]
    directory: str
    """The working directory, as the job sees it."""
    scratch: str
    """The copy's own directory. It is the only place where writes are real."""
    parent: int
    network: bool
    supervised: bool
    """Whether seccomp hands system calls to the supervisor."""
    largest_copy_bytes: int
    """A larger file is not copied so that the job can change it."""
    namespaces: bool = False
    """Whether the warden makes namespaces and overlays itself."""
    wrapper: list[str] = field(default_factory=list)
    """A program that makes them instead. It ends with the command that starts the supervisor."""
    needed: list[str] = field(default_factory=list)
    """Paths that the job is known to use, which get an overlay even in a directory that is too large to list."""
    replaced: dict[str, str] = field(default_factory=dict)
    """For each path at which the job sees a patched file, the file in `scratch` that holds it."""
    layer: str | None = None
    """Without overlays, the root of the Layer that takes the job's writes."""
    landlock_abi: int = 0

    @property
    def has_namespaces(self) -> bool:
        return self.namespaces or bool(self.wrapper)

    def write(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)

    @staticmethod
    def read(path: str) -> Plan:
        with open(path, encoding="utf-8") as file:
            return Plan(**json.load(file))


def is_within(path: str, directory: str) -> bool:
    return (path + "/").startswith(os.path.join(directory, ""))
