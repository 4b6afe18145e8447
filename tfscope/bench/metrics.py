"""Read a job's own results, such as F1, from its output or from a JSON file that it wrote."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

from tfscope.bench.plan import MetricSource
from tfscope.recording.text import decoded

# Results come at the end of a log, and a results file is small.
MAX_BYTES = 16 * 2**20


def tail(path: Path) -> str:
    with open(path, "rb") as file:
        file.seek(max(path.stat().st_size - MAX_BYTES, 0))
        return file.read().decode(errors="replace")


def read_metric(name: str, source: MetricSource, log: Path, directory: Path, since_s: float) -> float:
    """Raises ValueError with the reason if there is no such number."""
    if source.pattern is not None:
        matches = list(re.finditer(source.pattern, tail(log), re.MULTILINE))
        if not matches:
            raise ValueError("nothing in the output matches its pattern")
        return _number(matches[-1][1 if matches[-1].re.groups else 0])
    path = directory / (source.file or "").replace("{out}", str(log.parent.resolve()))
    try:
        if path.stat().st_mtime < since_s - 0.05:  # file times come from a coarser clock
            raise ValueError(f"{source.file} was left by an earlier run")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{source.file} is larger than {MAX_BYTES // 2**20} MiB")
        return _number(_look_up(json.loads(decoded(path.read_bytes())), source.key or name))
    except OSError as error:
        raise ValueError(f"{source.file}: {error.strerror}") from error
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{source.file} is not valid JSON") from error


def _look_up(document: Any, key: str) -> Any:
    if not isinstance(document, dict):
        raise ValueError(f"the file has no {key}")
    first, _, rest = key.partition(".")
    return document[key] if key in document else _look_up(document.get(first) if rest else None, rest or key)


def _number(value: Any) -> float:
    if isinstance(value, list) and value:  # a Keras history: one value for each epoch
        value = value[-1]
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{str(value)[:40]!r} is not a number")
