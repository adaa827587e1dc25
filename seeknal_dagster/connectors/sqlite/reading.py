"""Reads from SQLite. Any column can hold any value, so the values determine its type."""

import math
import sqlite3
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.database import RowStream, StreamColumn
from seeknal_dagster.connectors.base.identifiers import resolve_name
from seeknal_dagster.connectors.base.spool import fetch_batches
from seeknal_dagster.connectors.sqlite.schema import get_declared_types
from seeknal_dagster.sql.text import quote_identifier, split_spans

_DATE_GLOB = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
# By prefix of the declared type: the DuckDB type, and a test that every value must pass.
_DECLARED_TYPES = {
    "BOOL": ("BOOLEAN", "{0} IN (0, 1)"),
    "DATETIME": ("TIMESTAMP", f"{{0}} GLOB '{_DATE_GLOB}*' AND {{1}}"),
    "TIMESTAMP": ("TIMESTAMP", f"{{0}} GLOB '{_DATE_GLOB}*' AND {{1}}"),
    "DATE": ("DATE", f"{{0}} GLOB '{_DATE_GLOB}' AND {{1}}"),
}
_IS_VALID_TIME = (
    "date(substr({0}, 1, 10), '+0 days') = substr({0}, 1, 10) AND datetime({0}) IS NOT NULL "
    "AND substr({0}, 11) NOT GLOB '*[+-]*' AND length({0}) <= 26"
)
_ARROW_TYPES = {"INT": pa.int64(), "BLOB": pa.binary()} | dict.fromkeys(
    ("REAL", "FLOA", "DOUB", "NUM", "DEC"), pa.float64()
)


def stream_table(connection: sqlite3.Connection, table: str, watermark: Bound | None) -> RowStream:
    """Stream the rows of the existing table or view `table`.

    With `watermark`, it omits most earlier rows, and infers the types from the others only.
    """
    declared_types = get_declared_types(connection, table)
    column = watermark and resolve_name(list(declared_types), watermark.column)
    if not (watermark and column):
        return _stream_rows(connection, table, declared_types)
    condition = _format_watermark_condition(quote_identifier(column), watermark)
    column_list = ", ".join(map(quote_identifier, declared_types))
    connection.execute(f"CREATE TEMP TABLE seeknal_result ({column_list})")
    connection.execute(
        f"INSERT INTO temp.seeknal_result SELECT {column_list} "
        f"FROM main.{quote_identifier(table)} WHERE {condition}"
    )
    return _stream_rows(connection, "seeknal_result", declared_types)


def stream_columns(connection: sqlite3.Connection, table: str, names: Sequence[str]) -> RowStream:
    """Stream the columns `names` of the existing table or view `table`."""
    declared_types = get_declared_types(connection, table)
    return _stream_rows(connection, table, {name: declared_types[name] for name in names})


def stream_query(connection: sqlite3.Connection, query: str) -> RowStream:
    """Stream the result of `query`, which is stored in a temporary table to infer its types."""
    return _stream_rows(connection, "seeknal_result", _store_result(connection, query))


def _format_watermark_condition(column: str, watermark: Bound) -> str:
    """Return ranges that an index can serve. They include values of another storage class."""
    if isinstance(start := watermark.value, datetime):
        # Text from that hour on, where `T` sorts after a space; and a date alone.
        day = start.date().isoformat()
        ranges = [f">= '{day} {start.hour:02}'", f"BETWEEN '{day}' AND '{day} 0'"]
        # Numbers, and dates that start with the day or the month, sort before this.
        ranges.append(f"< '2000-' AND {column} NOT GLOB '{_DATE_GLOB}*'")
    else:
        ranges = [f">= {math.floor(Decimal(start))}"]  # text sorts after numbers
    return " OR ".join(f"{column} {test}" for test in (*ranges, "IS NULL"))


def _stream_rows(
    connection: sqlite3.Connection, table: str, declared_types: Mapping[str, str]
) -> RowStream:
    typed = [_infer_column_type(connection, table, *column) for column in declared_types.items()]
    schema = pa.schema((column.name, arrow_type) for column, arrow_type in typed)
    column_list = ", ".join(map(quote_identifier, declared_types))
    cursor = connection.execute(f"SELECT {column_list} FROM {quote_identifier(table)}")
    batches = fetch_batches(partial(_fetch_rows, cursor, schema), schema)
    return RowStream([column for column, _ in typed], schema, batches)


def _store_result(connection: sqlite3.Connection, query: str) -> dict[str, str]:
    """Run `query` into the table seeknal_result, and return the types that its columns declare."""
    subquery = f"SELECT * FROM (\n{query}\n)"
    connection.execute(f"CREATE TEMP TABLE seeknal_types AS {subquery} LIMIT 0")
    declared = get_declared_types(connection, "seeknal_types")
    # A column type or a subquery would convert values, such as '007' in a union with integers.
    connection.execute(
        f"CREATE TEMP TABLE seeknal_result ({', '.join(map(quote_identifier, declared))})"
    )
    code = "".join(text for kind, text in split_spans(query) if kind == "code")
    is_parenthesized = code.lstrip().startswith("(")
    connection.execute(f"INSERT INTO seeknal_result {subquery if is_parenthesized else query}")
    return declared


def _infer_column_type(
    connection: sqlite3.Connection, table: str, name: str, declared: str
) -> tuple[StreamColumn, pa.DataType]:
    column = quote_identifier(name)
    target_type, test = next(
        (v for k, v in _DECLARED_TYPES.items() if declared.startswith(k)), ("", "0")
    )
    test = test.format(column, _IS_VALID_TIME.format(column))
    classes, has_large_integer, passes_test = connection.execute(
        f"SELECT group_concat(DISTINCT typeof({column})), "
        f"max(typeof({column}) = 'integer' AND {column} NOT BETWEEN -{2**53} AND {2**53}), "
        f"min(coalesce({test}, 0)) FROM {quote_identifier(table)} WHERE {column} IS NOT NULL"
    ).fetchone()
    storage_classes = set(classes.split(",")) if classes else set()
    if not storage_classes:
        arrow_type = next(
            (arrow_type for word, arrow_type in _ARROW_TYPES.items() if word in declared),
            pa.string(),
        )
    elif storage_classes <= {"integer", "real"} and (
        len(storage_classes) == 1 or not has_large_integer
    ):
        arrow_type = pa.float64() if "real" in storage_classes else pa.int64()
    elif "blob" in storage_classes and not storage_classes <= {"blob", "text"}:
        raise NodeError(f"The column {name} mixes blobs and numbers. Cast it in `query`.")
    else:
        arrow_type = pa.binary() if "blob" in storage_classes else pa.string()
    conversion = f"{{}}::{target_type}" if target_type and passes_test != 0 else "{}"
    return StreamColumn(name, conversion), arrow_type


def _fetch_rows(cursor: sqlite3.Cursor, schema: pa.Schema, count: int) -> list[list[object]]:
    """Fetch `count` rows, converting the numbers in text columns to text."""
    rows = list(map(list, cursor.fetchmany(count)))
    for index in (
        index for index, arrow_type in enumerate(schema.types) if arrow_type == pa.string()
    ):
        for row in rows:
            if row[index] is not None:
                row[index] = str(row[index])
    return rows
