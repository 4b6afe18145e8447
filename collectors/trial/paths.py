"""Find the files that a pipeline reads."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Iterable

from ..probe import datasets
from ..probe.call_places import frames
from ..probe.objects import fields, is_frameworks
from ..probe.ownership import is_users

ANY = "*"
# More files than this in one folder are named by one pattern, and so are more folders than this.
_MOST_NAMED = 4
_MOST_OPENED = 10_000
_MAKES_TEXT = re.compile(r"StringJoin|ReduceJoin|(Static)?RegexReplace|StringFormat|Substr|AsString")


class Paths:
    def __init__(self) -> None:
        self._opened: set[str] = set()
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Note what Python opens while it runs as a stage."""
        if event != "open" or len(self._opened) >= _MOST_OPENED or isinstance(arguments[0], int):
            return
        files = [frame.f_code.co_filename for frame in frames()]
        in_stage = any(file.endswith("script_ops.py") for file in files)
        if in_stage and any(map(is_users, files)) and not any(file.startswith("<frozen importlib") for file in files):
            self._opened.add(os.fsdecode(arguments[0]))

    def opened(self) -> list[str]:
        return summary(list(self._opened))

    def named_in(self, stages: list[Any]) -> list[str]:
        """Return the files that a pipeline's sources list. Where a stage builds paths, that may be any file."""
        ops = [op for each in stages for op in datasets.ops_of(each)]
        builds_paths = any(_MAKES_TEXT.fullmatch(op.type) or _adds_text(op) for op in ops)
        if builds_paths and any(op.type == "ReadFile" for op in ops):
            return [ANY]
        return summary(path for each in stages for path in listed_files(each)) or [ANY]


def _adds_text(op: Any) -> bool:
    return op.type in ("Add", "AddV2") and op.outputs[0].dtype.name == "string"


def listed_files(dataset: Any) -> list[str]:
    """A reader of records keeps its files' names in a dataset of its own."""
    own = fields(dataset)
    names = own.get("_filenames")
    if is_frameworks(names) and hasattr(names, "_inputs"):
        return [path for _, each in datasets.walk(names, datasets.Origins()) for path in listed_files(each)]
    found: list[str] = []
    for tensor in own.get("_tensors") or ([] if names is None else [names]):
        if hasattr(tensor, "numpy") and tensor.dtype.name == "string":
            texts = sys.modules["numpy"].ravel(tensor.numpy()).tolist()
            if texts and b"\0" not in texts[0] and os.path.isfile(texts[0]):
                found += map(os.fsdecode, texts)
    return found


def summary(paths: Iterable[str]) -> list[str]:
    """Return a few patterns that cover the paths."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path in sorted(set(paths)):
        groups.setdefault((os.path.dirname(path), os.path.splitext(path)[1]), []).append(path)
    if len(groups) > _MOST_NAMED:
        common = os.path.dirname(_common_start([folder + os.sep for folder, _ in groups]))
        return sorted({os.path.join(common, ANY + ending) for _, ending in groups})
    found = []
    for (folder, ending), each in groups.items():
        start = os.path.basename(_common_start(each)).rstrip("0123456789")
        found += each if len(each) == 1 else [os.path.join(folder, start + ANY + ending)]
    return found


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 - a part of a name is wanted
