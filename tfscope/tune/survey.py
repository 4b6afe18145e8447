"""Decode what a copy of the job was seen to do. `collectors/trial/survey.py` writes it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from tfscope.analyzers.facts.survey import Stages, Survey

PEEKED_ELEMENTS = 5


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
    survey = msgspec.convert({**fields, "ended": ended, "accelerators": facts.get("accelerators", 0)}, Survey)
    return replace(survey, pipelines=tuple(each for each in survey.pipelines if not _is_peek(each, survey.pipelines)))


def _is_peek(pipeline: Stages, pipelines: Sequence[Stages]) -> bool:
    """Tell whether it only takes a few elements, to show them, from a dataset that another pipeline reads."""
    own = [stage for stage in pipeline if stage.file]
    if len(own) < 2 or own[0].kind != "Take" or not 0 < (own[0].cardinality or own[0].count or 0) <= PEEKED_ELEMENTS:
        return False
    readers = ([stage for stage in other if stage.file] for other in pipelines)
    return any(each[0].kind != "Take" and own[1].serial in {stage.serial for stage in each} for each in readers if each)
