"""What a process's control groups (version 1 or 2) allow it, and what they have taken from it."""

from __future__ import annotations

from io import open as _open
from pathlib import Path

from .guard import attempt

ROOT = Path("/sys/fs/cgroup")
# Version 1 spells "no limit" as a number near 2**63.
UNLIMITED_BYTES = 2**60


def read_text(path: Path | str) -> str:
    """A kernel file's text, or nothing if it is absent or forbidden."""
    return attempt(_read, path) or ""


def _read(path: Path | str) -> str:
    with _open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")


def read_fields(path: Path | str) -> dict[str, int]:
    """The `name value` and `name: value` lines of a kernel file."""
    lines = (line.split() for line in read_text(path).splitlines())
    return {words[0].rstrip(":"): int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}


def _number(path: Path) -> int | None:
    text = read_text(path).strip()
    return int(text) if text.isdecimal() else None


class Cgroup:
    """`membership` is the text of /proc/PID/cgroup. A limit on any ancestor binds too."""

    def __init__(self, membership: str, root: Path = ROOT) -> None:
        quotas = [(_quota(group) or 0.0, group) for group in _groups(membership, root, "cpu") if _quota(group)]
        limits = [(_limit(group) or 0, group) for group in _groups(membership, root, "memory") if _limit(group)]
        self.cores = min(quotas)[0] if quotas else None
        self.memory_bytes = min(limits)[0] if limits else None
        self._cpu = min(quotas)[1] if quotas else None
        self._memory = min(limits)[1] if limits else None
        # A group outside our own cgroup namespace has a path that climbs out of it, and cannot be read.
        self._memory_groups = [] if "/.." in membership else _groups(membership, root, "memory")

    def throttled_s(self) -> float | None:
        stat = read_fields(self._cpu / "cpu.stat") if self._cpu else {}
        if "throttled_usec" in stat:
            return stat["throttled_usec"] / 1e6
        return stat["throttled_time"] / 1e9 if "throttled_time" in stat else None

    def oom_counters(self) -> list[Path]:
        """Return the files whose `oom_kill` field would count this process's kill, from its own group outwards."""
        groups = self._memory_groups[::-1]
        version_2 = [group / "memory.events" for group in groups]
        version_1 = [group / "memory.oom_control" for group in groups]
        # Version 1 counts a kill only in the victim's own group.
        return _with_oom_count(version_2) or _with_oom_count(version_1)[:1]

    def available_bytes(self) -> int | None:
        """Room under the limit, counting file cache that the kernel can drop as room."""
        if self._memory is None or self.memory_bytes is None:
            return None
        used = _number(self._memory / "memory.current") or _number(self._memory / "memory.usage_in_bytes") or 0
        stat = read_fields(self._memory / "memory.stat")
        cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("inactive_file", "active_file"))
        return min(max(self.memory_bytes - used + cache, 0), self.memory_bytes)


def _with_oom_count(files: list[Path]) -> list[Path]:
    return [file for file in files if "oom_kill" in read_fields(file)]


def _groups(membership: str, root: Path, controller: str) -> list[Path]:
    groups = []
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            # In a container the mount's top is the container's own group, and the deeper paths do not exist.
            parts = [part for part in path.split("/") if part not in ("", "..")]
            groups += [root.joinpath(controllers, *parts[:depth]) for depth in range(len(parts) + 1)]
    return groups


def _quota(group: Path) -> float | None:
    quota, _, period = read_text(group / "cpu.max").strip().partition(" ")
    if not quota:
        quota, period = (read_text(group / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period"))
    return int(quota) / int(period) if quota.isdecimal() and period.isdecimal() and int(period) else None


def _limit(group: Path) -> int | None:
    limit = _number(group / "memory.max") or _number(group / "memory.limit_in_bytes")
    return limit if limit and limit < UNLIMITED_BYTES else None
