"""JSON for values that may hold a file name which is not UTF-8."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec


def to_json(value: Any, enc_hook: Callable[[Any], Any] | None = None) -> bytes:
    """Python keeps the stray bytes of such a name as lone surrogates, which JSON cannot hold. They are spelled out."""
    try:
        return msgspec.json.encode(value, enc_hook=enc_hook)
    except UnicodeEncodeError:
        return msgspec.json.encode(_spelled_out(msgspec.to_builtins(value, enc_hook=enc_hook)))


def _spelled_out(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_spelled_out(key): _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    return value
