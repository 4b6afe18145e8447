"""The log of a Kaggle kernel: a JSON array of the pieces that it printed, read as any other log."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from tfscope.collectors.formats import logs
from tfscope.collectors.formats.source import Extract, Source
from tfscope.recording import Rank


class _Piece(msgspec.Struct):
    stream_name: str
    data: str


def recognises(source: Source) -> bool:
    head = source.text_head.lstrip()[:200]
    return head.startswith("[") and '"stream_name"' in head


def read(source: Source) -> list[Rank]:
    streams: dict[str, list[str]] = defaultdict(list)  # one may break into the middle of the other's line
    for piece in source.json(list[_Piece], "Kaggle log"):
        streams[piece.stream_name].append(piece.data)
    text = "".join("".join(pieces) + "\n" for pieces in streams.values()).encode(errors="replace")
    return logs.read(Extract(source.path, source.name, source.pattern, (("", text),)))
