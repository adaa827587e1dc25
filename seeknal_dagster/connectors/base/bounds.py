"""Bounds on a column's values, independent of any SQL dialect."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal

from seeknal_dagster.common.errors import NodeError

ColumnCategory = Literal["zoned", "naive", "date", "number", "text"]
"""The categories of column whose comparisons are equivalent in every database."""
BoundValue = datetime | date | Decimal | int | str

TEMPORAL_CATEGORIES: dict[str, ColumnCategory] = {
    "DATE": "date",
    "TIMESTAMP": "naive",
    "TIMESTAMP WITH TIME ZONE": "zoned",
}
"""The category of each DuckDB type that a time bound can be compared with."""


@dataclass(frozen=True)
class Bound:
    """The predicate `column operator value`, which also passes NULL if `or_null`."""

    column: str
    operator: Literal[">=", "<", "="]
    value: datetime | Decimal | str
    """Text is used with `=` only, because collations differ between databases."""
    or_null: bool = False
    is_watermark: bool = False
    """Whether earlier reads have shown that the column holds values of the type of `value`."""

    def convert_value(self, category: ColumnCategory | None) -> BoundValue | None:
        """Return the operand for a column of `category`, or None if no comparison is exact."""
        match self.value, category:
            case datetime(tzinfo=zone) as timestamp, "zoned" if zone:
                return timestamp.astimezone(UTC)
            case datetime() as timestamp, "naive":
                return timestamp.replace(tzinfo=None)
            case datetime() as timestamp, "date":
                return timestamp.date() + timedelta(days=timestamp.time() != time())
            case Decimal() as number, "number":
                return int(number) if number == int(number) else number
            case str() as key, "text":
                return key
            case str() as key, "number" if re.fullmatch(r"0|-?[1-9][0-9]*", key):
                return int(key)
        return None

    def create_type_error(self) -> NodeError:
        """Return the error for a table column whose type cannot be compared with this bound."""
        return NodeError(
            f"The table's column {self.column} cannot identify the partition's rows. Make it a "
            "date or a timestamp, or for static partitions text or an integer."
        )


def build_conditions(
    bounds: Sequence[Bound],
    columns: Mapping[str, tuple[str, ColumnCategory | None]],
    format_value: Callable[[BoundValue], str],
) -> list[str]:
    """Return a SQL condition for each of `bounds` that can be expressed exactly.

    Args:
        bounds: The bounds, whose column names are case-insensitive.
        columns: The SQL expression and the category of each column, by name.
        format_value: Formats a literal in the database's dialect.
    """
    by_name = {name.lower(): column for name, column in reversed(list(columns.items()))}
    conditions = []
    for bound in bounds:
        sql, category = by_name.get(bound.column.lower(), ("", None))
        if (value := bound.convert_value(category)) is not None:
            null_condition = f" OR {sql} IS NULL" if bound.or_null else ""
            conditions.append(f"({sql} {bound.operator} {format_value(value)}{null_condition})")
    return conditions


def build_where_clause(conditions: Sequence[str]) -> str:
    """Return a WHERE clause with a leading space, or an empty string if there are no conditions."""
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
