"""The results that the public API returns: the models, with the methods by which a notebook displays them.

The renderers import the models, so these methods cannot be on the models themselves.
"""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Self

from tfscope.libraries import only_libraries
from tfscope.report import Report
from tfscope.report.comparison import Comparison
from tfscope.report.tuning import Tuning


class _Displayable:
    """The renderers are imported late, because a script that only reads figures does not need them."""

    @classmethod
    def of(cls, result: Report | Comparison | Tuning) -> Self:
        return cls(**{field.name: getattr(result, field.name) for field in fields(result)})

    def _repr_html_(self: Any) -> str:
        with only_libraries:
            from tfscope.render.html import as_html

            return as_html(self)

    def _repr_pretty_(self: Any, printer: Any, cycle: bool) -> None:
        with only_libraries:
            from tfscope.render.plain import as_text

            printer.text(as_text(self))


class DisplayableReport(_Displayable, Report):
    pass


class DisplayableComparison(_Displayable, Comparison):
    pass


class DisplayableTuning(_Displayable, Tuning):
    pass
