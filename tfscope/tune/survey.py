"""Decode what a copy of the job was seen to do. `collectors/trial/survey.py` writes it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import msgspec

from tfscope.analyzers.facts.survey import Survey


def real_path(file: str, layer: Path | None) -> str:
    """Return a file's own path, and not its path in a copy's layer."""
    return os.path.realpath(file.removeprefix(str(layer or "")))


def survey_of(facts: dict[str, Any], layer: Path | None, ended: bool) -> Survey:
    def with_real_paths(value: Any) -> Any:
        if isinstance(value, list):
            return [with_real_paths(each) for each in value]
        if not isinstance(value, dict):
            return value
        found = {name: with_real_paths(each) for name, each in value.items()}
        if found.get("file"):
            found["file"] = real_path(found["file"], layer)
        if found.get("files"):
            found["files"] = [real_path(each, layer) for each in found["files"]]
        if found.get("paths"):
            found["paths"] = [each.removeprefix(str(layer or "")) for each in found["paths"]]
        return found

    fields = with_real_paths(facts.get("survey", {}))
    return msgspec.convert({**fields, "ended": ended, "accelerators": facts.get("accelerators", 0)}, Survey)
