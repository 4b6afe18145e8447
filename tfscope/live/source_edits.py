"""Make the edits that a recording's advice has, while the job's source is at hand, and store what comes of them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfscope.analyzers.advice import offers_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Change
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.collectors.source.lines import Sources
from tfscope.recording.model_notes import SourceEdit
from tfscope.recording.ownership import is_installed
from tfscope.report.options import Options
from tfscope.storage.rereading import Rereader

# Lines of unchanged source to either side of a change.
CONTEXT_LINES = 1
# Editing takes about half a second for each thousand lines, while the user waits. A longer file gets no diff.
MAX_LINES = 5000


def source_edits_of(recording: Path, directory: Path, sources: Sources) -> list[SourceEdit]:
    """`directory` is one process's part of the recording."""
    options = Options()
    ranks = Rereader(recording, options, (directory,), live=False)().ranks
    return [edit for rank in ranks for edit in edits_for(RankWorkloads(rank, options).whole, sources)]


def edits_for(work: Workload, sources: Sources) -> Iterator[SourceEdit]:
    for offer in offers_in(Job.recorded(work)):
        note = offer.source_edit()
        if note and offer.change and not is_installed(note.file or ""):
            yield _made(note, offer.change, sources)


def _made(note: SourceEdit, change: Change, sources: Sources) -> SourceEdit:
    # The parser takes a while to import, and most recordings have no edit.
    from tfscope.editing.apply import apply_edits
    from tfscope.editing.diffs import masked_file, unified_diff
    from tfscope.editing.editor import Obstacle, PlaceNotFound

    def read(file: str) -> str | None:
        text = sources.text_of(file)
        return text if text and text.count("\n") <= MAX_LINES else None

    try:
        edited = apply_edits(change.edits, read)
    except PlaceNotFound:  # a copy under `tune` may see the place better
        return note
    except Obstacle as obstacle:
        return replace(note, obstacle=str(obstacle))
    if edited.unseen_arguments:
        return note
    diffs = []
    for file, content in edited.files.items():
        before = masked_file(file, sources.text_of(file) or "").encode()
        after = masked_file(file, content.decode()).encode()
        diffs.append(unified_diff(os.fsencode(sources.short_name(file)), before, after, CONTEXT_LINES))
    return replace(note, diff=b"".join(diffs).decode(errors="replace") or None)
