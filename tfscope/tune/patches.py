"""The job's files with some of them changed, and that change as a unified diff."""

from __future__ import annotations

import codecs
import difflib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfscope.editing.diffs import lines_of, masked_file, unified_diff
from tfscope.recording import InputError
from tfscope.recording.ownership import is_installed
from tfscope.recording.text import decoded, detect_encoding

Files = Mapping[Path, bytes]
"""The new contents of those that change."""
MAX_PATCH_BYTES = 16 * 2**20


class Project:
    """The working directory. Each file is remembered as it was when first read."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._originals: dict[Path, bytes | None] = {}

    def original(self, path: Path) -> bytes | None:
        if path not in self._originals:
            self._originals[path] = _read(path)
        return self._originals[path]

    def why_not_patched(self, path: Path) -> str | None:
        if is_installed(str(path)):
            return "it is in an installed package"
        return None if path.is_relative_to(self.directory) else "its file is outside the working directory"

    def content(self, files: Files, path: Path) -> bytes | None:
        return files[path] if path in files else self.original(path)

    def original_line(self, files: Files, path: Path, line: int) -> int:
        return self.line_after(files, {}, path, line)

    def line_after(self, before: Files, after: Files, path: Path, line: int) -> int:
        """Return the number that a line of one version has in another, or that of the nearest line."""
        old = self.content(before, path)
        new = self.content(after, path)
        if old == new:
            return line
        matcher = difflib.SequenceMatcher(None, lines_of(new), lines_of(old), autojunk=False)
        for _, new_start, new_end, old_start, old_end in matcher.get_opcodes():
            if old_start < line <= old_end:
                return min(new_start + line - old_start, max(new_end, 1))
        return line

    def diff(self, files: Files, since: Files | None = None) -> bytes:
        """Return the diff from the original files, or from another version of them."""
        before = {path: self.content(since or {}, path) for path in sorted(files)}
        return b"".join(unified_diff(self._name(path), old, files[path]) for path, old in before.items())

    def shown_diff(self, files: Files) -> str:
        """Return the diff with secrets masked."""
        diffs = []
        for path in sorted(files):
            original = self.original(path)
            before = None if original is None else _masked(path, original).encode()
            diffs.append(unified_diff(self._name(path), before, _masked(path, files[path]).encode()))
        return b"".join(diffs).decode(errors="replace")

    def _name(self, path: Path) -> bytes:
        return os.fsencode(path.relative_to(self.directory))

    def in_words(self, before: Files, after: Files) -> Iterator[str]:
        for path, content in after.items():
            old = _masked(path, before.get(path, self.original(path) or b"")).splitlines()
            new = _masked(path, content).splitlines()
            for how, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
                was, now = (" ".join(line.strip() for line in each) for each in (old[start:end], new[first:last]))
                place = f"{path}:{self.original_line(before, path, start + 1)}"
                if how != "equal":
                    yield f"At {place}, " + {"insert": f"add `{now}`.", "delete": f"remove `{was}`."}.get(
                        how, f"write `{now}`."
                    )

    def changed_since(self, files: Files) -> list[Path]:
        return [path for path in files if _read(path) != self.original(path)]

    def apply(self, files: Files) -> None:
        """All or none: each is written beside its place first."""
        drafts = {path: path.with_name(f".{path.name}.{os.urandom(4).hex()}") for path in files}
        try:
            for path, draft in drafts.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(files[path])
                if path.exists():
                    shutil.copymode(path, draft)
            for path, draft in drafts.items():
                draft.replace(path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def with_patch(self, files: Files, patch: Path) -> Files:
        """The user's patch on top of `files`. git applies it, to copies."""
        if patch.stat().st_size > MAX_PATCH_BYTES:
            raise InputError(f"{patch}: a patch may be at most {MAX_PATCH_BYTES // 2**20} MiB")
        text = _for_git(patch.read_bytes())
        with tempfile.TemporaryDirectory(prefix="tfscope-patch-") as scratch:
            strip, names = self._names_in(patch, text, scratch)
            paths = {name: (self.directory / name).resolve() for name in names}
            for name, path in paths.items():
                if not path.is_relative_to(self.directory) or ".." in Path(name).parts or os.path.isabs(name):
                    raise InputError(f"{patch}: {name} is outside the working directory")
                if (content := files.get(path, self.original(path))) is not None:
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, name).write_bytes(content.replace(b"\r\n", b"\n"))
            _git(patch, text, scratch, strip)
            patched = dict(files)
            for name, path in paths.items():
                if (content := _read(Path(scratch, name))) is None:
                    raise InputError(f"{patch}: it deletes {name}, and a trial can only change or add files")
                patched[path] = content.replace(b"\n", b"\r\n") if b"\r\n" in (self.original(path) or b"") else content
        return patched

    def _names_in(self, patch: Path, text: bytes, scratch: str) -> tuple[str, list[str]]:
        """With as many leading directories dropped as makes them this directory's."""
        listed = _git(patch, text, scratch, "-p0", "--numstat", "-z").split(b"\0")[:-1]
        names = [Path(os.fsdecode(each.split(b"\t", 2)[-1])).parts for each in listed]
        depths = [1, 0, *range(2, min(map(len, names), default=0))]
        depth = max(depths, key=lambda n: sum(self.directory.joinpath(*each[n:]).is_file() for each in names))
        return f"-p{depth}", [os.path.join("", *each[depth:]) for each in names]


def _for_git(saved: bytes) -> bytes:
    """Undo what a shell or an editor did in saving a patch. Its other bytes are the files' own, in any encoding."""
    encoding = detect_encoding(saved)
    if encoding.startswith(("utf-16", "utf-32")):
        saved = saved.decode(encoding, errors="replace").encode()
    return saved.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n") + b"\n"


def _git(patch: Path, text: bytes, directory: str, *options: str) -> bytes:
    if shutil.which("git") is None:
        raise InputError(f"{patch}: --try applies it with git, which is not installed")
    command = ["git", "apply", "--ignore-whitespace", "--whitespace=nowarn", *options]
    done = subprocess.run(
        command, input=text, cwd=directory, env=os.environ | {"GIT_DIR": os.devnull}, capture_output=True
    )
    if done.returncode:
        why = "".join(done.stderr.decode(errors="replace").splitlines()[:1]).removeprefix("error: ")
        raise InputError(f"{patch}: it does not apply in the working directory ({why})")
    return done.stdout


def _masked(path: Path, content: bytes) -> str:
    return masked_file(path.name, decoded(content))


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
