"""Upload rows to a temporary table, and cast them to the target types without changing a value."""

import uuid
from collections.abc import Mapping
from typing import NamedTuple

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.rows import (
    SUBMICROSECOND_PATTERN,
    Rows,
    build_inexact_error,
    build_text_cast,
    is_nested,
)
from seeknal_dagster.connectors.postgresql import types
from seeknal_dagster.connectors.postgresql.catalog import Column
from seeknal_dagster.connectors.postgresql.connection import PostgreSQLConnection, StatementError
from seeknal_dagster.sql.text import format_literal, quote_identifier

INTEGER_TYPES = ("smallint", "integer", "bigint")
FLOAT_TYPES = ("real", "double precision")
_MICROSECOND_TYPES = {"TIMESTAMP_NS": "TIMESTAMP", "TIMESTAMP_NS[]": "TIMESTAMP[]"}
_ALL_BUT_JSON_COLONS = r'"(\\.|[^"\\])*"|[^:"]'


class Conversion(NamedTuple):
    """The result of checking a staged column against a table's column."""

    sql: str
    """Casts the staged column to the table's type."""
    error: NodeError | None = None
    """Set if that cast fails or changes a value."""


def plan_upload(rows: Rows, columns: Mapping[str, Column]) -> dict[str, types.ColumnUpload]:
    """Choose how each column is sent to a table that has `columns`."""
    infinite = rows.find_infinite_columns()
    uploads = {}
    for name, source_type in rows.types.items():
        upload, column = (
            types.plan_column_upload(name, source_type, name in infinite),
            columns.get(name),
        )
        is_text = column and column.category == "S" and not column.is_array
        is_json = column and column.base_type in ("json", "jsonb") and not column.is_array
        if is_json and is_nested(source_type):
            upload = types.ColumnUpload("jsonb", build_text_cast(name, source_type), False)
        elif is_text and source_type == "TIMESTAMP_NS":
            upload = upload._replace(sql=build_text_cast(name, source_type), is_binary=False)
        elif source_type in _MICROSECOND_TYPES:
            rows.require_exact_values({name: _MICROSECOND_TYPES[source_type]})
        uploads[name] = upload
    return uploads


def upload_rows(
    database: PostgreSQLConnection,
    rows: Rows,
    uploads: Mapping[str, types.ColumnUpload],
    schema: str,
    table: str,
) -> None:
    """Copy `rows` into the existing `schema`.`table`, converted as `uploads` specifies."""
    expected = rows.row_count
    sent = rows.select_columns(
        *(f"{upload.sql} AS {quote_identifier(name)}" for name, upload in uploads.items())
    )
    # The driver treats a failed stream as one that has ended.
    if database.ingest_rows(sent.open_arrow_reader(), table, schema) != expected:
        database.check_cancelled()
        raise NodeError(
            "PostgreSQL did not receive every row, so the write is rolled back. Run again."
        )


class StagingTable:
    """A temporary table that is created and filled with `rows` on construction."""

    def __init__(
        self, database: PostgreSQLConnection, rows: Rows, uploads: Mapping[str, types.ColumnUpload]
    ) -> None:
        self._database, self._uploads = database, uploads
        self._empty_columns = rows.find_empty_columns()
        # A pooler hands the session to other clients, so the table ends with the transaction.
        table = f"seeknal_staging_{uuid.uuid4().hex}"
        self.name = f"pg_temp.{table}"
        definitions = ", ".join(
            f"{quote_identifier(n)} {upload.sent_type}" for n, upload in uploads.items()
        )
        database.run_statements(f"CREATE TEMPORARY TABLE {table} ({definitions}) ON COMMIT DROP")
        upload_rows(database, rows, uploads, "pg_temp", table)

    def convert_column(self, name: str, column: Column) -> Conversion:
        """Cast the staged column `name` to the type of `column`, and compare the round trip."""
        upload, source, target = self._uploads[name], quote_identifier(name), column.data_type
        if name in self._empty_columns:
            return Conversion(f"NULL::{target}")
        if target in (upload.data_type, "text") or _is_wider_integer(target, upload.data_type):
            return Conversion(f"{source}::{target}")
        is_text = upload.data_type == "jsonb" or (column.category == "S" and not upload.is_binary)
        source_type = upload.sent_type if is_text else upload.data_type
        if column.is_array and source_type == "text":
            source_type = "text[]"
        source = f"{source}::{source_type}"
        suffix = "[]" * column.is_array
        value = source
        if column.base_type in ("numeric", "money") and _is_number(source_type):
            value += f"::text{suffix}::numeric{suffix}"  # a direct cast keeps 15 digits of a float
        converted = self._build_cast(value, target, suffix)
        is_equal = self._build_comparison(source, source_type, converted, column)
        try:
            changed = self._database.try_query(
                f"SELECT {source}::text FROM {self.name} "
                f"WHERE {source} IS NOT NULL AND ({is_equal}) IS NOT TRUE LIMIT 1"
            )
        except StatementError as error:
            cause = f"The column {name} has a value that the table's {target} cannot hold: {error}"
            return Conversion(converted, NodeError(f"{cause}\nCast it, or alter the column."))
        if changed and column.category == "S":
            cause = f"The column {name} has a value too long for the table's {target}, or with"
            hint = f"trailing spaces: '{changed[0][0][:80]}'. Shorten it, or widen the column."
            return Conversion(converted, NodeError(f"{cause} {hint}"))
        inexact_error = build_inexact_error(name, changed[0][0], target) if changed else None
        return Conversion(converted, inexact_error)

    def _build_comparison(
        self, source: str, source_type: str, converted: str, column: Column
    ) -> str:
        """Return SQL that is true where `converted` has the value of `source`."""
        suffix = "[]" * column.is_array
        text, base_type = f"text{suffix}", column.base_type
        is_from_text = source_type.removesuffix("[]") == "text"
        if column.category == "S" or (is_from_text and base_type in INTEGER_TYPES):
            return f"{converted}::{text} = {source}::{text}"
        if column.category == "N" and (is_from_text or _is_number(source_type)):
            return _compare_numbers(source, source_type, converted, column)
        if not is_from_text:
            return f"{self._build_cast(converted, source_type, suffix)}::text = {source}::text"
        if base_type == "jsonb":  # it keeps only the last of an object's duplicate keys
            colons = (
                f"regexp_replace({value}::text, {format_literal(_ALL_BUT_JSON_COLONS)}, '', 'g')"
                for value in (source, converted)
            )
            return "true" if column.is_array else " = ".join(colons)
        # One value has several text representations, so the server parses it at full precision.
        if column.category not in ("D", "T"):
            return f"{converted}::text = {source}::{base_type}{suffix}::text"
        widest = "timetz" if base_type.startswith("time ") else "timestamptz"
        widest = (base_type if column.category == "T" else widest) + suffix
        return (
            f"{converted}::{widest} = {source}::{widest} "
            f"AND {source}::text !~ '{SUBMICROSECOND_PATTERN}'"
        )

    def _build_cast(self, value: str, data_type: str, suffix: str) -> str:
        """Cast directly if the server has such a cast, and otherwise through text."""
        try:
            self._database.try_query(f"SELECT {value}::{data_type}::text FROM {self.name} LIMIT 0")
        except StatementError:
            return f"{value}::text{suffix}::{data_type}"
        return f"{value}::{data_type}"


def _compare_numbers(source: str, source_type: str, converted: str, column: Column) -> str:
    suffix = "[]" * column.is_array
    numeric, double, text = (f"{name}{suffix}" for name in ("numeric", "float8", "text"))
    if column.base_type == "money":
        converted += f"::{numeric}"
        if source_type == "text":  # it may have a currency symbol, and brackets for a minus sign
            return f"abs({converted}) = regexp_replace({source}, '[^0-9.]', '', 'g')::numeric"
    stored, expected = f"{converted}::{text}::{numeric}", f"{source}::{text}::{numeric}"
    comparisons = [f"{stored} = {expected}"]
    if column.base_type == "real":  # 1073741824 is exact, though it prints as 1.0737418e+09
        comparisons.append(f"{converted}::{double}::{text}::{numeric} = {expected}")
    if source_type.removesuffix("[]") in FLOAT_TYPES and column.base_type not in INTEGER_TYPES:
        # These casts keep 15 digits, so 0.1 + 0.2 fits a decimal as 0.30.
        comparisons.append(f"{stored}::{double}::{numeric} = {source}::{double}::{numeric}")
    return " OR ".join(comparisons)


def _is_number(data_type: str) -> bool:
    return data_type.startswith((*INTEGER_TYPES, *FLOAT_TYPES, "numeric"))


def _is_wider_integer(data_type: str, other: str) -> bool:
    return data_type in INTEGER_TYPES and other in INTEGER_TYPES[: INTEGER_TYPES.index(data_type)]
