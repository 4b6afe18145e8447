"""Copy the lines of the user's code that a recording cites, so that it can be read on another machine."""

from __future__ import annotations

import io
import os
import stat
import tokenize
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfscope.collectors.source.cells import CellNames
from tfscope.collectors.source.growth import lines_adding_in, lines_adding_to, lines_assigning, lines_opening_figures
from tfscope.collectors.source.idioms import Idioms
from tfscope.collectors.source.statements import Statements
from tfscope.recording.health_notes import Kept, KeptKind
from tfscope.recording.notes import Listing, SourceLine
from tfscope.recording.ownership import is_installed, library_of
from tfscope.recording.secrets import SourceFile, mask_source
from tfscope.recording.tables import Frames

MAX_SOURCE_BYTES, MAX_LINE_CHARS, MAX_FILES_HELD, MAX_FILES_SEARCHED = 4 * 2**20, 400, 200, 30
# A listing has this many lines on each side of a cited one, which is as many as a finding shows.
CONTEXT_LINES = 3
_Search = Callable[[Statements, str], list[int]]
_SEARCH_FOR: dict[KeptKind, _Search] = {
    "collection": lines_adding_to,
    "tape": lines_assigning,
    "figures": lines_opening_figures,
}


def shown_lines(lines: Sequence[str]) -> list[str]:
    """Return a file's lines as they may be stored. It is masked whole, since one line may name another's secret."""
    masked = mask_source("\n".join(line.rstrip("\r\n") for line in lines))
    return [line.rstrip()[:MAX_LINE_CHARS] for line in masked.split("\n")]


class Sources:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cited: set[tuple[str, int]] = set()
        self._listed: set[tuple[str, int]] = set()
        self._listings: list[Listing] = []
        self._versions: dict[str, tuple[int, int]] = {}  # the modification time and size of each file that was read
        self._files: dict[str, tuple[Statements, Idioms] | None] = {}
        self._shown: dict[str, SourceFile] = {}
        self._importing = bytearray()  # by frame id
        self._adders: dict[tuple[str, str, _Search], list[int]] = {}
        self._cells: dict[str, str] = {}
        self.cells = CellNames()
        self._generated: dict[tuple[str, int], tuple[str, int, str]] = {}
        try:
            self.directory, self._uid = os.readlink(f"/proc/{pid}/cwd"), os.stat(f"/proc/{pid}").st_uid
        except OSError:
            self.directory, self._uid = os.getcwd(), os.getuid()

    def add_cell(self, file: str, text: str, number: int | None = None) -> None:
        file = self.cells.add(file, text, number)
        self._adders = {key: lines for key, lines in self._adders.items() if key[0] != file}
        self._cells[file] = text
        self._files.pop(file, None)
        self._shown.pop(file, None)

    def add_autograph_map(self, lines: list[tuple[str, int, str, int, str | None]]) -> None:
        self._generated.update({(row[0], row[1]): (row[2], row[3], row[4] or "") for row in lines})

    def original(self, frames: Frames) -> Frames:
        """The frames, with those in AutoGraph's generated code mapped back to their source."""
        rows = zip(frames.parent, frames.file, frames.line.tolist(), frames.function, strict=True)
        return Frames.from_rows(
            (parent, *self._generated.get((file, line), (self.cells.of(file), line, function)))
            for parent, file, line, function in rows
        )

    def cite_frames(self, frames: Frames) -> list[SourceLine]:
        """For each part of the frames table in turn.

        Installed code that is being imported is left out: a framework imports thousands of files, and parsing them
        all would take seconds of CPU from the job.
        """
        places = []
        for parent, file, line in zip(frames.parent.tolist(), frames.file, frames.line.tolist(), strict=True):
            self._importing.append((parent >= 0 and self._importing[parent]) or file.startswith("<frozen importlib"))
            if not (self._importing[-1] and is_installed(file)):
                places.append((file, line))
        return self.cite(places)

    def cite(self, places: Iterable[tuple[str | None, int | None]]) -> list[SourceLine]:
        """Notes for the (file, line) pairs that are the user's and have not been cited before."""
        notes = []
        for file, line in places:
            if not file or not line or (file, line) in self._cited or library_of(file) is not None:
                continue
            self._cited.add((file, line))
            if (parsed := self._parsed(file)) and 0 < line <= len(parsed[0].lines):
                statements, idioms = parsed
                if file not in self._shown:
                    self._shown[file] = SourceFile(statements.lines)
                text = self._shown[file].masked_line(line).strip()[:MAX_LINE_CHARS]
                named = text, statements.function_at(line), statements.library_at(line)
                notes.append(SourceLine(file, line, *named, **idioms.facts_at(line)))
                self._list_around(file, line, len(statements.lines))
        return notes

    def take_listings(self) -> list[Listing]:
        """Return the lines around those that have been cited since the last call."""
        listings, self._listings = self._listings, []
        return listings

    def _list_around(self, file: str, line: int, line_count: int) -> None:
        nearby = range(max(line - CONTEXT_LINES, 1), min(line + CONTEXT_LINES, line_count) + 1)
        unlisted = [number for number in nearby if (file, number) not in self._listed]
        if not unlisted:
            return
        numbers = range(unlisted[0], unlisted[-1] + 1)
        self._listed.update((file, number) for number in numbers)
        text = "\n".join(self._shown[file].masked_line(number).rstrip()[:MAX_LINE_CHARS] for number in numbers)
        modified_ns, file_bytes = self._versions.get(file, (None, None))
        self._listings.append(Listing(file, numbers[0], text, modified_ns, file_bytes))

    def text_of(self, file: str) -> str | None:
        """Return a file or a cell as it was when it was first cited, which may be before the user last saved it."""
        parsed = self._files.get(file)
        return "\n".join(parsed[0].lines) if parsed else self._cells.get(file) or self._read(file)

    def short_name(self, file: str) -> str:
        """Return the file's path from the job's working directory, or just its name if it lies outside that."""
        path = Path(self.directory, file)
        return str(path.relative_to(self.directory)) if path.is_relative_to(self.directory) else path.name

    def placed(self, kept: Kept) -> Kept:
        """With the line that adds to it, if only one does: in the files where it was found, or else in any."""
        own = [
            file for file in dict.fromkeys([*(file for file, _ in self._cited), *self._cells]) if not is_installed(file)
        ]
        where_found = [(file, name, _SEARCH_FOR[kept.kind]) for file, name in kept.aliases]
        where_found += [(file, name, lines_adding_in) for file, name in kept.generators]
        elsewhere = [(file, name, search) for file in own[:MAX_FILES_SEARCHED] for _, name, search in where_found]
        kept = replace(kept, aliases=(), generators=())
        for places in (where_found, elsewhere):
            found = {(file, line) for file, name, search in places for line in self._adding(file, name, search)}
            if found:
                file, line = min(found)
                return replace(kept, file=file, line=line if len(found) == 1 else None)
        return kept

    def _adding(self, file: str, name: str, search: _Search) -> list[int]:
        key = (file, name, search)
        if key not in self._adders:
            parsed = self._parsed(file) if file else None
            self._adders[key] = search(parsed[0], name) if parsed else []
        return self._adders[key]

    def _parsed(self, file: str) -> tuple[Statements, Idioms] | None:
        if file not in self._files:
            if len(self._files) >= MAX_FILES_HELD:
                self._files.clear()
                self._shown.clear()
            text = self._cells.get(file) or self._read(file)
            self._files[file] = (statements := Statements(text), Idioms(statements)) if text else None
        return self._files[file]

    def _read(self, file: str) -> str | None:
        path = os.path.join(self.directory, file)
        for candidate in (Path(f"/proc/{self._pid}/root{path}"), Path(path)):
            try:
                status = candidate.stat()
                # Under sudo, a job must not get root to copy out lines that the job itself cannot read.
                allowed = self._uid in (os.getuid(), status.st_uid) or status.st_mode & stat.S_IROTH
                if not (allowed and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_SOURCE_BYTES):
                    return None
                data = candidate.read_bytes()
                self._versions.setdefault(file, (status.st_mtime_ns, status.st_size))
                return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], errors="replace")
            except (OSError, SyntaxError, ValueError):
                continue
        return None
