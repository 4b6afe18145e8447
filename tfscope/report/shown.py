"""What lets a result show itself in a notebook, and give its tables to pandas."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from pandas import DataFrame


class Shown:
    TABLES: ClassVar[tuple[str, ...]]
    """The fields that `to_pandas` takes. The first is its default."""

    def to_pandas(self, table: str | None = None) -> DataFrame:
        """A row for each item of that field. What is nested becomes columns such as `where.line`."""
        if table is not None and table not in self.TABLES:
            raise ValueError(f"there is no table {table!r}; choose one of {', '.join(self.TABLES)}")
        try:
            import pandas
        except ImportError:
            raise ImportError("to_pandas needs pandas: pip install pandas") from None
        items = getattr(self, table or self.TABLES[0])
        if isinstance(items, dict):
            rows = [_columns(each) if is_dataclass(each) else {"seconds": each} for each in items.values()]
            return pandas.DataFrame(rows, index=list(items))
        return pandas.DataFrame([_columns(each) for each in items])

    # The renderers depend on the models, so they are found by name, and only when a notebook asks.
    def _repr_html_(self) -> str:
        with import_module("tfscope.libraries").only_libraries:
            return str(import_module("tfscope.render.html").as_html(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        with import_module("tfscope.libraries").only_libraries:
            printer.text(import_module("tfscope.render.plain").as_text(self))


def _columns(item: Any, prefix: str = "") -> dict[str, Any]:
    parts = item.items() if isinstance(item, dict) else ((each.name, getattr(item, each.name)) for each in fields(item))
    columns: dict[str, Any] = {}
    for name, value in parts:
        if is_dataclass(value) or isinstance(value, dict):
            columns |= _columns(value, f"{prefix}{name}.")
        elif value is not None:
            columns[prefix + name] = value
    return columns
