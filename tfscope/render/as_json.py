"""Reports as JSON, and the schema that describes them."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np

from tfscope.recording.json_text import to_json
from tfscope.report import Report


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(type(value))


def as_json(document: Any) -> str:
    """A Report, or any dataclass made of the same parts. NaN and infinity become null."""
    return msgspec.json.format(to_json(document, enc_hook=_plain), indent=1).decode()


def schema(kind: type = Report) -> str:
    return as_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(kind)})
