"""Conversion of values between MySQL's text protocol and DuckDB.

A `field` is one of PyMySQL's field descriptors.
"""

from typing import Any

import pyarrow as pa

from seeknal_dagster.connectors.base.bounds import TEMPORAL_CATEGORIES, ColumnCategory
from seeknal_dagster.connectors.base.database import UNSIZED_DECIMAL, StreamColumn
from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module
from seeknal_dagster.connectors.base.rows import build_text_cast, is_nested
from seeknal_dagster.sql.data_types import MAX_DECIMAL_PRECISION, parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier

FIELD_TYPE = import_optional_module("pymysql.constants.FIELD_TYPE", "mysql")
INT128 = -1
"""A synthetic type code for StarRocks' LARGEINT, which the protocol lacks."""
_UNSIGNED_FLAG = 32
_BINARY_CHARACTER_SET = 63
_INTEGERS = {
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.INT24: "INTEGER",
    FIELD_TYPE.LONG: "INTEGER",
    FIELD_TYPE.LONGLONG: "BIGINT",
}
_DECIMALS = (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL)
_OTHER_TYPES = {
    INT128: "HUGEINT",
    FIELD_TYPE.FLOAT: "FLOAT",
    FIELD_TYPE.DOUBLE: "DOUBLE",
    FIELD_TYPE.YEAR: "SMALLINT",
    FIELD_TYPE.DATE: "DATE",
    FIELD_TYPE.NEWDATE: "DATE",
    FIELD_TYPE.DATETIME: "TIMESTAMP",
    FIELD_TYPE.TIMESTAMP: "TIMESTAMP WITH TIME ZONE",
    FIELD_TYPE.TIME: "INTERVAL",  # it may be negative, or longer than a day
    FIELD_TYPE.JSON: "JSON",
    FIELD_TYPE.NULL: "VARCHAR",
}

_NEW_TYPES = {
    **{name: name for name in ("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "DATE")},
    **{f"U{name}": f"{name} UNSIGNED" for name in _INTEGERS.values()},
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "DECIMAL(39,0)"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "DOUBLE"),
    "BLOB": "LONGBLOB",
    "TIME": "TIME(6)",
    "JSON": "JSON",
}


def get_category(field: Any) -> ColumnCategory | None:
    """Return the category of `field`, or None if bounds cannot use it."""
    if field.type_code in (*_INTEGERS, *_DECIMALS, INT128):
        return "number"
    data_type = _get_read_type(field)
    return "text" if data_type == "VARCHAR" else TEMPORAL_CATEGORIES.get(data_type)


def get_arrow_type(field: Any) -> pa.DataType:
    """Return the Arrow type of the undecoded values of `field`."""
    return pa.binary() if _get_read_type(field) == "BLOB" else pa.string()


def plan_column_read(field: Any) -> StreamColumn:
    """Return the DuckDB conversion of the undecoded values of `field`."""
    data_type = _get_read_type(field)
    if field.type_code == FIELD_TYPE.BIT:
        return StreamColumn(field.name, "('0x' || hex({}))::UBIGINT")
    if data_type == UNSIZED_DECIMAL:
        return StreamColumn(field.name, data_type)
    if data_type in TEMPORAL_CATEGORIES:  # MySQL's zero date means NULL
        column = format_literal(
            f"The column {field.name.replace('{}', '{ }')} has the invalid date "
        )
        failure = f"error({column} || {{}} || '. Cast it to CHAR or use NULLIF in `query`.')"
        parsed = f"coalesce(TRY_CAST({{}} AS {data_type}), {failure})"
        return StreamColumn(field.name, f"CASE WHEN {{}} NOT LIKE '0000-00-00%' THEN {parsed} END")
    if data_type == "FLOAT":
        return StreamColumn(field.name, "{}::DOUBLE::FLOAT")
    return StreamColumn(field.name, f"{{}}::{data_type}")


def get_duckdb_type(field: Any) -> str:
    """Return a DuckDB type whose precision does not exceed that of `field`."""
    data_type = _get_read_type(field)
    if parse_type(data_type).is_timestamp and field.scale < 6:
        return "TIMESTAMP_S" if field.scale < 3 else "TIMESTAMP_MS"
    return (
        f"DECIMAL({MAX_DECIMAL_PRECISION},{field.scale})"
        if data_type == UNSIZED_DECIMAL
        else data_type
    )


def get_mysql_type(data_type: str) -> str:
    """Return the MySQL type for a new column that holds the DuckDB type `data_type`."""
    parsed = parse_type(data_type)
    if is_nested(data_type):
        return "JSON"
    if parsed.is_decimal:
        return data_type
    return "DATETIME(6)" if parsed.is_timestamp else _NEW_TYPES.get(data_type, "LONGTEXT")


def build_upload_sql(name: str, data_type: str) -> str:
    """Return DuckDB SQL that converts the column `name` of `data_type` for PyMySQL."""
    column = quote_identifier(name)
    if data_type == "BLOB":
        return column
    if data_type == "BOOLEAN":
        return f"{column}::TINYINT"
    return (
        f"{column}::TIMESTAMP::VARCHAR"
        if data_type in TEMPORAL_CATEGORIES and data_type != "DATE"
        else build_text_cast(name, data_type)
    )


def _get_read_type(field: Any) -> str:
    is_unsigned = bool(field.flags & _UNSIGNED_FLAG)
    if field.type_code in _INTEGERS:
        return "U" * is_unsigned + _INTEGERS[field.type_code]
    if field.type_code in _DECIMALS:
        digits = max(1, field.scale, field.length - (field.scale > 0) - (not is_unsigned))
        return (
            f"DECIMAL({digits},{field.scale})"
            if digits <= MAX_DECIMAL_PRECISION
            else UNSIZED_DECIMAL
        )
    if field.type_code in _OTHER_TYPES:
        return _OTHER_TYPES[field.type_code]
    return "BLOB" if field.charsetnr == _BINARY_CHARACTER_SET else "VARCHAR"
