"""The table of trials, which is revised as changes are checked, rehearsed and confirmed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tfscope.recording.secrets import masked
from tfscope.report.findings import Where
from tfscope.report.tuning import Trial
from tfscope.tune.versions import Candidate

Key = tuple[str, Where]


def key_of(candidate: Candidate) -> Key:
    return candidate.trial.name, candidate.trial.where


class Table:
    def __init__(self) -> None:
        self._rows: dict[Key, Trial] = {}

    @property
    def rows(self) -> list[Trial]:
        """Return them in the order in which they were tried, with secrets masked."""
        return list(self._rows.values())

    def __contains__(self, candidate: Candidate) -> bool:
        return key_of(candidate) in self._rows

    def row_of(self, candidate: Candidate) -> Trial:
        return self._rows[key_of(candidate)]

    def write(self, candidates: Iterable[Candidate], **fields: Any) -> None:
        """Set these fields of each candidate's Trial."""
        for each in candidates:
            self._rows[key_of(each)] = masked(replace(self._rows.get(key_of(each), each.trial), **fields))

    def give_up(self, candidates: Iterable[Candidate], reason: str) -> None:
        self.write(candidates, kept=False, reason=reason, relies_on=[])

    def forget(self, candidates: Iterable[Candidate]) -> None:
        """Remove their rows, so that they are tried again."""
        for each in candidates:
            self._rows.pop(key_of(each), None)
