"""Judge whether the files that a stage or a step reads stay the same."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Container, Sequence
from dataclasses import replace

from tfscope.assumptions.stages import python_of
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project import disk
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.constants import ANYTHING, patterns
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.values import Value
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import SAFE, Verdict, unknown, unsafe, worst

# Python's own `open` is behind these, so a copy of the job has seen which files they read.
_WATCHED_READERS = ("builtins", "numpy", "PIL", "pandas", "keras", "io", "gzip", "pathlib")
_REPORTS = re.compile(r"keras\.callbacks\.(CSVLogger|TensorBoard)|logging\..*|.*\.savefig")
_SAVES_MODEL = re.compile(r"keras\.(?!utils|preprocessing).*|tensorflow\.(train|saved_model)\..*|.*\.save_pretrained")


def files_stay(analysis: Analysis, place: CallPlace, seen: Sequence[str]) -> Verdict:
    """Judge whether the project can write, once the stage is made, to a file that it reads."""
    call = analysis.files.call_at(place)
    if call is None:
        return not_found(place)
    code = python_of(analysis, call)
    reads = [*code.library_calls(), *((call, each) for each in analysis.heap.called(call))]
    paths = set(seen) | _read_paths(analysis, reads, is_watched=bool(seen)) | _kept_open(analysis, code)
    if not code.entries and not paths:
        paths = {ANYTHING}
    return files_are_not_written(analysis, paths, [call], code)


def of_sequence(analysis: Analysis, getitem: CallPlace) -> Verdict:
    """Workers read a batch's files early, so they would see late what the project is known to write there."""
    function = analysis.files.function_at(getitem)
    if function is None:
        return not_found(getitem)
    verdict = files_are_not_written(
        analysis, files_read_by(analysis, analysis.extent(functions=[function])), function.nodes[:1]
    )
    question = f"May {function.name} see a change to its files a few batches late?"
    return unknown(verdict.reason, question) if verdict.is_unsafe else SAFE


def _read_paths(analysis: Analysis, calls: Sequence[tuple[ast.Call, Value]], is_watched: bool) -> set[str]:
    found = set()
    for call, function in calls:
        if path := disk.read_path(call, function):
            is_seen = is_watched and function.package in (*_WATCHED_READERS, "tensorflow")
            found |= {each for each in patterns(analysis.heap, path) if each != ANYTHING or not is_seen}
        else:
            found |= disk.read_by_others(analysis.heap, call, function)
    return found


def _kept_open(analysis: Analysis, code: Extent) -> set[str]:
    """Return the files behind the memory maps and the open files that the code uses."""
    heap = analysis.heap
    makers = {value.node for node in code.nodes for value in heap.values.get(node, ())}
    calls = [each for each in makers if isinstance(each, ast.Call) and each not in code]
    paths = (disk.opened_path(call, function) for call in calls for function in heap.called(call))
    return {form for path in paths if path for form in patterns(heap, path)}


def open_files_stay(analysis: Analysis, code: Extent, starts: Sequence[ast.AST]) -> Verdict:
    """A graph keeps what a memory map held when it was traced."""
    return replace(files_are_not_written(analysis, _kept_open(analysis, code), starts), files=())


def files_read_by(analysis: Analysis, code: Extent) -> set[str]:
    return _read_paths(analysis, list(code.library_calls()), is_watched=False) | _kept_open(analysis, code)


def files_are_not_written(
    analysis: Analysis, paths: Collection[str], starts: Sequence[ast.AST], reader: Container[ast.AST] = ()
) -> Verdict:
    """`reader` is the code that reads them."""
    heap = analysis.heap
    future = analysis.after(*starts)
    verdicts = [Verdict("safe", files=tuple(sorted(paths)))]
    for path in sorted({*paths, *disk.other_names(heap, paths)}) if paths else ():
        name = "the files that the stage reads" if path == ANYTHING else path
        for write, is_known in analysis.writes:
            matching = [form for form in write.forms if disk.may_be_same(form, path)]
            if not matching or not (write.goes_on or write.node in future) or (not is_known and write.node in reader):
                continue
            place = analysis.files.shown(write.node)
            if any(map(disk.is_definite, matching)) and disk.is_definite(path):
                if is_known:
                    verdicts.append(unsafe(f"{place} writes to {name} later"))
            elif _is_seldom_input(analysis, write.node, path):
                continue
            verdicts.append(unknown(f"{place} may write to {name} later", f"Does {place} leave {name} alone?"))
    return worst(verdicts)


def _is_seldom_input(analysis: Analysis, node: ast.AST, path: str) -> bool:
    """A log, a plot or a saved model counts only where the source shows that the stage reads it."""
    functions = analysis.heap.called(node) if isinstance(node, ast.Call) else []
    is_model = any(_SAVES_MODEL.fullmatch(each.name) for each in functions) and not path.endswith((".h5", ".keras"))
    return is_model or any(_REPORTS.fullmatch(each.name) for each in functions)
