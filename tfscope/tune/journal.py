"""The timings that a search has made. A later one with the same command and directory does not make them again."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tfscope.analyzers.compare.turns import Timing
from tfscope.recording import InputError
from tfscope.storage.private import open_private
from tfscope.storage.tunings import JOURNAL
from tfscope.trials.copy import Variant


@dataclass
class _Stored:
    job: str
    """A digest of the command and the working directory."""
    sources: dict[str, str] = field(default_factory=dict)
    """A digest of each of the job's own files."""
    outcomes: dict[str, Timing | str] = field(default_factory=dict)
    """By a digest of the two variants: their timing, or how the second failed."""
    groups: dict[str, list[list[str]]] = field(default_factory=dict)
    """By a digest of a variant: the names of the changes that were tried on it together."""


class Journal:
    def __init__(self, directory: Path, command: Sequence[str], working_directory: Path) -> None:
        """Raise InputError if the directory has the timings of another job, or of other source."""
        self._path = directory / JOURNAL
        self._stored = _Stored(_digest(repr((list(command), str(working_directory))).encode()))
        self.resumes = self._path.exists()
        if not self.resumes:
            self._save()
            return
        try:
            earlier = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path}: it is damaged ({error}); give -o a new directory") from error
        if earlier.job != self._stored.job:
            raise InputError(f"{directory}: it holds the tuning of another command; give -o a new directory")
        if changed := [file for file, digest in earlier.sources.items() if _digest_of_file(file) != digest]:
            raise InputError(f"{directory}: {changed[0]} has changed since that tuning; give -o a new directory")
        self._stored = earlier

    def note_sources(self, files: Iterable[str]) -> None:
        self._stored.sources |= {file: _digest_of_file(file) for file in files}
        self._save()

    def outcome_of(self, before: Variant, after: Variant) -> Timing | str | None:
        return self._stored.outcomes.get(_digest_of(before) + _digest_of(after))

    def groups_on(self, before: Variant) -> list[list[str]]:
        return self._stored.groups.get(_digest_of(before), [])

    def note(self, before: Variant, after: Variant, names: list[str], outcome: Timing | str) -> None:
        self._stored.outcomes[_digest_of(before) + _digest_of(after)] = outcome
        self._stored.groups.setdefault(_digest_of(before), []).append(names)
        self._save()

    def _save(self) -> None:
        draft = self._path.with_suffix(".draft")
        with open_private(draft) as file:
            file.write(msgspec.json.encode(self._stored))
        draft.replace(self._path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _digest_of_file(file: str) -> str:
    return _digest(Path(file).read_bytes()) if Path(file).is_file() else ""


def _digest_of(variant: Variant) -> str:
    return _digest(repr((sorted(variant.files.items()), sorted(variant.environment.items()))).encode())
