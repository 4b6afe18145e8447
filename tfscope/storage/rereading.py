"""Read a recording at a cost that does not grow with it: its past as Workloads, and only its end as rows."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfscope.analyzers.workload.stretches import Past, long_rank
from tfscope.recording import Rank, Recording
from tfscope.recording.trace import Trace
from tfscope.report.options import Options
from tfscope.storage import cache, store
from tfscope.storage.layout import CACHE, KEPT
from tfscope.storage.stored_past import StoredPast
from tfscope.storage.thinned import moment, thinned_before_ns
from tfscope.storage.windows import add_windows

# A process with no more segments than these is read whole, which is exact, in about a second.
WHOLE_SEGMENTS, WHOLE_BYTES = 150, 4 * 2**20
# An update that has much to catch up on saves this often, so that one which is stopped was not in vain.
CHECKPOINT_S = 15.0


class Follower:
    """One process's directory."""

    def __init__(self, directory: Path, own: tuple[str, ...] = ()) -> None:
        """Workloads depend on whose code is the user's, so with `own` they are made again wherever rows exist."""
        self._directory, self._options = directory, Options(own)
        self._open()

    def _open(self) -> None:
        self.stored = StoredPast(self._directory)
        self._past = self.stored.without_rows() if self._options.own else self.stored.past
        self._stored_until_ns = self._saved_ns = self._past.until_ns

    @property
    def has_epochs(self) -> bool:
        """Whether the job's own epochs are known, in which case `--steps-per-epoch` changes nothing."""
        return len({part.index for part in self._past.whole.epochs}) > 1

    def advance(self) -> None:
        """Take in what has been written since the last call, and save the cache if that is worth it."""
        changes = self.stored.index.refresh()
        if changes.lost or changes.reach_before(self._past.until_ns):  # it was thinned, or a copy has caught up
            self._open()
        index = self.stored.index
        for past in self._past.advancing(index.read, *index.span, self._options):
            self._past = past
        if self._is_worth_saving():
            with contextlib.suppress(OSError):  # a read-only recording opens all the same
                if self.stored.reader_may_save:
                    self.stored.save(self._past)
            self._saved_ns, self.stored.needs_saving = self._past.until_ns, False

    def read(self, damaged: list[Path]) -> Rank:
        self.advance()
        index = self.stored.index
        rank = long_rank(self._past, index.read, index.span[0])
        damaged += [self._directory / name for name in index.damaged]
        return rank

    def warnings(self) -> Iterator[str]:
        yield from self.stored.warnings()
        if self._options.own and self._stored_until_ns:
            yield (
                f"--own applies only from {moment(self._stored_until_ns)}. The earlier detail of "
                f"{self._directory.name} was thinned, so its steps and time are counted, but cannot be attributed anew."
            )

    def _is_worth_saving(self) -> bool:
        past, every_ns = self._past, cache.EVERY_S * 1e9
        if self._options.own or not past.stretches:
            return False
        if self.stored.needs_saving:
            return self.stored.is_thinned or past.until_ns - past.whole.start_ns > every_ns
        return past.until_ns - self._saved_ns > every_ns


def update(directory: str) -> None:
    """Bring the cache up to date, for the process's recorder or for thinning. Raises OSError if it cannot be saved."""
    stored = StoredPast(Path(directory))
    if stored.is_from_newer_release:
        return
    stored.keep_only_copy()
    latest: Past = stored.past
    saved_at = time.monotonic()
    for latest in stored.past.advancing(stored.index.read, *stored.index.span, Options()):
        stored.needs_saving = True
        if time.monotonic() - saved_at > CHECKPOINT_S:
            stored.save(latest)
            saved_at = time.monotonic()
    if stored.needs_saving:
        stored.save(latest)


class Rereader:
    """Gives the recording as it now stands, each time that it is called."""

    def __init__(
        self, path: Path, options: Options | None = None, processes: Sequence[Path] | None = None, live: bool = True
    ) -> None:
        """Unless `live`, a process is read whole if that is quick and loses nothing."""
        self._path, self._options, self._processes, self._live = path, options or Options(), processes, live
        self._followers: dict[Path, Follower] = {}
        self._traces: dict[Path, dict[str, Trace]] = {}
        self._warnings: list[str] = []

    def __call__(self) -> Recording:
        self._warnings = []
        recording = store.read(self._path, self._processes, self.read_rank)
        recording.warnings[:0] = self._warnings
        return recording

    def read_rank(self, directory: Path, damaged: list[Path]) -> Rank:
        is_quick = not self._live and _is_short(directory)
        if is_quick and not _may_be_thinned(directory):
            return self._read_whole(directory, damaged)
        if directory not in self._followers:
            self._followers[directory] = Follower(directory, self._options.own)
        follower = self._followers[directory]
        if not follower.stored.is_thinned and (is_quick or self._marks_out_epochs(follower)):
            return self._read_whole(directory, damaged)
        rank = follower.read(damaged)
        self._warnings += follower.warnings()
        if self._options.steps_per_epoch and not follower.has_epochs:
            self._warnings.append(
                f"--steps-per-epoch was not applied to {directory.name}: epochs are marked out from the first step, "
                "and its early steps were thinned. They are still counted."
            )
        return rank

    def _read_whole(self, directory: Path, damaged: list[Path]) -> Rank:
        rank = store.read_rank(directory, damaged)
        self._traces[directory] = add_windows(rank, self._path, self._traces.get(directory, {}))
        return rank

    def _marks_out_epochs(self, follower: Follower) -> bool:
        """Whether `--steps-per-epoch` takes effect. It counts from the first step, so it needs every row."""
        if not self._options.steps_per_epoch:
            return False
        follower.advance()
        return not follower.has_epochs


def _may_be_thinned(directory: Path) -> bool:
    return (directory / CACHE).exists() or (directory / KEPT).exists() or thinned_before_ns(directory) > 0


def _is_short(directory: Path) -> bool:
    names = store.segment_names(directory)
    try:
        return len(names) <= WHOLE_SEGMENTS and sum(os.path.getsize(directory / name) for name in names) <= WHOLE_BYTES
    except FileNotFoundError:  # it is being thinned now
        return False
