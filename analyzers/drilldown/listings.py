"""The source lines that a recording stored, as they were when the job ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tfscope.recording.notes import Listing


def listed_lines(listings: Iterable[Listing]) -> dict[str, dict[int, str]]:
    """Return the text of each stored line, by file and number."""
    lines: dict[str, dict[int, str]] = defaultdict(dict)
    for listing in listings:
        lines[listing.file].update(enumerate(listing.text.split("\n"), listing.first_line))
    return dict(lines)
