"""A benchmark's directory. Each run leaves its own result file, so an interruption loses only the run in hand."""

from __future__ import annotations

import hashlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tfscope.bench.plan import Plan
from tfscope.live.naming import RUNS
from tfscope.recording import InputError
from tfscope.recording.secrets import masked
from tfscope.storage import layout

PLAN, RESULT, FINISHED = "bench.json", ".bench-result.json", "finished"
# A run's directory is also its job's `{out}`, where this name may be the job's. It is only ever read.
FIRST_RESULT = "result.json"
LOG, RECORDING = "output.log", "recording"


@dataclass(frozen=True)
class Result:
    case: int
    round: int
    """From 1; warm-up rounds are 0 and below."""
    status: int
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Journal:
    def __init__(self, wanted: Path | None, plan: Plan) -> None:
        """Without `wanted`, an unfinished benchmark of the same plan is resumed."""
        described = msgspec.json.encode({"version": 1, "plan": plan})
        stored = _without_secrets(described)
        name = f"bench-{hashlib.sha256(described).hexdigest()[:6]}"
        numbered = (RUNS / f"{name}-{number}" for number in itertools.count(1))
        self.path = wanted or next(path for path in numbered if not (path / FINISHED).exists())
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not (self.path / PLAN).exists():
            if any(self.path.iterdir()):
                raise InputError(f"{self.path}: it holds other files; -o takes a new directory, or a benchmark's")
            self.path.chmod(0o700)
            (self.path / PLAN).write_bytes(stored)
        elif _without_secrets((self.path / PLAN).read_bytes()) != stored:
            raise InputError(f"{self.path}: it holds a benchmark of other cases; choose another place with -o")
        found = (_read(run / RESULT) or _read(run / FIRST_RESULT) for run in sorted(self.path.glob("case-*/*/")))
        self.results = [result for result in found if result]

    def directory(self, case: int, round_: int) -> Path:
        return self.path / f"case-{case + 1}" / (f"run-{round_}" if round_ > 0 else f"warmup-{1 - round_}")

    def clear(self, case: int, round_: int) -> Path:
        """An empty directory for a run. What the job of an interrupted one left there is moved aside."""
        directory = self.directory(case, round_)
        if directory.exists():
            layout.remove(directory / RECORDING)
            (directory / RESULT).unlink(missing_ok=True)
            if [entry.name for entry in directory.iterdir()] == [LOG]:
                (directory / LOG).unlink()
            if any(directory.iterdir()):
                names = (directory.with_name(f"interrupted-{number}-{directory.name}") for number in itertools.count(1))
                directory.rename(next(name for name in names if not name.exists()))
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def add(self, result: Result) -> None:
        path = self.directory(result.case, result.round) / RESULT
        path.with_suffix(".draft").write_bytes(msgspec.json.encode(masked(result)))
        os.replace(path.with_suffix(".draft"), path)
        self.results.append(result)

    def finish(self) -> None:
        (self.path / FINISHED).touch()


def _without_secrets(plan: bytes) -> bytes:
    try:
        return msgspec.json.encode(masked(msgspec.json.decode(plan)))
    except msgspec.DecodeError:
        return b""


def _read(path: Path) -> Result | None:
    """A damaged result is run again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Result)
    except (msgspec.DecodeError, OSError):
        return None
