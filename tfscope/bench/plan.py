"""What to run: cases from the command line, or a matrix from a TOML file."""

from __future__ import annotations

import itertools
import re
import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from tfscope.recording import InputError
from tfscope.recording.text import decoded

MAX_FILE_BYTES, MAX_CASES = 2**20, 500


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    """A shell command. `{out}` stands for a directory of the run's own."""


class MetricSource(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The last match of `pattern` in the job's output, or `key` (dotted; by default its name) in a JSON file."""

    pattern: str | None = None
    file: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class Plan:
    cases: list[Case]
    metrics: dict[str, MetricSource] = field(default_factory=dict)
    directory: str = "."
    """Where the commands run."""


class Settings(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    runs: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """Exactly this many for each case; otherwise until the intervals are tight or the budget is spent."""
    warmup: Annotated[int, msgspec.Meta(ge=0)] = 1
    precision: Annotated[float, msgspec.Meta(gt=0)] = 2.0
    """The interval's half-width to aim for, in per cent."""
    budget_s: Annotated[float, msgspec.Meta(gt=0)] = 600.0


class _Matrix(Settings, frozen=True):
    commands: dict[str, str] = {}
    configurations: dict[str, str] = {}
    datasets: dict[str, str] = {}
    interpreters: dict[str, str] = {}
    metrics: dict[str, MetricSource] = {}


def from_options(cases: list[str], patterns: list[str], files: list[str]) -> Plan:
    metrics = {
        name: MetricSource(pattern=value) for name, value in (_pair(each, "--metric", "PATTERN") for each in patterns)
    }
    metrics |= {
        name: MetricSource(file=value) for name, value in (_pair(each, "--metric-file", "FILE") for each in files)
    }
    return _checked(Plan([Case(*_pair(case, "--case", "CMD")) for case in cases], metrics), "--case")


def _pair(text: str, option: str, value_name: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise InputError(f"{option} {text}: write it as NAME={value_name}")
    return name.strip(), value


def from_file(path: Path) -> tuple[Plan, Settings]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: a benchmark's file may be at most {MAX_FILE_BYTES // 2**20} MiB")
    try:
        matrix = msgspec.convert(tomllib.loads(decoded(path.read_bytes())), _Matrix)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: it is nested too deeply") from error
    # A configuration is a piece of the command, as it would be typed; the others are paths, and are quoted.
    axes = {
        "{config}": matrix.configurations,
        "{dataset}": {name: shlex.quote(value) for name, value in matrix.datasets.items()},
        "{python}": {name: shlex.quote(value) for name, value in matrix.interpreters.items()},
    }
    for (placeholder, values), (name, command) in itertools.product(axes.items(), matrix.commands.items()):
        if bool(values) != (placeholder in command):
            problem = "lacks" if values else "has no values for"
            raise InputError(f"{path}: the command {name} {problem} {placeholder}")
    used = {placeholder: values for placeholder, values in axes.items() if values}
    cases = []
    for name, *choice in itertools.islice(itertools.product(matrix.commands, *used.values()), MAX_CASES + 1):
        values = {placeholder: used[placeholder][chosen] for placeholder, chosen in zip(used, choice, strict=True)}
        command = re.sub(r"\{\w+\}", lambda found: values.get(found[0], found[0]), matrix.commands[name])  # noqa: B023
        varied = [
            part for part, axis in zip([name, *choice], [matrix.commands, *used.values()], strict=True) if len(axis) > 1
        ]
        cases.append(Case("/".join(varied) or name, command))
    settings = Settings(matrix.runs, matrix.warmup, matrix.precision, matrix.budget_s)
    return _checked(Plan(cases, matrix.metrics, str(path.parent)), str(path)), settings


def _checked(plan: Plan, origin: str) -> Plan:
    names = [case.name for case in plan.cases]
    if not 1 <= len(names) <= MAX_CASES:
        raise InputError(f"{origin}: a benchmark needs between 1 and {MAX_CASES} cases")
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: two cases are both named {max(names, key=names.count)}")
    for name, source in plan.metrics.items():
        if (source.pattern is None) == (source.file is None):
            raise InputError(f"{origin}: the metric {name} needs either a pattern or a file")
        try:
            re.compile(source.pattern or "")
        except re.error as error:
            raise InputError(f"{origin}: the pattern of the metric {name} is not valid: {error}") from error
    return plan
