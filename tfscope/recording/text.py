"""Small text files as people save them."""

from __future__ import annotations

import codecs


def decoded(data: bytes) -> str:
    """UTF-8, with or without a byte-order mark, or UTF-16 with one, or else Windows-1252."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
