"""The Recording model: what was observed, as columnar tables on one clock (Unix time in nanoseconds)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfscope.recording.model import Rank as Rank
    from tfscope.recording.model import Recording as Recording
else:

    def __getattr__(name: str) -> Any:
        """The tables bring numpy, which a job that is about to be started must not wait for."""
        if name not in ("Rank", "Recording"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tfscope.recording import model

        return getattr(model, name)


class InputError(Exception):
    """Input that cannot be used. The message is one line that names the file or argument, and the cause."""

    def __str__(self) -> str:
        from tfscope.recording.secrets import mask_text

        return mask_text(super().__str__())  # it may quote the input


def unique(texts: Iterable[str]) -> list[str]:
    """The texts in order, each once."""
    return list(dict.fromkeys(texts))
