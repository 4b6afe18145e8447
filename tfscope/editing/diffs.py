"""Show an edit as a unified diff."""

from __future__ import annotations

import difflib
import io

from tfscope.recording.secrets import mask_source, mask_text


def lines_of(content: bytes | None) -> list[bytes]:
    return io.BytesIO(content or b"").readlines()


def unified_diff(name: bytes, before: bytes | None, after: bytes, context: int = 3) -> bytes:
    """There is no `diff --git` line, so that git takes the path from the working directory, even below its root."""
    if b" " in name:
        name += b"\t"
    old_name = b"/dev/null" if before is None else b"a/" + name
    lines = difflib.diff_bytes(
        difflib.unified_diff, lines_of(before), lines_of(after), old_name, b"b/" + name, n=context
    )
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def masked_file(name: str, text: str) -> str:
    """Mask a file whole, since a hunk may lack a secret's name. A notebook's cell is Python too."""
    is_python = name.endswith((".py", ">"))
    return mask_source(text) if is_python else mask_text(text)


def changed_lines(content: bytes | None, other: bytes | None) -> set[int]:
    """Return the numbers of the lines of one version that the other does not have."""
    matcher = difflib.SequenceMatcher(None, lines_of(content), lines_of(other), autojunk=False)
    return {line + 1 for how, start, end, *_ in matcher.get_opcodes() if how != "equal" for line in range(start, end)}
