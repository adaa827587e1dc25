"""Iceberg row filters, which exclude the data files that an operation need not read."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Any

from seeknal_dagster.connectors.base.bounds import TEMPORAL_CATEGORIES, Bound, ColumnCategory
from seeknal_dagster.connectors.base.identifiers import resolve_name
from seeknal_dagster.connectors.base.provisional_columns import PROVISIONAL_TYPE_COMMENT
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import expressions, iceberg_types
from seeknal_dagster.sql.text import quote_identifier

ALL_ROWS = expressions.AlwaysTrue()
_FILTERABLE_TYPES = {"INTEGER", "BIGINT", "VARCHAR", *TEMPORAL_CATEGORIES}
_CATEGORIES: dict[str, ColumnCategory] = {
    **dict.fromkeys(("int", "long", "decimal"), "number"),
    "string": "text",
    "date": "date",
    "timestamp": "naive",
    "timestamptz": "zoned",
}
_OPERATORS = {
    ">=": expressions.GreaterThanOrEqual,
    "<": expressions.LessThan,
    "=": expressions.EqualTo,
}


def can_filter(rows: Rows, name: str) -> bool:
    """Return whether a filter can use the column `name`. pyiceberg reads a dot as a path."""
    return rows.types[name] in _FILTERABLE_TYPES and "." not in name


def build_window_filter(table: Any, window: Sequence[Bound]) -> Any:
    """Return a filter that passes exactly the rows in `window`."""
    filters = [build_bound_filter(table, bound) for bound in window]
    if all(row_filter is not None for row_filter in filters):
        return reduce(expressions.And, filters, ALL_ROWS)
    comments = {field.name.lower(): field.doc for field in table.schema().fields}
    if comments.get(window[0].column.lower(), PROVISIONAL_TYPE_COMMENT) == PROVISIONAL_TYPE_COMMENT:
        return expressions.AlwaysFalse()  # the column has no values
    raise window[0].create_type_error()


def build_membership_filter(name: str, values: set[object]) -> Any:
    """Return a filter for the rows whose column `name` is in `values`, which may include None."""
    row_filter = expressions.In(name, {_format_literal(value) for value in values - {None}})
    return expressions.Or(row_filter, expressions.IsNull(name)) if None in values else row_filter


def build_range_filter(rows: Rows, names: Sequence[str]) -> Any:
    """Return a filter that passes at least every row that shares its `names` with `rows`."""
    row_filter = ALL_ROWS
    for name in names:
        if not can_filter(rows, name):
            continue
        column = quote_identifier(name)
        summary = rows.select_columns(
            f"min({column}) AS low, max({column}) AS high, bool_or({column} IS NULL) AS n"
        )
        low, high, has_null = summary.open_arrow_reader().read_all().to_pylist()[0].values()
        within = expressions.AlwaysFalse()
        if low is not None:
            within = expressions.And(
                expressions.GreaterThanOrEqual(name, _format_literal(low)),
                expressions.LessThanOrEqual(name, _format_literal(high)),
            )
        row_filter &= expressions.Or(within, expressions.IsNull(name)) if has_null else within
    return row_filter


def _format_literal(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


def build_bound_filter(table: Any, bound: Bound) -> Any:
    """Return `bound` as a row filter on `table`, or None if no filter is exact."""
    fields = {field.name: field for field in table.schema().fields}
    if not (name := resolve_name(fields, bound.column)):
        return None
    field_type = fields[name].field_type
    value = bound.convert_value(_CATEGORIES.get(str(field_type).partition("(")[0]))
    if value is None:
        return None
    if isinstance(field_type, iceberg_types.DecimalType):
        assert isinstance(value, int | Decimal)
        if (scaled := Decimal(f"{Decimal(value):.{field_type.scale}f}")) != value:
            return None
        value = scaled
    elif isinstance(value, Decimal):
        return None
    comparison = _OPERATORS[bound.operator](name, _format_literal(value))
    return expressions.Or(comparison, expressions.IsNull(name)) if bound.or_null else comparison
