"""Hand what XLA compiled in one copy to the later ones, which then start sooner.

Each copy has a cache directory of its own, since it can write nowhere else. The entries are held in memory in between,
so that nothing is left behind however tfscope ends.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

MOST_BYTES = 256 * 2**20
JAX_DIRECTORY = "JAX_COMPILATION_CACHE_DIR"
# JAX would put the paths of these into each entry's key, and every copy has its own.
JAX_OTHER_CACHES = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"
TENSORFLOW_FLAGS = "TF_XLA_FLAGS"
TENSORFLOW_DIRECTORY = "--tf_xla_persistent_cache_directory"

Variables = frozenset[tuple[str, str]]


class CompilerCaches:
    """A variable can change what a compiler makes, so only copies that are given the same variables share entries."""

    def __init__(self) -> None:
        self.serves_tensorflow = False
        """Older releases abort on the flag, so it is given only once a copy has shown the release."""
        self._entries: dict[Variables, dict[str, bytes]] = {}
        self._bytes = 0

    def lend(self, directory: Path, given: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
        """Fill a copy's directory, and return the variables that lead there. A cache that the user has set stays."""
        directory.mkdir()
        for name, content in self._entries.get(frozenset(given.items()), {}).items():
            (directory / name).write_bytes(content)
        variables = {} if JAX_DIRECTORY in environment else {JAX_DIRECTORY: str(directory), JAX_OTHER_CACHES: "none"}
        flags = environment.get(TENSORFLOW_FLAGS, "")
        if self.serves_tensorflow and TENSORFLOW_DIRECTORY not in flags:
            variables[TENSORFLOW_FLAGS] = f"{flags} {TENSORFLOW_DIRECTORY}='{directory}'".strip()
        return variables

    def collect(self, directory: Path, given: Mapping[str, str]) -> None:
        """Take the new entries of a copy that is between two steps, and so is not writing one."""
        entries = self._entries.setdefault(frozenset(given.items()), {})
        with contextlib.suppress(OSError):
            for path in directory.iterdir():
                is_new_file = path.name not in entries and path.is_file() and not path.is_symlink()
                if is_new_file and self._bytes + path.stat().st_size <= MOST_BYTES:
                    entries[path.name] = path.read_bytes()
                    self._bytes += len(entries[path.name])
