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

PLAN, RESULT, FINISHED = "bench.json", "result.json", "finished"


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
        name = f"bench-{hashlib.sha256(described).hexdigest()[:6]}"
        numbered = (RUNS / f"{name}-{number}" for number in itertools.count(1))
        self.path = wanted or next(path for path in numbered if not (path / FINISHED).exists())
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not (self.path / PLAN).exists():
            if any(self.path.iterdir()):
                raise InputError(f"{self.path}: it holds other files; -o takes a new directory, or a benchmark's")
            (self.path / PLAN).write_bytes(described)
        elif (self.path / PLAN).read_bytes() != described:
            raise InputError(f"{self.path}: it holds a benchmark of other cases; choose another place with -o")
        self.results = [result for path in sorted(self.path.glob(f"*/*/{RESULT}")) if (result := _read(path))]

    def directory(self, case: int, round_: int) -> Path:
        return self.path / f"case-{case + 1}" / (f"run-{round_}" if round_ > 0 else f"warmup-{1 - round_}")

    def add(self, result: Result) -> None:
        path = self.directory(result.case, result.round) / RESULT
        path.with_suffix(".draft").write_bytes(msgspec.json.encode(result))
        os.replace(path.with_suffix(".draft"), path)
        self.results.append(result)

    def finish(self) -> None:
        (self.path / FINISHED).touch()


def _read(path: Path) -> Result | None:
    """A damaged result is run again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Result)
    except msgspec.DecodeError:
        return None
