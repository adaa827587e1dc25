"""Conversion of values between PostgreSQL and DuckDB.

The driver's binary formats are used only where they are exact. It corrupts some decimals, flattens
multidimensional arrays and shifts infinite dates, so those are converted separately.
"""

from typing import NamedTuple

import pyarrow as pa

from seeknal_dagster.connectors.base.bounds import BoundValue, ColumnCategory
from seeknal_dagster.connectors.base.database import UNSIZED_DECIMAL, StreamColumn
from seeknal_dagster.connectors.base.rows import build_text_cast, is_nested
from seeknal_dagster.sql.data_types import MAX_DECIMAL_PRECISION, parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier

MULTIDIMENSIONAL_MARKER = "several dimensions in"

_BINARY_ELEMENT_TYPES = (
    "bool",
    "int2",
    "int4",
    "int8",
    "float4",
    "float8",
    "text",
    "varchar",
    "bytea",
)
_BINARY_SCALAR_TYPES = (*_BINARY_ELEMENT_TYPES, "uuid", "json", "jsonb", "time", "interval")
_TEXT_CAST_TYPES = {"date", "timestamp", "timestamptz", "time", "timetz", "uuid"}
_CATEGORIES: dict[str, ColumnCategory] = {
    **dict.fromkeys(("int2", "int4", "int8", "numeric"), "number"),
    **dict.fromkeys(("text", "varchar", "bpchar"), "text"),
    "date": "date",
    "timestamp": "naive",
    "timestamptz": "zoned",
}
# The driver's values for infinity and -infinity, in days or microseconds since 1970.
_INFINITE_DAYS = (-2147472692, -2147472691)
_INFINITE_MICROSECONDS = (-9222425352054775809, -9222425352054775808)

_BINARY_UPLOAD_TYPES = {
    "BOOLEAN": "boolean",
    "SMALLINT": "smallint",
    "INTEGER": "integer",
    "BIGINT": "bigint",
    "FLOAT": "real",
    "DOUBLE": "double precision",
    "VARCHAR": "text",
    "BLOB": "bytea",
    "DATE": "date",
    "TIMESTAMP": "timestamp without time zone",
    "TIMESTAMP WITH TIME ZONE": "timestamp with time zone",
}
_WIDENED_TYPES = {
    **dict.fromkeys(("TINYINT", "UTINYINT"), "SMALLINT"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
}
_TEXT_UPLOAD_TYPES = {
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "numeric(39,0)"),
    "UBIGINT": "numeric(20,0)",
    "BIGNUM": "numeric",
    "TIME": "time without time zone",
    "TIME WITH TIME ZONE": "time with time zone",
    "INTERVAL": "interval",
    "UUID": "uuid",
    "JSON": "jsonb",
}


class ColumnUpload(NamedTuple):
    """How one column is uploaded."""

    data_type: str
    """The type for a new column, as PostgreSQL's format_type() prints it."""
    sql: str
    """DuckDB SQL for the uploaded values."""
    is_binary: bool
    """Whether the values are uploaded as `data_type`, rather than as text."""

    @property
    def sent_type(self) -> str:
        if self.is_binary:
            return self.data_type
        return "text[]" if self.data_type.endswith("[]") else "text"


def get_category(field: pa.Field) -> ColumnCategory | None:
    """Return the category of the result column `field`, or None if bounds cannot use it."""
    return _CATEGORIES.get(_get_type_name(field))


def plan_column_read(field: pa.Field, alias: str) -> tuple[str, StreamColumn]:
    """Return the server-side expression that selects `field` as `alias`, and its DuckDB
    conversion.
    """
    name = _get_type_name(field)
    if name in _BINARY_SCALAR_TYPES:
        return alias, StreamColumn(field.name)
    if name in ("date", "timestamp", "timestamptz"):
        return alias, StreamColumn(field.name, _restore_infinities(name))
    if name in ("numeric", "money"):
        decimal_type = _get_decimal_type(field) if name == "numeric" else None
        sql = f"CAST({{}} AS {decimal_type})" if decimal_type else UNSIZED_DECIMAL
        return f"{alias}::numeric", StreamColumn(field.name, sql)
    if not pa.types.is_list(field.type):
        return f"{alias}::text", StreamColumn(
            field.name, "{}::TIMETZ" if name == "timetz" else "{}"
        )

    element_type = name.removeprefix("_")
    # Plain SQL cannot raise an error, but the message of a failed cast quotes its input.
    marker = format_literal(f"{MULTIDIMENSIONAL_MARKER} {field.name}")
    failing_cast = f"({marker} || left({alias}::text, 0))::int"
    one_dimensional = (
        f"(CASE WHEN array_ndims({alias}) > 1 THEN {alias}[:{failing_cast}] ELSE {alias} END)"
    )
    if element_type in _BINARY_ELEMENT_TYPES:
        return one_dimensional, StreamColumn(field.name)
    sql = UNSIZED_DECIMAL if element_type == "numeric" else "{}"
    if element_type in _TEXT_CAST_TYPES:
        sql = f"{{}}::{element_type}[]"
    return f"{one_dimensional}::text[]", StreamColumn(field.name, sql)


def plan_column_upload(name: str, source_type: str, has_infinities: bool = False) -> ColumnUpload:
    """Return how to upload the column `name`, which has the DuckDB type `source_type`."""
    column, source_type = quote_identifier(name), _WIDENED_TYPES.get(source_type, source_type)
    if source_type in _BINARY_UPLOAD_TYPES and not has_infinities:
        return ColumnUpload(_BINARY_UPLOAD_TYPES[source_type], f"{column}::{source_type}", True)
    parsed = parse_type(source_type)
    if parsed.is_list and not parsed.arguments:
        element_type = str(parsed.children[0])
        if not is_nested(element_type) and element_type not in ("BLOB", "JSON"):
            array_type = f"{plan_column_upload(name, element_type).data_type}[]"
            return ColumnUpload(array_type, f"{column}::VARCHAR[]", False)
    if is_nested(source_type):
        data_type = "jsonb"
    elif parsed.is_decimal:
        data_type = f"numeric({parsed.arguments})"
    else:
        data_type = (_TEXT_UPLOAD_TYPES | _BINARY_UPLOAD_TYPES).get(source_type, "text")
    return ColumnUpload(data_type, build_text_cast(name, source_type), False)


def _get_type_name(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"POSTGRESQL:type", b"").decode())


def _get_decimal_type(field: pa.Field) -> str | None:
    modifier = int(field.metadata.get(b"POSTGRESQL:typmod", -1)) - 4
    precision, scale = modifier >> 16, modifier & 0xFFFF
    return (
        f"DECIMAL({precision}, {scale})"
        if 0 <= scale <= precision <= MAX_DECIMAL_PRECISION
        else None
    )


def _restore_infinities(name: str) -> str:
    number = "({} - DATE '1970-01-01')" if name == "date" else "epoch_us({})"
    high, low = _INFINITE_DAYS if name == "date" else _INFINITE_MICROSECONDS
    return (
        f"CASE {number} WHEN {high} THEN 'infinity'::{name} WHEN {low} THEN '-infinity'::{name} "
        "ELSE {} END"
    )


def format_value(value: BoundValue) -> str:
    """Return `value` as a quoted literal, which the server parses as the column's type."""
    return format_literal(str(value))
