"""Gives the tables of a result to pandas."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from pandas import DataFrame


class Tabular:
    TABLES: ClassVar[tuple[str, ...]]
    """The fields that `to_pandas` takes. The first is its default."""

    def to_pandas(self, table: str | None = None) -> DataFrame:
        """Return a row for each item of that field. Nested values become columns such as `where.line`."""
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


def _columns(item: Any, prefix: str = "") -> dict[str, Any]:
    parts = item.items() if isinstance(item, dict) else ((each.name, getattr(item, each.name)) for each in fields(item))
    columns: dict[str, Any] = {}
    for name, value in parts:
        if is_dataclass(value) or isinstance(value, dict):
            columns |= _columns(value, f"{prefix}{name}.")
        elif value is not None:
            columns[prefix + name] = value
    return columns
